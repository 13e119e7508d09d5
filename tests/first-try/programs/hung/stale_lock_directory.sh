#!/bin/bash
# Steps share a cache under a mkdir lock. Bug: a failed step exits without removing the lock.
acquire() {
    until mkdir cache.lock 2>/dev/null; do
        sleep 2
    done
}
unpack() (
    acquire
    tar -xf "$1" || exit 1
    rmdir cache.lock
)
unpack reference.tar || echo "no reference archive, trying the fallback" >&2
tar -cf fallback.tar --files-from /dev/null
echo READY
unpack fallback.tar
