# shellcheck shell=bash
# Completion for berthd, berthctl and berth-worker. Verbs and options are read from --help, so
# they are always those of the installed version.

# The values of one field of the status. Any that a shell could act on is left out.
_berth_status() {
    berthctl status --json 2>/dev/null | grep -o "\"$1\":\"[[:alnum:]_.+@-]\+\"" | cut -d'"' -f4 | sort -u
}

_berth_jobs() {
    berthctl jobs --json 2>/dev/null | grep -o '{"id":[0-9]*' | cut -d: -f2
}

_berth() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words i
    local -a program=("${COMP_WORDS[0]}")

    for ((i = 1; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == -- ]]; then
            declare -F _command_offset >/dev/null && _command_offset $((i + 1))
            return
        fi
    done
    if [[ ${program[0]##*/} != berthd ]] && ((COMP_CWORD > 1)); then
        program+=("${COMP_WORDS[1]}")
    fi

    case $previous in
    --alloc) words='auto managed device' ;;
    --device) words='auto hip cuda cpu' ;;
    --gpu-backend) words='auto amd nvidia all' ;;
    --priority) words='batch interactive foreground hold' ;;
    --gpu) words=$(_berth_status card) ;;
    --after) words=$(_berth_jobs) ;;
    --join) words=$(_berth_status id) ;;
    service) words='install uninstall' ;;
    *)
        if [[ $current == -* ]]; then
            words=$("${program[@]}" --help 2>/dev/null | sed -n 's/^  \(--[a-z-]*\).*/\1/p')
        elif ((COMP_CWORD == 1)); then
            words=$("${program[@]}" --help | sed -n '/^Verbs:/,/^$/s/^  \([a-z]\+\).*/\1/p')
        elif [[ ${program[1]} =~ ^(stop|cancel|change|release|reclaim|why)$ ]]; then
            words=$(_berth_status id)
        elif [[ ${program[1]} =~ ^(wait|logs)$ ]]; then
            words=$(_berth_jobs)
        fi
        ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _berth berthd berthctl berth-worker
