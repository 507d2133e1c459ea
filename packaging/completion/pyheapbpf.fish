# Completion of pyheapbpf for fish.

# Whether the command line is one of these: report, top, ps, doctor, detach, profile, or launched after a --.
function __pyheapbpf_is
    set -l words (commandline -opc)
    set -l command profile
    if contains -- "$words[2]" report top ps doctor detach
        set command $words[2]
    else if contains -- -- $words
        set command launched
    end
    contains $command $argv
end

function __pyheapbpf_launched
    set -l words (commandline -opc)
    set -e words[1..(contains -i -- -- $words)]
    complete -C (string join -- ' ' (string escape -- $words) (commandline -ct) | string collect --allow-empty)
end

complete -c pyheapbpf -f
complete -c pyheapbpf -n '__pyheapbpf_is launched' -a '(__pyheapbpf_launched)'
complete -c pyheapbpf -n '__pyheapbpf_is report top' -F

set -l first -c pyheapbpf -n 'test (count (commandline -opc)) = 1'
complete $first -a report -d 'Read saved recordings'
complete $first -a top -d 'Browse a job or a recording in a full-screen view'
complete $first -a ps -d 'List the Python jobs on this machine'
complete $first -a doctor -d 'Check whether profiling would work'
complete $first -a detach -d 'Remove hooks that a killed --inject run left'

complete -c pyheapbpf -s h -l help -d 'Show the options'
complete -c pyheapbpf -n 'not __pyheapbpf_is launched' -s v -l verbose -d 'Log each step; twice for debugging detail'
complete -c pyheapbpf -n '__pyheapbpf_is profile top doctor detach' -s p -l pid -xa '(__fish_complete_pids)' \
    -d 'A process that is Python, or whose children are'
complete -c pyheapbpf -n '__pyheapbpf_is profile top doctor' -l inject \
    -d 'Load allocator hooks into the program, for less overhead'
complete -c pyheapbpf -n '__pyheapbpf_is profile top detach' -l no-children -d 'Leave out child processes'
complete -c pyheapbpf -n '__pyheapbpf_is report top' -l base -rF -d 'Show only what changed since this snapshot'

set -l result -c pyheapbpf -n '__pyheapbpf_is profile report top'
complete $result -s o -l output -rF -d 'Write to this file, or with -i into this directory'
complete $result -s f -l format -xa 'folded summary json html svg speedscope pprof' -d 'The format of the result'
complete $result -l view -xa 'live alloc peak holders gpu gpu-alloc gpu-peak gpu-oom' -d 'What to show'
complete $result -l fail-on-leak -d 'Exit with 3 if there is a leak, or one faster than =RATE'
complete $result -l fail-above -x -d 'Exit with 3 if the peak is above this size'
complete $result -l warm-up -x -d 'Leave out this much of the start'

set -l profile -c pyheapbpf -n '__pyheapbpf_is profile top'
complete $profile -l cgroup -xa '(__fish_complete_directories)' -d 'Every Python process in this cgroup'
complete $profile -s d -l duration -x -d 'Stop after this time'
complete $profile -s i -l interval -x -d 'Write a snapshot this often'
complete $profile -l keep -x -d 'Delete old snapshots to stay under this size'
complete $profile -l listen -x -d 'Serve the report, metrics and profiles'
complete $profile -l native -d 'Add the C, C++ and Rust frames'
complete $profile -l mine -x -d 'Treat this installed package as your own code'
complete $profile -l no-scan -d 'Do not scan objects for what keeps the memory'
complete $profile -l sample -x -d 'Average bytes between sampled allocations'
complete $profile -l threads -d 'Show each thread separately'
complete $profile -l merge-workers -d 'Combine child processes that have the same name'
complete $profile -l max-slowdown -xa off -d 'Keep the mean slowdown under this ratio'
complete $profile -s V -l version -d 'Show the version'
