#!/bin/bash
# Three array tasks share one reference index: the first builds it under flock and the others wait their turn.
set -euo pipefail
task() {
    flock 9
    if [ ! -s index.txt ]; then
        echo READY
        awk 'BEGIN { for (i = 0; i < 4e9; i++) h = (h * 31 + i) % 1000003; print h }' >index.tmp
        mv index.tmp index.txt
    fi
    flock -u 9
    echo "task $1 used index $(cat index.txt)"
}
for id in 1 2 3; do
    task "$id" 9>index.lock &
done
wait
