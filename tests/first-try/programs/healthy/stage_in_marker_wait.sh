#!/bin/bash
# A job script polls for the marker that its background, rate-limited stage-in writes on completion.
set -euo pipefail
stage_in() {
    for part in $(seq 1 12); do
        head -c 20000 /dev/urandom >"part.$part"
        sleep 15
    done
    touch staged.ok
}
stage_in &
echo READY
until [ -e staged.ok ]; do
    sleep 1
done
cat part.* | cksum
