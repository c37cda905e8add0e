# Calls to the host's tools from bash. These are functions because the kernel limits a program's
# arguments to 128 KiB; the programs of the same names, for sh and xargs, read this file.

_forkpoint_call() (
    set +eux
    unset -f cat
    PATH=/usr/bin:/bin:$PATH
    local form length body=$3 address=${FORKPOINT_TOOLS-}
    if [[ $body == - ]]; then body=$(cat; echo .); body=${body%.}; fi
    if ! { exec 3<>"/dev/tcp/127.0.0.1/${address%%:*}"; } 2>/dev/null; then
        echo "The call to $2 did not reach the host. Is FORKPOINT_TOOLS still set?" >&2
        exit 1
    fi
    printf '%s\0' "${address#*:}" "" "$1" "$2" "$body" >&3
    IFS=' ' read -r form length <&3
    case $form in
        text) exec cat <&3 ;;
        json | error) [[ $form == json ]] || exec >&2 ;;
        *) echo "The host did not answer the call to $2." >&2; exit 1 ;;
    esac
    # A short line is one write, so that parallel calls never mix theirs. `read` is slow on a long one.
    if ((length < 4096)); then IFS= read -r -d '' body <&3; else body=; cat <&3; fi
    printf '%s\n' "$body"
    [[ $form == json ]]
)

tool_call() {
    if (($# < 1 || $# > 2)); then
        echo "usage: tool_call NAME [JSON], with the JSON quoted as one argument, or - to read it" >&2
        return 1
    fi
    _forkpoint_call tool "$1" "${2:-"{}"}"
}

spawn_agent() {
    if (($# < 1 || $# > 2)); then
        echo "usage: spawn_agent DESCRIPTION [TYPE], with the description quoted as one argument" >&2
        return 1
    fi
    _forkpoint_call agent "${2:-general-purpose}" "$1"
}
