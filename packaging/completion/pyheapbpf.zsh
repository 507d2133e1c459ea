#compdef pyheapbpf

# zsh's own _pids lists only the processes of this terminal.
_pyheapbpf_pids() {
    local -a processes=(${(f)"$(ps -eo pid=,comm= | sed -E 's/^ *([0-9]+) +/\1:/')"})
    _describe process processes
}

local -a common pid inject no_children result
common=(
    '(- *)'{-h,--help}'[show the options]'
    '*'{-v,--verbose}'[log each step; twice for debugging detail]'
)
pid=('*'{-p+,--pid=}'[a process that is Python, or whose children are]:process:_pyheapbpf_pids')
inject=('--inject[load allocator hooks into the program, for less overhead]')
no_children=('--no-children[leave out child processes]')
result=(
    '(-o --output)'{-o+,--output=}'[write to this file, or with -i into this directory]:path:_files'
    '(-f --format)'{-f+,--format=}'[the format of the result]:format:(folded summary json html svg speedscope pprof)'
    '--view=[what to show]:view:(live alloc peak holders gpu gpu-alloc gpu-peak gpu-oom)'
    '--fail-on-leak[exit with 3 if there is a leak, or one faster than =RATE]'
    '--fail-above=[exit with 3 if the peak is above this size]:size (512MiB, 1GiB)'
    '--warm-up=[leave out this much of the start]:time (30s, 5m, 2h)'
)

# What follows -- is another program's command line.
local dashes=${words[(i)--]}
if ((dashes < CURRENT)) && [[ $words[2] != report ]]; then
    shift $dashes words
    ((CURRENT -= dashes))
    _normal
    return
fi

local command
if ((CURRENT > 2)) && [[ $words[2] == (report|top|ps|doctor|detach) ]]; then
    command=$words[2]
    shift words
    ((CURRENT--))
fi

case $command in
report)
    _arguments $common $result '*--base=[show only what changed since this snapshot]:snapshot:_files' \
        '*:recording:_files'
    ;;
ps) _arguments $common ;;
doctor) _arguments $common $pid $inject ;;
detach) _arguments $common $pid $no_children ;;
*)
    local -a first
    ((CURRENT > 2)) || first=('1:command:((report\:"read saved recordings" doctor\:"check whether profiling would work"
        top\:"browse a job or a recording in a full-screen view" ps\:"list the Python jobs on this machine"
        detach\:"remove hooks that a killed --inject run left"))')
    [[ $command != top ]] || first=('*:recording:_files')
    _arguments $common $pid $inject $no_children $result $first \
        '*--cgroup=[every Python process in this cgroup]:cgroup:_directories' \
        '(-d --duration)'{-d+,--duration=}'[stop after this time]:time (30s, 5m, 2h)' \
        '(-i --interval)'{-i+,--interval=}'[write a snapshot this often]:time (30s, 5m, 2h)' \
        '--keep=[delete old snapshots to stay under this size]:size (512MiB, 1GiB)' \
        '--listen=[serve the report, metrics and profiles]:address (PORT, HOST\:PORT)' \
        '--native[add the C, C++ and Rust frames]' \
        '*--mine=[treat this installed package as your own code]:package' \
        '--no-scan[do not scan objects for what keeps the memory]' \
        '--sample=[average bytes between sampled allocations]:size (4096, 512k)' \
        '--threads[show each thread separately]' \
        '--merge-workers[combine child processes that have the same name]' \
        '--max-slowdown=[keep the mean slowdown under this ratio]:ratio:(off)' \
        '(- *)'{-V,--version}'[show the version]'
    ;;
esac
