# shellcheck shell=sh disable=SC2154
# Starts hangprobe on a node. The variables and `start` are set ahead of this text; "$@" lists where it may be.
# The shell reads this from standard input as one block, so what follows there is left for `read` and `head`.
{
    export HANGPROBE_LAUNCHER=1
    say() { printf '\n@hangprobe %s %s.\n' "${SLURMD_NODENAME:--}" "$*"; }
    fail() { say failed "$@"; exit 0; }

    installed='' other=''
    for candidate in "$@"; do
        # It may be on the very file system that hangs the job.
        found=$(timeout 3 "$candidate" --version 2>/dev/null </dev/null) || continue
        if [ "$found" = "$version" ]; then installed=$candidate; break; fi
        other=", and the one installed there is $found"
    done
    if [ -n "$installed" ]; then
        say has
    elif [ "$(uname -m)" = "$machine" ]; then
        say lacks
    else
        fail "it needs $version built for $(uname -m)$other: install that, and name it with --node-binary"
    fi

    read -r answer || exit 0
    [ "$answer" = run ] && start "$installed"

    for directory in "${TMPDIR:-/tmp}" /tmp /dev/shm /var/tmp "$HOME" ''; do
        [ -n "$directory" ] || fail "no directory there lets a program be written and run: use --node-binary"
        copy=$(mktemp "$directory/hangprobe.XXXXXX" 2>/dev/null) || continue
        room=$(df -Pk "$copy" | { read -r _; read -r _ _ _ free _; echo "$free"; })
        chmod 700 "$copy" && [ -x "$copy" ] && [ "${room:-$size}" -gt $((size / 1024)) ] && break
        rm -f "$copy"
    done
    # The copy has no name by the time it is written, so nothing is left behind however this ends.
    # shellcheck disable=SC2094
    exec 3>"$copy" 4<"$copy"
    rm -f "$copy"
    say waits
    head -c "$size" >&3
    exec 3>&-
    [ "$(wc -c <&4)" -eq "$size" ] || fail "the copy of hangprobe in $directory is incomplete"
    start /proc/self/fd/4
}
