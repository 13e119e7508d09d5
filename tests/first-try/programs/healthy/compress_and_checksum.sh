#!/bin/bash
# Streams generated records through a compressor into a checksum; most stages block on pipes.
set -euo pipefail
echo READY
seq 1 2000000000 | tr '0-9' 'a-j' | gzip -9 | sha256sum >records.sha256
