#include "cli/options.h"

#include <getopt.h>
#include <math.h>

#include "cli/quantity.h"
#include "sampler.h"

#define DEFAULT_SAMPLE_INTERVAL (512U << 10)
#define SHORTEST_DURATION_SECONDS 0.001
#define SHORTEST_INTERVAL_SECONDS 0.1
#define LONGEST_SECONDS (3650.0 * 86400)

const char options_help[] =
    "pyheapbpf shows which lines of a running Python program take memory and keep it.\n"
    "\n"
    "  sudo pyheapbpf -p PID -d 30                     the top lines after 30 s\n"
    "  sudo pyheapbpf -p PID -d 30 | flamegraph.pl --countname bytes > heap.svg\n"
    "  sudo pyheapbpf -p PID -i 5m -o heap/            a snapshot every 5 minutes\n"
    "  sudo pyheapbpf -o heap.folded -- venv/bin/python train.py\n"
    "\n"
    "Usage: pyheapbpf -p PID [options]        attach to a process\n"
    "       pyheapbpf [options] -- COMMAND    launch one, as the user who called sudo\n"
    "\n"
    "  -p, --pid PID        a process that runs CPython 3.10 to 3.13\n"
    "  -d, --duration T     stop after T (30, 0.5, 30s, 5m, 2h); else at Ctrl-C,\n"
    "                       SIGTERM or the target's exit\n"
    "  -i, --interval T     write a snapshot every T\n"
    "  -o, --output PATH    write to this file; with -i, into this directory\n"
    "  -f, --format F       folded (the default), or summary (that of a terminal)\n"
    "      --view V         live: gained since attach and still held (the default)\n"
    "                       alloc: all that was allocated, freed or not\n"
    "                       peak: what was held when the total was highest\n"
    "      --sample BYTES   mean bytes between samples (512k); 1 takes every block\n"
    "      --threads        give each thread its own root\n"
    "  -h, --help           show this text\n";

enum {
    OPTION_VIEW = 256,
    OPTION_SAMPLE,
    OPTION_THREADS
};

static const struct option long_options[] = {
    {"pid", required_argument, NULL, 'p'},
    {"duration", required_argument, NULL, 'd'},
    {"interval", required_argument, NULL, 'i'},
    {"output", required_argument, NULL, 'o'},
    {"format", required_argument, NULL, 'f'},
    {"view", required_argument, NULL, OPTION_VIEW},
    {"sample", required_argument, NULL, OPTION_SAMPLE},
    {"threads", no_argument, NULL, OPTION_THREADS},
    {"help", no_argument, NULL, 'h'},
    {0},
};

static bool parse_pid(const char *text, pid_t *pid, GError **error)
{
    if (*pid)
        return fail(error, "-p is given twice; run one pyheapbpf for each process");
    g_autofree char *digits = g_strstrip(g_strdup(text));
    guint64 number;
    if (!g_ascii_string_to_unsigned(digits, 10, 1, G_MAXINT32, &number, NULL))
        return fail(error, "-p got \"%s\"; give one process id, such as 4121", text);
    *pid = (pid_t)number;
    return true;
}

static bool parse_time(const char *flag, const char *text, double shortest, double *seconds, GError **error)
{
    if (!parse_seconds(text, seconds))
        return fail(error, "%s got \"%s\"; give a time, such as 30, 0.5, 30s, 5m or 2h", flag, text);
    if (*seconds < shortest || *seconds > LONGEST_SECONDS)
        return fail(error, "%s got \"%s\"; give a time from %gs to %gd", flag, text, shortest,
                    LONGEST_SECONDS / 86400);
    return true;
}

static bool parse_sample(const char *text, uint32_t *interval, GError **error)
{
    double bytes;
    if (!parse_bytes(text, &bytes) || bytes < 1 || bytes > SAMPLE_INTERVAL_MAX)
        return fail(error, "--sample got \"%s\"; give a size from 1 to 1GiB, such as 4096 or 512k", text);
    *interval = lround(bytes);
    return true;
}

static bool parse_view(const char *text, enum view *view, GError **error)
{
    for (*view = 0; *view < VIEWS; (*view)++) {
        if (g_ascii_strcasecmp(text, view_names[*view]) == 0)
            return true;
    }
    return fail(error, "--view got \"%s\"; give live, alloc or peak", text);
}

static bool parse_option(struct options *options, int option, const char *typed, GError **error)
{
    switch (option) {
    case 'p':
        return parse_pid(optarg, &options->pid, error);
    case 'd':
        return parse_time("--duration", optarg, SHORTEST_DURATION_SECONDS, &options->duration_seconds, error);
    case 'i':
        return parse_time("--interval", optarg, SHORTEST_INTERVAL_SECONDS, &options->interval_seconds, error);
    case 'o':
        options->output = g_str_equal(optarg, "-") ? NULL : optarg;
        return *optarg || fail(error, "--output got an empty path; give a file, or with -i a directory");
    case 'f':
        options->format = format_named(optarg, error);
        return options->format != NULL;
    case OPTION_VIEW:
        return parse_view(optarg, &options->view, error);
    case OPTION_SAMPLE:
        return parse_sample(optarg, &options->settings.sample_interval, error);
    case OPTION_THREADS:
        options->settings.split_threads = true;
        return true;
    case 'h':
        options->wants_help = true;
        return true;
    case ':':
        return fail(error, "%s needs a value; see --help", typed);
    default:
        return fail(error, "there is no option %s; see --help", typed);
    }
}

static bool parse_target(struct options *options, char *const *rest, bool follows_dashes, GError **error)
{
    if (*rest && !follows_dashes)
        return fail(error, "\"%s\" is not an option; attach with -p PID, or put -- before a command", *rest);
    options->command = *rest ? rest : NULL;
    if (options->pid && options->command)
        return fail(error, "both -p and a command are given; attach or launch, not both");
    if (!options->pid && !options->command)
        return fail(error, "nothing to profile; give -p PID or -- COMMAND, and see --help");
    return true;
}

static bool choose_format(struct options *options, GError **error)
{
    if (options->format)
        return true;
    if (!options->output)
        options->format = isatty(STDOUT_FILENO) ? &summary_format : &folded_format;
    else
        options->format = options->interval_seconds ? &folded_format : format_of_path(options->output, error);
    return options->format != NULL;
}

bool options_parse(struct options *options, int argc, char *const *argv, GError **error)
{
    *options = (struct options){.settings.sample_interval = DEFAULT_SAMPLE_INTERVAL};
    int at = optind;
    for (int option; (option = getopt_long(argc, argv, "+:p:d:i:o:f:h", long_options, NULL)) != -1;
         at = optind) {
        if (!parse_option(options, option, argv[at], error))
            return false;
    }
    return options->wants_help ||
           (parse_target(options, argv + optind, optind > at, error) && choose_format(options, error));
}
