#include "cli/options.h"

#include <getopt.h>
#include <string.h>

#include "base/text.h"
#include "cli/option_values.h"
#include "cli/quantity.h"

#define DEFAULT_SAMPLE_INTERVAL (512U << 10)
#define DEFAULT_MAX_SLOWDOWN 1.05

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
    OPTION_FAIL_ON_LEAK,
    OPTION_FAIL_ABOVE,
    OPTION_WARM_UP,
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
    {"fail-on-leak", optional_argument, NULL, OPTION_FAIL_ON_LEAK},
    {"fail-above", required_argument, NULL, OPTION_FAIL_ABOVE},
    {"warm-up", required_argument, NULL, OPTION_WARM_UP},
    {"verbose", no_argument, NULL, 'v'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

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

/* getopt takes an optional value only after "=", but people also put a space there. */
static bool parse_leak_limit(struct limits *limits, char *const *argv, GError **error)
{
    limits->forbids_leaks = true;
    limits->leak_bytes_per_second = 0;
    if (!optarg && argv[optind] && parse_rate(argv[optind], &(double){0}) && access(argv[optind], F_OK) != 0)
        optarg = argv[optind++];
    return !optarg || parse_leak_rate(optarg, &limits->leak_bytes_per_second, error);
}

static bool parse_limit(struct options *options, int option, char *const *argv, int at, GError **error)
{
    switch (option) {
    case OPTION_FAIL_ON_LEAK:
        return parse_leak_limit(&options->limits, argv, error);
    case OPTION_FAIL_ABOVE:
        return parse_peak(optarg, &options->limits.peak_bytes, error);
    case OPTION_WARM_UP:
        return parse_time("--warm-up", optarg, 0, &options->warm_up_seconds, error);
    default:
        return parse_setting(&options->settings, option, argv[at], error);
    }
}

/* Handles one result of getopt. argv[at] is the option as the user wrote it, for error messages. */
static bool parse_option(struct options *options, int option, char *const *argv, int at, GError **error)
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
        return options->action == ACTION_REPORT || options->has_top ||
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
        return fail(error, "%s needs a value; see --help", argv[at]);
    default:
        return parse_limit(options, option, argv, at, error);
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
        return fail(error, "nothing to profile; give -p PID, --cgroup PATH or -- COMMAND. `pyheapbpf ps` "
                           "lists the Python jobs; also see --help");
    if (options->keep_bytes && !(options->interval_seconds && options->output))
        return fail(error, "--keep limits the size of a snapshot directory; give -i and -o DIRECTORY too");
    if (options->duration_seconds && options->warm_up_seconds >= options->duration_seconds)
        return fail(error,
                    "--warm-up is part of --duration, and would leave nothing of it; give a longer -d");
    if (!options->shows_holders || options->duration_seconds || options->interval_seconds)
        return true;
    options->action = ACTION_SCAN;
    if (has_limits(&options->limits) || options->warm_up_seconds)
        return fail(error, "--view holders alone scans once, and cannot tell a leak or a peak; give -d too");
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
    bool writes_recordings = options->interval_seconds && options->output;
    return (is_live && has_summary) || options->format->has_every_view || writes_recordings ||
           options->listen.length || options->has_top || options->limits.forbids_leaks;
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

static bool is_for_recordings(int option)
{
    return option == OPTION_VIEW || option == OPTION_BASE || option == OPTION_FAIL_ON_LEAK ||
           option == OPTION_FAIL_ABOVE || option == OPTION_WARM_UP ||
           (option <= CHAR_MAX && strchr("ofvh:?", option));
}

static bool check_report(struct options *options, GError **error)
{
    if (options->warm_up_seconds && options->bases->len)
        return fail(error, "--warm-up and --base both say where to start; give one of them");
    return choose_format(options, error);
}

/* Checks the options of a run that attaches or launches. */
static bool check_run(struct options *options, char *const *operands, bool follows_dashes, GError **error)
{
    options->settings.is_continuous = options->interval_seconds > 0;
    if (!parse_target(options, operands, follows_dashes, error))
        return false;
    /* A pause in the tracking could hide the peak, and a command that is started for a check serves nobody.
     */
    if (options->settings.max_slowdown < 0)
        options->settings.max_slowdown =
            options->command && options->limits.peak_bytes ? 0 : DEFAULT_MAX_SLOWDOWN;
    return choose_format(options, error) && choose_scans(options, error);
}

/* The leading "-" makes getopt return each path as option 1, so that paths and options can be mixed. */
static bool parse_report(struct options *options, int argc, char *const *argv, GError **error)
{
    int at = optind;
    for (int option; (option = getopt_long(argc, argv, "-" SHORT_OPTIONS, long_options, NULL)) != -1;
         at = optind) {
        if (option == 1)
            g_ptr_array_add(options->recordings, optarg);
        else if (!is_for_recordings(option))
            return fail(error, "%s is for profiling, and means nothing to a report; see --help", argv[at]);
        else if (!parse_option(options, option, argv, at, error))
            return false;
    }
    for (; optind < argc; optind++)
        g_ptr_array_add(options->recordings, argv[optind]);
    if (!options->wants_help && !options->recordings->len)
        return fail(
            error,
            "nothing to report on; give a directory that was recorded with -i and -o, or a .pb.gz file");
    return options->wants_help || check_report(options, error);
}

static bool parse_top(struct options *options, int argc, char *const *argv, GError **error)
{
    const char *profiling_option = NULL;
    options->has_top = true;
    int at = optind;
    for (int option; (option = getopt_long(argc, argv, "-" SHORT_OPTIONS, long_options, NULL)) != -1;
         at = optind) {
        profiling_option = option == 1 || is_for_recordings(option) ? profiling_option : argv[at];
        if (option == 1)
            g_ptr_array_add(options->recordings, optarg);
        else if (!parse_option(options, option, argv, at, error))
            return false;
    }
    if (options->wants_help || options->wants_version)
        return true;
    if (optind < argc)
        return fail(error, "top needs the terminal to itself; start the command elsewhere, and give -p PID");
    if (options->recordings->len && profiling_option)
        return fail(error, "%s is for profiling, but \"%s\" would be a recording; give one or the other",
                    profiling_option, (const char *)options->recordings->pdata[0]);
    options->action = options->recordings->len ? ACTION_REPORT : ACTION_PROFILE;
    if (options->recordings->len)
        return check_report(options, error);
    if (options->bases->len)
        return fail(error, "--base is for recordings; use `pyheapbpf top PATH --base PATH`");
    if (!options->pids->len && !options->settings.cgroups->len)
        return fail(error, "nothing to show; give -p PID, --cgroup PATH or a recording. `pyheapbpf ps` lists "
                           "the Python jobs");
    /* The view always has the holders, and it takes the place of snapshots on the terminal. */
    options->shows_holders &= options->duration_seconds || options->output;
    options->refresh_seconds = options->output ? 0 : options->interval_seconds;
    options->interval_seconds = options->output ? options->interval_seconds : 0;
    return check_run(options, argv + argc, false, error);
}

static bool parse_ps(struct options *options, int argc, char *const *argv, GError **error)
{
    int at = optind;
    for (int option; (option = getopt_long(argc, argv, "-" SHORT_OPTIONS, long_options, NULL)) != -1;
         at = optind) {
        if (option != 'v' && option != 'h')
            break;
        parse_option(options, option, argv, at, error);
    }
    return at == argc || fail(error, "%s means nothing to ps; it takes no arguments", argv[at]);
}

static bool parse_detach(struct options *options, int argc, char *const *argv, GError **error)
{
    int at = optind;
    for (int option; (option = getopt_long(argc, argv, "-" SHORT_OPTIONS, long_options, NULL)) != -1;
         at = optind) {
        if (option != OPTION_NO_CHILDREN && (option > CHAR_MAX || !strchr("pvh:?", option)))
            return fail(error, "%s means nothing to detach; give -p PID, and perhaps --no-children",
                        argv[at]);
        if (!parse_option(options, option, argv, at, error))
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
        if (!parse_option(options, option, argv, at, error))
            return false;
    }
    return at == argc ||
           fail(error, "%s means nothing to doctor; give -p PID, and perhaps --inject", argv[at]);
}

static const struct {
    const char *word;
    bool (*parse)(struct options *options, int argc, char *const *argv, GError **error);
} commands[] = {
    [ACTION_REPORT] = {"report", parse_report}, [ACTION_DETACH] = {"detach", parse_detach},
    [ACTION_DOCTOR] = {"doctor", parse_doctor}, [ACTION_PS] = {"ps", parse_ps},
    [ACTION_TOP] = {"top", parse_top},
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
        .settings.max_slowdown = -1,
    };
    g_ptr_array_add(options->own_packages, NULL);
    if (options->action != ACTION_PROFILE)
        return commands[options->action].parse(options, argc - 1, argv + 1, error);
    int at = optind;
    for (int option; (option = getopt_long(argc, argv, "+" SHORT_OPTIONS, long_options, NULL)) != -1;
         at = optind) {
        if (!parse_option(options, option, argv, at, error))
            return false;
    }
    return options->wants_help || options->wants_version ||
           check_run(options, argv + optind, optind > at, error);
}

void options_clear(struct options *options)
{
    g_clear_pointer(&options->recordings, g_ptr_array_unref);
    g_clear_pointer(&options->own_packages, g_ptr_array_unref);
    g_clear_pointer(&options->bases, g_ptr_array_unref);
    g_clear_pointer(&options->settings.cgroups, g_ptr_array_unref);
    g_clear_pointer(&options->pids, g_array_unref);
}
