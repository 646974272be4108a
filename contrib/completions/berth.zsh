#compdef berthd berthctl berth-worker
# Verbs and options are read from --help, so they are always those of the installed version.

# The values of one field of the status. Any that a shell could act on is left out.
_berth_status() {
    berthctl status --json 2>/dev/null | grep -o "\"$1\":\"[[:alnum:]_.+@-]\+\"" | cut -d'"' -f4 | sort -u
}

_berth_jobs() {
    berthctl jobs --json 2>/dev/null | grep -o '{"id":[0-9]*' | cut -d: -f2
}

local -a program=($words[1]) matches
local separator=${words[(i)--]}

if (( separator < CURRENT )); then
    shift $separator words
    (( CURRENT -= separator ))
    _normal
    return
fi
[[ $service != berthd ]] && (( CURRENT > 2 )) && program+=($words[2])

case $words[CURRENT-1] in
--alloc) matches=(auto managed device) ;;
--device) matches=(auto hip cuda cpu) ;;
--gpu-backend) matches=(auto amd nvidia all) ;;
--priority) matches=(batch interactive foreground hold) ;;
--gpu) matches=($(_berth_status card)) ;;
--after) matches=($(_berth_jobs)) ;;
--join) matches=($(_berth_status id)) ;;
service) matches=(install uninstall) ;;
*)
    if [[ $PREFIX == -* ]]; then
        matches=(${(f)"$($program --help 2>/dev/null | sed -n 's/^  \(--[a-z-]*\).*/\1/p')"})
    elif (( CURRENT == 2 )); then
        matches=(${(f)"$($program --help | sed -n '/^Verbs:/,/^$/s/^  \([a-z]\+\) */\1:/p')"})
    elif [[ $words[2] == (stop|cancel|change|release|reclaim|why) ]]; then
        matches=($(_berth_status id))
    elif [[ $words[2] == (wait|logs) ]]; then
        matches=($(_berth_jobs))
    fi
    ;;
esac
_describe argument matches || _files
