#!/bin/bash
# make runs a parameter study of long SQLite queries, one at a time, with its output going through tee.
set -euo pipefail
cat >query.sql <<'SQL'
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 700000000)
SELECT sum(i % MODULUS) FROM n;
SQL
printf 'all: 7.out 11.out 13.out\n%%.out:\n\tsed s/MODULUS/$*/ query.sql | sqlite3 >$@\n' >Makefile
echo READY
make 2>&1 | tee make.log
