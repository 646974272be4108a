# shellcheck shell=bash
# Completion for berthd, berthctl and berth-worker. Verbs and options are read from --help, so
# they are always those of the installed version.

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
    service) words='install uninstall' ;;
    *)
        if [[ $current == -* ]]; then
            words=$("${program[@]}" --help 2>/dev/null | sed -n 's/^  \(--[a-z-]*\).*/\1/p')
        elif ((COMP_CWORD == 1)); then
            words=$("${program[@]}" --help | sed -n '/^Verbs:/,/^$/s/^  \([a-z]\+\).*/\1/p')
        fi
        ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _berth berthd berthctl berth-worker
