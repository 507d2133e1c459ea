# Completion of pyheapbpf for bash. It needs the bash-completion package.

_pyheapbpf() {
    # shellcheck disable=SC2034 # _init_completion sets them all.
    local cur prev words cword split at
    for ((at = 1; at < COMP_CWORD; at++)); do
        if [[ ${COMP_WORDS[at]} == -- && ${COMP_WORDS[1]} != report ]]; then
            _command_offset $((at + 1))
            return
        fi
    done
    _init_completion -s || return

    local choices
    case $prev in
    -p | --pid) _pids ;;
    -o | --output | --base) _filedir ;;
    --cgroup) cur=${cur:-/sys/fs/cgroup/} && _filedir -d ;;
    -f | --format) choices='folded summary json html svg speedscope pprof' ;;
    --view) choices='live alloc peak holders gpu gpu-alloc gpu-peak gpu-oom' ;;
    --max-slowdown) choices=off ;;
    -d | --duration | -i | --interval | --sample | --mine | --keep | --listen | --fail-above | --warm-up) ;;
    *)
        case $((cword > 1)):${words[1]}:$cur in
        1:report:-*) choices='--output --format --view --base --fail-on-leak --fail-above --warm-up --verbose --help' ;;
        1:report:* | 1:top:[!-]*) _filedir ;;
        1:ps:*) choices='--verbose --help' ;;
        1:doctor:*) choices='--pid --inject --verbose --help' ;;
        1:detach:*) choices='--pid --no-children --verbose --help' ;;
        *)
            choices='--pid --cgroup --duration --interval --output --keep --listen --format --view --inject
                --native --mine --no-scan --sample --threads --merge-workers --no-children --max-slowdown
                --fail-on-leak --fail-above --warm-up --verbose --help --version'
            ((cword > 1)) || choices+=' report top ps doctor detach'
            ;;
        esac
        ;;
    esac
    [[ ! ${choices-} ]] || mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$cur")
}

complete -F _pyheapbpf pyheapbpf
