#!/bin/bash
# Runs tasks in the background beside a memory monitor. Bug: the bare wait also waits for the monitor.
set -eu
monitor() {
    while true; do
        grep MemAvailable /proc/meminfo >>memory.log
        sleep 5
    done
}
monitor &
monitor_pid=$!
for sample in 1 2; do
    seq "$sample" 20000 | sort -r >"sorted.$sample" &
done
echo READY
wait
kill "$monitor_pid"
