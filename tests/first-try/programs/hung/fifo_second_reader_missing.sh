#!/bin/bash
# Fans records out through two FIFOs. Bug: the optional statistics reader is off, but tee still opens its FIFO.
set -eu
mkfifo archive.fifo stats.fifo
gzip <archive.fifo >records.gz &
if [ "${WITH_STATS:-0}" = 1 ]; then
    wc -l <stats.fifo >count.txt &
fi
echo READY

# One pass over the input feeds every consumer.
seq 1 200000 | tee archive.fifo stats.fifo >/dev/null
wait
