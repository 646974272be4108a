# Completion for berthd, berthctl and berth-worker. Verbs and options are read from --help, so
# they are always those of the installed version.

# The values of one field of the status. Any that a shell could act on is left out.
function __berth_status
    berthctl status --json 2>/dev/null | grep -o '"'$argv[1]'":"[[:alnum:]_.+@-]\+"' | cut -d'"' -f4 | sort -u
end

function __berth_jobs
    berthctl jobs --json 2>/dev/null | grep -o '{"id":[0-9]*' | cut -d: -f2
end

function __berth_complete
    set -l words (commandline -opc)
    set -l program $words[1]

    if set -l separator (contains --index -- -- $words)
        complete -C (string join ' ' -- (string escape -- $words[(math $separator + 1)..]) (commandline -ct))
        return
    end
    if not string match -q '*berthd' -- $program; and set -q words[2]
        set -a program $words[2]
    end

    switch $words[-1]
        case --alloc
            string split ' ' 'auto managed device'
        case --device
            string split ' ' 'auto hip cuda cpu'
        case --gpu-backend
            string split ' ' 'auto amd nvidia all'
        case --priority
            string split ' ' 'batch interactive foreground hold'
        case --gpu
            __berth_status card
        case --after
            __berth_jobs
        case --join
            __berth_status id
        case service
            string split ' ' 'install uninstall'
        case '*'
            if string match -q -- '-*' (commandline -ct)
                $program --help 2>/dev/null | sed -n 's/^  \(--[a-z-]*\).*/\1/p'
            else if not set -q words[2]
                $program --help | sed -n '/^Verbs:/,/^$/s/^  \([a-z]\+\) */\1\t/p'
            else if contains -- $words[2] stop cancel change release reclaim why
                __berth_status id
            else if contains -- $words[2] wait logs
                __berth_jobs
            else
                __fish_complete_path (commandline -ct)
            end
    end
end

for program in berthd berthctl berth-worker
    complete -c $program -e
    complete -c $program -f -a '(__berth_complete)'
end
