#!/bin/sh
# reuse_pid.sh HANGPROBE: as the first process of a pid namespace, gives the pid of a sampled process to another.
set -eu

sleep 1000 &
keeper=$!
sleep 1000 &
victim=$!
"$1" attach "$keeper" "$victim" --interval 2ms --format json &
probe=$!
until [ "$(cat /proc/"$probe"/task/*/comm | grep -c worker)" = 2 ]; do sleep 0.01; done

kill -STOP "$probe"
kill -KILL "$victim"
wait "$victim" 2>/dev/null || true
echo $((victim - 1)) >/proc/sys/kernel/ns_last_pid
tail -f /dev/null &
[ $! = "$victim" ]
kill -CONT "$probe"

until [ "$(cat /proc/"$probe"/task/*/comm 2>/dev/null | grep -c worker)" = 1 ]; do sleep 0.01; done
kill -TERM "$probe"
wait "$probe"
