#include "cli/check.h"

#include "base/log.h"
#include "base/units.h"
#include "leaks/peak.h"
#include "report/answer_wording.h"
#include "report/leak_wording.h"

/* In a shorter run, a start-up looks like a leak, and a slow leak like none. */
#define WATCHED_SECONDS_MIN 10
/* A timer can end a run this much before the profiler's own clock has reached its duration. */
#define TIMER_SLACK_SECONDS 0.05

static void print_leak(const struct snapshot *snapshot, const struct leak *leak)
{
    g_autofree char *name = name_leak(leak), *detail = describe_leak(snapshot, leak);
    g_autofree char *place = leak_line_to_fix(leak) ? describe_source_line(leak_line_to_fix(leak)) : NULL;
    log_line("leak check failed: %s grows%s%s%s%s%s%s", name, leak->bytes_per_second ? " by " : "",
             leak->bytes_per_second ? as_rate(leak->bytes_per_second).text : "", place ? " at " : "",
             place ? place : "", *detail ? "; " : "", detail);
}

/* Returns why the run cannot rule a leak out, or NULL if it can. The caller frees the text. */
static char *explain_doubt(const struct limits *limits, const struct snapshot *snapshot,
                           const struct answer *answer)
{
    double allowed = limits->leak_bytes_per_second, possible = fastest_possible_leak(snapshot, answer);
    if (has_untracked_parts(snapshot))
        return g_strdup("Part of the job was not tracked.");
    /* A job that runs without allocating has no leak. One that is blocked or stopped has shown nothing. */
    bool is_undecided =
        answer->conclusion == CONCLUSION_NO_SAMPLES
            ? !snapshot->run.was_running
            : !allowed && answer->conclusion != CONCLUSION_NO_LEAK && has_sign_of_leak(snapshot, answer);
    if (!snapshot->run.sample_interval || is_undecided)
        return describe_outlook(snapshot, answer);
    return allowed && possible > allowed
               ? g_strdup_printf(
                     "This run could have missed a leak of up to %s, which is above %s; watch for longer.",
                     as_rate(possible).text, as_rate(allowed).text)
               : NULL;
}

static int check_leaks(const struct limits *limits, const struct snapshot *snapshot)
{
    if (snapshot->watched_seconds < WATCHED_SECONDS_MIN - TIMER_SLACK_SECONDS) {
        log_line("leak check undecided: the job was watched for %.1f s, and the check needs %d s",
                 snapshot->watched_seconds, WATCHED_SECONDS_MIN);
        return EXIT_CHECK_UNDECIDED;
    }
    scoped(answer) answer = answer_new(snapshot);
    double allowed = limits->leak_bytes_per_second;
    int status = 0;
    for (guint i = 0; i < answer_leak_count(answer); i++) {
        if (allowed && answer_leak(answer, i)->bytes_per_second <= allowed)
            continue;
        print_leak(snapshot, answer_leak(answer, i));
        status = EXIT_CHECK_FAILED;
    }
    if (status)
        return status;
    g_autofree char *doubt = explain_doubt(limits, snapshot, answer);
    if (doubt)
        log_line("leak check undecided: %s", doubt);
    else
        log_line("leak check passed: no leak faster than %s in %s",
                 as_rate(allowed ? allowed : fastest_possible_leak(snapshot, answer)).text,
                 as_duration(snapshot->watched_seconds).text);
    return doubt ? EXIT_CHECK_UNDECIDED : 0;
}

static int check_peak(double allowed_bytes, const struct snapshot *snapshot, bool is_gpu)
{
    double peak = job_peak_bytes(is_gpu ? snapshot->gpu : snapshot);
    const char *doubt = !snapshot->run.sample_interval             ? "the recording is one scan"
                        : is_gpu && !snapshot->gpu->totals.samples ? "no GPU memory was seen"
                        : has_untracked_parts(snapshot)            ? "part of the job was not tracked"
                        : snapshot->run.paused_seconds && !is_gpu
                            ? "a brief peak can be missed while tracking is paused; profile with --inject or "
                              "--max-slowdown off"
                            : NULL;
    bool is_above = peak > allowed_bytes;
    doubt = is_above ? NULL : doubt;
    log_line("peak check %s: the peak of %s is %s %s%s%s",
             is_above ? "failed"
             : doubt  ? "undecided"
                      : "passed",
             as_size(peak).text, is_above ? "above" : "within", as_size(allowed_bytes).text,
             doubt ? ", but " : "", doubt ? doubt : "");
    return is_above ? EXIT_CHECK_FAILED : doubt ? EXIT_CHECK_UNDECIDED : 0;
}

int check_limits(const struct limits *limits, const struct snapshot *snapshot, bool is_gpu_peak)
{
    int leaks = limits->forbids_leaks ? check_leaks(limits, snapshot) : 0;
    int peak = limits->peak_bytes ? check_peak(limits->peak_bytes, snapshot, is_gpu_peak) : 0;
    return leaks == EXIT_CHECK_FAILED || peak == EXIT_CHECK_FAILED ? EXIT_CHECK_FAILED : MAX(leaks, peak);
}
