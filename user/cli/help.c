#include "cli/help.h"

/* Each line of help fits in 80 columns. */
/* clang-format off */
#define COMMON_OPTIONS \
    "  -v, --verbose        log each step on stderr; -vv adds debugging detail\n" \
    "  -h, --help           show this text\n"

#define FORMAT_OPTION \
    "  -f, --format FORMAT  summary, html, json, svg, speedscope, pprof or folded\n" \
    "                       (for flamegraph.pl); by default the extension of -o\n" \
    "                       decides, or else summary on a terminal and folded\n" \
    "                       anywhere else\n"
#define CHECK_OPTIONS \
    "      --fail-on-leak[=RATE]\n" \
    "                       fail if there is a leak, or one faster than RATE, such\n" \
    "                       as 10MiB/min; the job must be watched for 10 s or more\n" \
    "      --fail-above SIZE\n" \
    "                       fail if the job's peak memory use is above SIZE\n" \
    "      --warm-up TIME   leave out the first TIME of the run\n"

static const char main_help[] =
    "pyheapbpf finds what keeps the memory of a running Python program, which line to\n"
    "fix, and how long is left. The program needs no restart and no change.\n"
    "\n"
    "Examples:\n"
    "  sudo pyheapbpf ps                          list the Python jobs and their pids\n"
    "  sudo pyheapbpf -p PID -d 30                find leaks, watching for 30 seconds\n"
    "  sudo pyheapbpf -p PID -d 30 -o heap.html   the same, with flame graphs\n"
    "  sudo pyheapbpf top -p PID                  watch a job in a full-screen view\n"
    "  sudo pyheapbpf -p PID --view holders       show which variables hold memory\n"
    "  sudo pyheapbpf -p PID -i 5m -o heap/       record a snapshot every 5 minutes\n"
    "  pyheapbpf report heap/                     summarize that recording\n"
    "  sudo pyheapbpf -- venv/bin/python train.py start a program and profile it\n"
    "\n"
    "Usage:\n"
    "  pyheapbpf -p PID [options]          profile a process and its children\n"
    "  pyheapbpf --cgroup PATH [options]   profile a container, pod or Slurm job\n"
    "  pyheapbpf [options] -- COMMAND      start COMMAND as the user who ran sudo\n"
    "  pyheapbpf report PATH... [options]  read saved recordings\n"
    "  pyheapbpf top -p PID | PATH...      browse a running job, or a recording\n"
    "  pyheapbpf ps                        list the Python jobs on this machine\n"
    "  pyheapbpf doctor [-p PID]           check whether profiling would work\n"
    "  pyheapbpf detach -p PID             clean up after a killed --inject run\n"
    "\n"
    "What to profile:\n"
    "  -p, --pid PID        a process that runs CPython 3.8 to 3.15, or whose\n"
    "                       children do; give several as 4121,4122\n"
    "      --cgroup PATH    instead of -p: every Python process in this cgroup\n"
    "                       or container (by name or id), now and later\n"
    "      --no-children    leave out the children of the processes that you name\n"
    "  -d, --duration TIME  stop after TIME (30, 0.5, 30s, 5m, 2h); by default, stop\n"
    "                       at Ctrl-C, at SIGTERM or when the program exits\n"
    "\n"
    "What to show:\n"
    "      --view VIEW      live: memory gained since attaching and still held\n"
    "                         (the default)\n"
    "                       alloc: everything that was allocated, freed or not\n"
    "                       peak: what was held when the total was highest\n"
    "                       holders: the variables that keep objects alive, even\n"
    "                         from before attaching; add -d or -i to see which grow\n"
    "                       gpu: torch's CUDA memory, by line and device\n"
    "                       gpu-alloc, gpu-peak: like alloc and peak, for the GPU\n"
    "                       gpu-oom: what was held at the last CUDA out of memory\n"
    "      --mine PACKAGE   treat this installed package as your own code, as the\n"
    "                       entry point's package is; give several as shop,billing\n"
    "      --native         add the C, C++ and Rust frames beneath each Python line\n"
    "      --threads        show each thread separately in the flame graph\n"
    "      --merge-workers  combine child processes that have the same name\n"
    "      --base PATH      for report: show only what changed since this snapshot\n"
    "\n"
    "Where to write it:\n"
    "  -o, --output PATH    write to this file or, with -i, into this directory\n"
    FORMAT_OPTION
    "  -i, --interval TIME  write a snapshot every TIME; SIGUSR1 writes one at once\n"
    "      --keep SIZE      delete old snapshots to keep the directory under SIZE\n"
    "      --listen ADDR    serve the HTML report, /metrics and /debug/pprof/heap\n"
    "                       over HTTP, at PORT (this machine only) or IP:PORT\n"
    "\n"
    "Checks, for CI (exit status 3 if one fails, 4 if the run cannot tell):\n"
    CHECK_OPTIONS
    "\n"
    "Overhead and accuracy:\n"
    "      --inject         pause the program briefly and load allocator hooks into\n"
    "                       it; this slows it much less than the default read-only\n"
    "                       mode, and tracks small Python objects one by one\n"
    "      --no-scan        do not scan the program's objects; the result then says\n"
    "                       where memory was allocated, but not what keeps it\n"
    "      --sample SIZE    record one allocation per SIZE bytes on average; 1\n"
    "                       records every allocation (by default, SIZE starts at 16k\n"
    "                       and rises to 512k if the program allocates quickly)\n"
    "      --max-slowdown X after 30 s, keep the mean slowdown under X (default 1.05)\n"
    "                       by tracking allocations only in bursts if need be; off\n"
    "                       tracks them all the time, as --inject does\n"
    "\n"
    "Other options:\n"
    "  -v, --verbose        log each step on stderr, with the breakdown of growth,\n"
    "                       process and sample counts and the estimated slowdown;\n"
    "                       -vv adds debugging detail\n"
    "  -h, --help           show this text\n"
    "  -V, --version        show the version\n"
    "\n"
    "For more, run `pyheapbpf COMMAND --help` or `man pyheapbpf`.\n";

static const char report_help[] =
    "pyheapbpf report reads saved recordings and writes a result from them. It does\n"
    "not need root.\n"
    "\n"
    "Examples:\n"
    "  pyheapbpf report heap/                     summarize the newest snapshot\n"
    "  pyheapbpf report heap/ -o heap.html        the same, with flame graphs\n"
    "  pyheapbpf report rank0/ rank1/             merge several recordings\n"
    "  pyheapbpf report new.pb.gz --base old.pb.gz\n"
    "\n"
    "Usage: pyheapbpf report PATH... [options]\n"
    "\n"
    "Each PATH is a .pb.gz file, or a directory that was recorded with -i and -o.\n"
    "\n"
    "  -o, --output PATH    write to this file\n"
    FORMAT_OPTION
    "      --view VIEW      live, alloc or peak; or, if they were recorded, holders,\n"
    "                       gpu, gpu-alloc, gpu-peak or gpu-oom\n"
    "      --base PATH      show only what changed since this earlier snapshot of\n"
    "                       the same run\n"
    CHECK_OPTIONS
    COMMON_OPTIONS;

static const char top_help[] =
    "pyheapbpf top shows a job's memory over time, its leaks, holders and lines in a\n"
    "full-screen view. Given recordings, it does not need root.\n"
    "\n"
    "Usage:\n"
    "  pyheapbpf top -p PID [options]         takes the options of `pyheapbpf -p`\n"
    "  pyheapbpf top --cgroup PATH [options]  likewise\n"
    "  pyheapbpf top PATH... [options]        takes the options of `pyheapbpf report`\n"
    "\n"
    "  -i, --interval TIME  without -o: refresh every TIME, instead of every second\n"
    COMMON_OPTIONS
    "\n"
    "Keys:\n"
    "  Tab, arrows, PgUp, PgDn, Home, End   choose a table and a row\n"
    "  Enter   open the row's stacks or reference paths; Esc goes back\n"
    "  s, r    sort by the next column; reverse the order\n"
    "  /       filter the rows; Esc clears the filter\n"
    "  p, P    show the next or the previous process\n"
    "  w       save the snapshot on the screen, in the current directory\n"
    "  q       quit\n";

static const char ps_help[] =
    "pyheapbpf ps lists the Python processes on this machine as trees, the largest\n"
    "first, with each one's pid, resident memory, Python version, rank, container and\n"
    "script. Give the pid at the top of a tree to -p to profile that whole job.\n"
    "\n"
    "Usage: pyheapbpf ps\n"
    "\n"
    COMMON_OPTIONS;

static const char doctor_help[] =
    "pyheapbpf doctor checks whether profiling would work on this machine, and says\n"
    "how to fix each problem that it finds. It exits with status 1 if attaching would\n"
    "fail. Run it the way you would run the profiler, which usually means with sudo.\n"
    "\n"
    "Usage: pyheapbpf doctor [-p PID] [options]\n"
    "\n"
    "  -p, --pid PID        also check this process; give several as 4121,4122\n"
    "      --inject         check whether --inject would work\n"
    COMMON_OPTIONS;

static const char detach_help[] =
    "pyheapbpf detach removes the allocator hooks that --inject loaded into a\n"
    "process. pyheapbpf removes them itself when it exits, so you need this command\n"
    "only if it was killed (for example with SIGKILL) or could not remove them.\n"
    "\n"
    "Usage: pyheapbpf detach -p PID [options]\n"
    "\n"
    "  -p, --pid PID        the process to clean up; give several as 4121,4122\n"
    "      --no-children    leave its child processes as they are\n"
    COMMON_OPTIONS;
/* clang-format on */

const char *help_text(enum action action)
{
    switch (action) {
    case ACTION_REPORT:
        return report_help;
    case ACTION_TOP:
        return top_help;
    case ACTION_PS:
        return ps_help;
    case ACTION_DOCTOR:
        return doctor_help;
    case ACTION_DETACH:
        return detach_help;
    default:
        return main_help;
    }
}
