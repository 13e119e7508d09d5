#!/bin/sh
# Runs a command here, as a launcher would on a host with the given trouble: `launcher.sh HOST COMMAND`.
host=$1
shift
PATH=${NODE_TOOLS:+$NODE_TOOLS:}$PATH
case $host in
    good*)
        echo "Authorized users only. @hangprobe - data 0 !" >&2
        printf 'Last login: yesterday\r\n\377\376\033[1mWelcome\033[0m, and no end of line'
        exec "$@"
        ;;
    refuses) echo "$host: Permission denied (publickey)." >&2; exit 255 ;;
    dead) exec sleep 1000 ;;
    chatters) while sleep 0.2; do echo "Waiting for the file server"; done ;;
    freezes) "$@" | { sed -u '/ ready\.$/q'; exec sleep 1000; } ;;
    garbles) "$@" | sed -u '/ data 1 /d' ;;
    deaf) exec "$@" </dev/null ;;
    foreign) exec "$@" ;;
esac
