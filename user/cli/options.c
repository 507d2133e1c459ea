#include "cli/options.h"

#include <getopt.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "cli/quantity.h"
#include "python/entry_point.h"
#include "sampler.h"

#define DEFAULT_SAMPLE_INTERVAL (512U << 10)
#define DEFAULT_MAX_SLOWDOWN 1.05
#define SHORTEST_DURATION_SECONDS 0.001
#define SHORTEST_INTERVAL_SECONDS 0.1
#define KEEP_BYTES_MIN (64U << 10)
#define KEEP_BYTES_MAX 0x1p60
#define LONGEST_SECONDS (3650.0 * 86400)

enum {
    OPTION_VIEW = 256,
    OPTION_SAMPLE,
    OPTION_INJECT,
    OPTION_NATIVE,
    OPTION_THREADS,
    OPTION_MERGE_WORKERS,
    OPTION_NO_CHILDREN,
    OPTION_MAX_SLOWDOWN,
    OPTION_BASE,
    OPTION_CGROUP,
    OPTION_KEEP,
    OPTION_LISTEN,
    OPTION_NO_SCAN,
    OPTION_MINE,
};

#define SHORT_OPTIONS ":p:d:i:o:f:vhV"

static const struct option long_options[] = {
    {"pid", required_argument, NULL, 'p'},
    {"duration", required_argument, NULL, 'd'},
    {"interval", required_argument, NULL, 'i'},
    {"output", required_argument, NULL, 'o'},
    {"format", required_argument, NULL, 'f'},
    {"view", required_argument, NULL, OPTION_VIEW},
    {"no-scan", no_argument, NULL, OPTION_NO_SCAN},
    {"mine", required_argument, NULL, OPTION_MINE},
    {"sample", required_argument, NULL, OPTION_SAMPLE},
    {"inject", no_argument, NULL, OPTION_INJECT},
    {"native", no_argument, NULL, OPTION_NATIVE},
    {"threads", no_argument, NULL, OPTION_THREADS},
    {"merge-workers", no_argument, NULL, OPTION_MERGE_WORKERS},
    {"no-children", no_argument, NULL, OPTION_NO_CHILDREN},
    {"max-slowdown", required_argument, NULL, OPTION_MAX_SLOWDOWN},
    {"base", required_argument, NULL, OPTION_BASE},
    {"cgroup", required_argument, NULL, OPTION_CGROUP},
    {"keep", required_argument, NULL, OPTION_KEEP},
    {"listen", required_argument, NULL, OPTION_LISTEN},
    {"verbose", no_argument, NULL, 'v'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

/* Accepts commas, spaces or newlines between the pids, so that the output of pgrep or pidof can be passed. */
static bool parse_pids(const char *text, GArray *pids, GError **error)
{
    g_auto(GStrv) words = g_strsplit_set(text, ", \t\n", 0);
    guint count_before = pids->len;
    for (char **word = words; *word; word++) {
        guint64 number;
        if (g_ascii_string_to_unsigned(*word, 10, 1, G_MAXINT32, &number, NULL))
            g_array_append_vals(pids, &(pid_t){(pid_t)number}, 1);
        else if (**word)
            count_before = G_MAXUINT;
    }
    return pids->len > count_before ||
           fail(error, "-p got \"%s\"; give a process id, such as 4121, or several, as in 4121,4122", text);
}

static bool parse_packages(const char *text, GPtrArray *packages, GError **error)
{
    g_auto(GStrv) names = g_strsplit(text, ",", 0);
    bool is_valid = *names != NULL;
    for (char **name = names; *name; name++) {
        is_valid &= is_package_name(g_strstrip(*name)) && !g_str_has_suffix(*name, ".py");
        g_ptr_array_insert(packages, 0, g_strdup(*name));
    }
    return is_valid ||
           fail(error,
                "--mine got \"%s\"; give a package as you would import it, such as shop or acme.models, "
                "or several, as in shop,billing",
                text);
}

static bool parse_slowdown(const char *text, double *max_slowdown, GError **error)
{
    char *suffix;
    double limit = g_ascii_strtod(text, &suffix);
    bool is_ratio = limit > 1 && isfinite(limit) &&
                    (!*suffix || !g_ascii_strcasecmp(suffix, "x") || g_str_equal(suffix, "×"));
    *max_slowdown = is_ratio ? limit : 0;
    return is_ratio || g_ascii_strcasecmp(text, "off") == 0 ||
           fail(error, "--max-slowdown got \"%s\"; give a ratio above 1, such as 1.5 or 3x, or off", text);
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

static bool parse_keep(const char *text, uint64_t *keep_bytes, GError **error)
{
    double bytes;
    if (!parse_bytes(text, &bytes) || bytes < KEEP_BYTES_MIN || bytes > KEEP_BYTES_MAX)
        return fail(error, "--keep got \"%s\"; give a size from 64k up, such as 500M or 2GiB", text);
    *keep_bytes = (uint64_t)bytes;
    return true;
}

static bool parse_view(const char *text, struct options *options, GError **error)
{
    g_autofree char *name = g_ascii_strdown(text, -1);
    int gpu_view = index_of_name(name, gpu_view_keys, VIEWS);
    int view = gpu_view >= 0 ? gpu_view : index_of_name(name, view_keys, VIEWS);
    options->shows_gpu = options->settings.bpf.watches_gpus = gpu_view >= 0;
    options->has_view = true;
    options->shows_holders = g_str_equal(name, HOLDERS_VIEW);
    options->view = MAX(view, VIEW_LIVE);
    return view >= 0 || options->shows_holders ||
           fail(error,
                "--view got \"%s\"; give live, alloc, peak, holders, gpu, gpu-alloc, gpu-peak or gpu-oom",
                text);
}

static bool parse_setting(struct capture_settings *settings, int option, const char *typed, GError **error)
{
    switch (option) {
    case OPTION_SAMPLE:
        settings->bpf.starts_dense = false;
        return parse_sample(optarg, &settings->bpf.sample_interval, error);
    case OPTION_INJECT:
        settings->bpf.injects = true;
        return true;
    case OPTION_NATIVE:
        settings->bpf.unwinds = true;
        return true;
    case OPTION_THREADS:
        settings->bpf.split_threads = true;
        return true;
    case OPTION_MERGE_WORKERS:
        settings->merges_workers = true;
        return true;
    case OPTION_NO_CHILDREN:
        settings->bpf.follow_children = false;
        return true;
    case OPTION_MAX_SLOWDOWN:
        return parse_slowdown(optarg, &settings->max_slowdown, error);
    case OPTION_CGROUP:
        g_ptr_array_add(settings->cgroups, optarg);
        return true;
    default:
        return fail(error, "there is no option %s; see --help", typed);
    }
}

/* Handles one result of getopt. `typed` is the argument as the user wrote it, for error messages. */
static bool parse_option(struct options *options, int option, const char *typed, GError **error)
{
    switch (option) {
    case 'p':
        return parse_pids(optarg, options->pids, error);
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
        return parse_view(optarg, options, error);
    case OPTION_NO_SCAN:
        options->forbids_scans = true;
        return true;
    case OPTION_MINE:
        return parse_packages(optarg, options->own_packages, error);
    case OPTION_BASE:
        g_ptr_array_add(options->bases, optarg);
        return options->action == ACTION_REPORT ||
               fail(error, "--base is for recordings; use `pyheapbpf report PATH --base PATH`");
    case OPTION_KEEP:
        return parse_keep(optarg, &options->keep_bytes, error);
    case OPTION_LISTEN:
        return parse_address(optarg, &options->listen) ||
               fail(error,
                    "--listen got \"%s\"; give a port, such as 9464, or an IP address with one, as in "
                    "0.0.0.0:9464",
                    optarg);
    case 'v':
        options->log_level = MIN(options->log_level + 1, LOG_LEVEL_DEBUG);
        return true;
    case 'h':
        options->wants_help = true;
        return true;
    case 'V':
        options->wants_version = true;
        return true;
    case ':':
        return fail(error, "%s needs a value; see --help", typed);
    default:
        return parse_setting(&options->settings, option, typed, error);
    }
}

/*
 * Takes the command to launch from `operands`, the arguments after the options, and checks that the options
 * make sense together.
 */
static bool parse_target(struct options *options, char *const *operands, bool follows_dashes, GError **error)
{
    if (*operands && !follows_dashes && options->pids->len && g_ascii_isdigit(**operands))
        return fail(error, "\"%s\" is not an option; put commas between process ids, as `pgrep -d,` does",
                    *operands);
    if (*operands && !follows_dashes)
        return fail(error, "\"%s\" is not an option; attach with -p PID, or put -- before a command",
                    *operands);
    options->command = *operands ? operands : NULL;
    if (options->pids->len && options->command)
        return fail(error, "both -p and a command are given; attach or launch, not both");
    bool has_cgroups = options->settings.cgroups->len, has_processes = options->pids->len || options->command;
    if (has_cgroups && (has_processes || !options->settings.bpf.follow_children))
        return fail(error,
                    "--cgroup chooses the processes itself; leave out -p, --no-children and any command");
    if (!has_cgroups && !has_processes)
        return fail(error, "nothing to profile; give -p PID, --cgroup PATH or -- COMMAND, and see --help");
    if (options->keep_bytes && !(options->interval_seconds && options->output))
        return fail(error, "--keep limits the size of a snapshot directory; give -i and -o DIRECTORY too");
    if (!options->shows_holders || options->duration_seconds || options->interval_seconds)
        return true;
    options->action = ACTION_SCAN;
    if (options->listen.length)
        return fail(
            error, "--view holders alone scans once and exits, so --listen would serve nothing; give -i too");
    if (options->settings.bpf.unwinds)
        return fail(error,
                    "--view holders alone records no stacks for --native to add to; give -d or -i too");
    return !options->command ||
           fail(error, "a command holds nothing when it starts; give -d or -i with --view holders");
}

static bool choose_format(struct options *options, GError **error)
{
    if (options->format && options->format->needs_own_file && options->interval_seconds && !options->output)
        return fail(error, "with -i, each %s snapshot needs a file of its own; give -o DIRECTORY",
                    options->format->name);
    if (options->format)
        return true;
    if (!options->output)
        options->format = isatty(STDOUT_FILENO) ? &summary_format : &folded_format;
    else
        options->format = options->interval_seconds ? &folded_format : format_of_path(options->output, error);
    return options->format != NULL;
}

/* Returns whether any output of the run has a place for holders. The format must have been chosen. */
static bool can_show_holders(const struct options *options)
{
    bool is_live = options->view == VIEW_LIVE && !options->shows_gpu;
    bool has_summary = options->format == &summary_format || log_is_terminal();
    bool has_every_view = options->format != &summary_format && options->format != &folded_format;
    bool writes_recordings = options->interval_seconds && options->output;
    return (is_live && has_summary) || has_every_view || writes_recordings || options->listen.length;
}

static bool choose_scans(struct options *options, GError **error)
{
    if (options->shows_holders && options->forbids_scans)
        return fail(error,
                    "--view holders shows what a scan finds; leave out --no-scan, or give another view");
    options->scans = options->shows_holders || (!options->forbids_scans && can_show_holders(options));
    options->settings.bpf.has_watchpoints = options->scans;
    return true;
}

/* The leading "-" makes getopt return each path as option 1, so that paths and options can be mixed. */
static bool parse_report(struct options *options, int argc, char *const *argv, GError **error)
{
    int at = optind;
    for (int option; (option = getopt_long(argc, argv, "-" SHORT_OPTIONS, long_options, NULL)) != -1;
         at = optind) {
        if (option == 1)
            g_ptr_array_add(options->recordings, optarg);
        else if (option != OPTION_VIEW && option != OPTION_BASE &&
                 (option > CHAR_MAX || !strchr("ofvh:?", option)))
            return fail(error, "%s is for profiling, and means nothing to a report; see --help", argv[at]);
        else if (!parse_option(options, option, argv[at], error))
            return false;
    }
    for (; optind < argc; optind++)
        g_ptr_array_add(options->recordings, argv[optind]);
    if (!options->wants_help && !options->recordings->len)
        return fail(
            error,
            "nothing to report on; give a directory that was recorded with -i and -o, or a .pb.gz file");
    return options->wants_help || choose_format(options, error);
}

static bool parse_detach(struct options *options, int argc, char *const *argv, GError **error)
{
    int at = optind;
    for (int option; (option = getopt_long(argc, argv, "-" SHORT_OPTIONS, long_options, NULL)) != -1;
         at = optind) {
        if (option != OPTION_NO_CHILDREN && (option > CHAR_MAX || !strchr("pvh:?", option)))
            return fail(error, "%s means nothing to detach; give -p PID, and perhaps --no-children",
                        argv[at]);
        if (!parse_option(options, option, argv[at], error))
            return false;
    }
    return options->wants_help || (options->pids->len && optind == argc) ||
           fail(error, "nothing to detach from; give -p PID");
}

static bool parse_doctor(struct options *options, int argc, char *const *argv, GError **error)
{
    int at = optind;
    for (int option; (option = getopt_long(argc, argv, "-" SHORT_OPTIONS, long_options, NULL)) != -1;
         at = optind) {
        if (option == 1 || option == OPTION_BASE || option == OPTION_CGROUP)
            break;
        if (!parse_option(options, option, argv[at], error))
            return false;
    }
    return at == argc ||
           fail(error, "%s means nothing to doctor; give -p PID, and perhaps --inject", argv[at]);
}

static const struct {
    const char *word;
    bool (*parse)(struct options *options, int argc, char *const *argv, GError **error);
} commands[] = {
    [ACTION_REPORT] = {"report", parse_report},
    [ACTION_DETACH] = {"detach", parse_detach},
    [ACTION_DOCTOR] = {"doctor", parse_doctor},
};

static enum action action_named(const char *word)
{
    for (enum action action = 0; action < G_N_ELEMENTS(commands); action++) {
        if (commands[action].word && g_str_equal(word, commands[action].word))
            return action;
    }
    return ACTION_PROFILE;
}

bool options_parse(struct options *options, int argc, char *const *argv, GError **error)
{
    *options = (struct options){
        .action = action_named(argc > 1 ? argv[1] : ""),
        .recordings = g_ptr_array_new(),
        .bases = g_ptr_array_new(),
        .own_packages = g_ptr_array_new_with_free_func(g_free),
        .pids = g_array_new(FALSE, FALSE, sizeof(pid_t)),
        .settings.bpf = {.sample_interval = DEFAULT_SAMPLE_INTERVAL,
                         .starts_dense = true,
                         .follow_children = true},
        .settings.cgroups = g_ptr_array_new(),
        .settings.max_slowdown = DEFAULT_MAX_SLOWDOWN,
    };
    g_ptr_array_add(options->own_packages, NULL);
    if (options->action != ACTION_PROFILE)
        return commands[options->action].parse(options, argc - 1, argv + 1, error);
    int at = optind;
    for (int option; (option = getopt_long(argc, argv, "+" SHORT_OPTIONS, long_options, NULL)) != -1;
         at = optind) {
        if (!parse_option(options, option, argv[at], error))
            return false;
    }
    options->settings.is_continuous = options->interval_seconds > 0;
    return options->wants_help || options->wants_version ||
           (parse_target(options, argv + optind, optind > at, error) && choose_format(options, error) &&
            choose_scans(options, error));
}

void options_clear(struct options *options)
{
    g_clear_pointer(&options->recordings, g_ptr_array_unref);
    g_clear_pointer(&options->own_packages, g_ptr_array_unref);
    g_clear_pointer(&options->bases, g_ptr_array_unref);
    g_clear_pointer(&options->settings.cgroups, g_ptr_array_unref);
    g_clear_pointer(&options->pids, g_array_unref);
}
