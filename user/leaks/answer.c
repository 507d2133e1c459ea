#include "leaks/answer.h"

#include <math.h>

#include "leaks/resource_leaks.h"
#include "profile/forecast.h"
#include "profile/trend.h"
#include "profile/verdict.h"

/* A line is called growing from three standard errors, which takes this many samples. */
#define SAMPLES_FOR_GROWTH 9
/* A point or a line that may be a leak is worth the user's attention from this gain. */
#define SUSPECTED_BYTES_MIN (1 << 20)
/* Growth without a cause prevents an all-clear if it is this large, and this share of all growth. */
#define UNEXPLAINED_BYTES_MIN (8 << 20)
#define UNEXPLAINED_SHARE_MIN 0.5
#define BOUNDED_SHARE_MIN 0.75

const char *const conclusion_keys[CONCLUSIONS] = {
    [CONCLUSION_LEAKS] = "leaks",           [CONCLUSION_TOO_SHORT] = "too_short",
    [CONCLUSION_NO_SAMPLES] = "no_samples", [CONCLUSION_UNEXPLAINED] = "unexplained",
    [CONCLUSION_SUSPECTED] = "suspected",   [CONCLUSION_INCOMPLETE] = "incomplete",
    [CONCLUSION_NO_LEAK] = "no_leak",
};

static bool is_undecided(const struct line *line)
{
    return line_verdict(line) <= VERDICT_INCONCLUSIVE && line->role == LINE_IS_ALONE;
}

bool line_is_suspect(const struct line *line)
{
    return is_undecided(line) && line->timeline->finding.bytes >= SUSPECTED_BYTES_MIN;
}

static bool is_in_leak(const struct answer *answer, const struct accumulation *point)
{
    for (guint i = 0; i < answer->leaks->len; i++) {
        const struct accumulation *leaking = leak_at(answer->leaks, i)->point;
        if (leaking == point || point_follows_from(point, leaking))
            return true;
    }
    return false;
}

static void sort_other_points(struct answer *answer, const struct snapshot *snapshot)
{
    for (guint i = 0; i < snapshot->accumulations->len; i++) {
        const struct accumulation *point = accumulation_at(snapshot->accumulations, i);
        /* A variable that is rebound to a larger value once or twice is ordinary, unless it has become large.
         */
        int64_t least_bytes =
            point->items || point->verdict == VERDICT_GROWING ? SUSPECTED_BYTES_MIN : LEAK_BYTES_MIN;
        if (!is_in_leak(answer, point) && point->gained_bytes >= least_bytes &&
            !point_is_part_of_tasks(snapshot, point))
            g_ptr_array_add(stops_in_time(snapshot, point) ? answer->filling : answer->suspects,
                            (gpointer)point);
    }
}

static double leak_rate(const GArray *leaks, double seconds)
{
    double rate = 0;
    for (guint i = 0; i < leaks->len; i++)
        rate += leak_at(leaks, i)->bytes_per_second + leak_at(leaks, i)->pinned_bytes / fmax(seconds, 1);
    return rate;
}

static double filling_rate(const struct answer *answer)
{
    double rate = 0;
    for (guint i = 0; i < answer->filling->len; i++)
        rate += ((const struct accumulation *)answer->filling->pdata[i])->bytes_per_second;
    return rate;
}

/* Returns how fast the job's total has risen for good in the second half of the run. */
static double late_rate(const struct snapshot *snapshot)
{
    struct running_min minimum;
    running_min_measure(&minimum, snapshot->gauges[GAUGE_UNRECLAIMABLE]);
    double seconds = (minimum.end - minimum.start) / 2;
    return seconds > 0
               ? (running_min_at(&minimum, minimum.end) - running_min_at(&minimum, minimum.end - seconds)) /
                     seconds
               : 0;
}

/*
 * Sampling limits what can be found outside Python objects. So does the job's total: whatever that has gained
 * without a known cause may be a leak that was missed.
 */
static void set_floors(struct answer *answer, const struct snapshot *snapshot)
{
    double seconds = snapshot->watched_seconds;
    if (seconds < CLASSIFIED_SECONDS_MIN || !snapshot->run.sample_interval)
        return;
    double sampled_bytes =
        fmax(SAMPLES_FOR_GROWTH * (double)snapshot->run.sample_interval, 2 * (double)notable_bytes(snapshot));
    sampled_bytes = fmax(sampled_bytes, (double)snapshot->run.unnoticed_bytes);
    double least_rate = fmin(LEAK_BYTES_PER_SECOND_MIN, LEAK_BYTES_MIN / seconds);
    double unknown_rate = answer->leaks->len ? 0 : late_rate(snapshot) - filling_rate(answer);
    answer->floor_bytes_per_second = fmax(fmax(sampled_bytes / seconds, least_rate), unknown_rate);
    /* What is too small to be listed as a suspect has not been ruled out either. */
    for (guint i = 0; i < answer->lines->len; i++) {
        const struct line *line = answer->lines->pdata[i];
        if (is_undecided(line) && !line_is_suspect(line))
            answer->floor_bytes_per_second =
                fmax(answer->floor_bytes_per_second, line->timeline->finding.bytes_per_second);
    }
    for (guint i = 0; i < snapshot->accumulations->len; i++) {
        const struct accumulation *point = accumulation_at(snapshot->accumulations, i);
        if (point->items && !point->bound_items && point->gained_bytes < SUSPECTED_BYTES_MIN &&
            !is_in_leak(answer, point))
            least_rate = fmax(least_rate, point->bytes_per_second);
    }
    answer->floor_bytes_per_second = fmax(answer->floor_bytes_per_second, least_rate);
    answer->object_floor_bytes_per_second = snapshot->scanned_seconds ? least_rate : 0;
}

static bool has_suspect(const struct answer *answer, const struct snapshot *snapshot)
{
    bool has_any = answer->suspects->len;
    for (guint i = 0; i < snapshot->resources->len; i++)
        has_any |= resource_at(snapshot->resources, i)->verdict == VERDICT_INCONCLUSIVE;
    for (guint i = 0; i < answer->lines->len; i++)
        has_any |= line_is_suspect(answer->lines->pdata[i]);
    return has_any || (snapshot->gpu && snapshot->gpu->timelines->len &&
                       snapshot_timeline(snapshot->gpu, 0)->finding.verdict <= VERDICT_INCONCLUSIVE);
}

bool has_untracked_parts(const struct snapshot *snapshot)
{
    const uint64_t *losses = snapshot->totals.losses;
    return snapshot->run.tracking_stops || losses[LOSS_BLOCKS] || losses[LOSS_PROCESSES] ||
           losses[LOSS_RESOURCES];
}

static double fastest_undecided_line(const GPtrArray *lines)
{
    double rate = 0;
    for (guint i = 0; i < lines->len; i++) {
        const struct line *line = lines->pdata[i];
        rate = is_undecided(line) ? fmax(rate, line->timeline->finding.bytes_per_second) : rate;
    }
    return rate;
}

double fastest_possible_leak(const struct snapshot *snapshot, const struct answer *answer)
{
    double seconds = fmax(snapshot->watched_seconds, 1);
    double rate = fmax(answer->floor_bytes_per_second, answer->unexplained_bytes_per_second);
    rate = fmax(rate, fmax(fastest_undecided_line(answer->lines), fastest_undecided_line(answer->gpu_lines)));
    if (answer->conclusion == CONCLUSION_UNEXPLAINED)
        rate = fmax(rate, (double)growth_breakdown_unexplained(&snapshot->breakdown) / seconds);
    for (guint i = 0; i < answer->suspects->len; i++)
        rate = fmax(rate, (double)((const struct accumulation *)answer->suspects->pdata[i])->gained_bytes /
                              seconds);
    for (guint i = 0; i < snapshot->resources->len; i++) {
        const struct resource *resource = resource_at(snapshot->resources, i);
        rate = resource->verdict == VERDICT_INCONCLUSIVE
                   ? fmax(rate, (double)resource->gained_bytes / seconds)
                   : rate;
    }
    return rate;
}

/* Returns whether the job's total has gained clearly more than it has ever fallen. */
static bool has_total_risen(const struct snapshot *snapshot)
{
    const GArray *total = snapshot->gauges[GAUGE_UNRECLAIMABLE];
    int64_t highest = INT64_MIN, deepest_fall = 0;
    for (guint i = 0; i < total->len; i++) {
        highest = MAX(highest, series_point(total, i)->mean);
        deepest_fall = MAX(deepest_fall, highest - series_point(total, i)->mean);
    }
    return series_gain(total) >= MAX(SUSPECTED_BYTES_MIN, 2 * deepest_fall);
}

/*
 * Returns whether nearly all of the job's gain is of two kinds that end by themselves. A process that has
 * forked workers can copy each of its pages only once, and free heap that is not a suspect gets used again.
 */
static bool is_gain_bounded(const struct snapshot *snapshot, const struct answer *answer)
{
    double bytes = (double)snapshot->breakdown.kept;
    for (guint i = 0; i < answer->lines->len; i++) {
        const struct line *line = answer->lines->pdata[i];
        if (line->key.kind == KIND_KEPT && line_is_suspect(line) &&
            !may_be_settling_heap(snapshot, line->timeline))
            return false;
        if (line->key.kind == KIND_COPY_ON_WRITE && line->processes && !line->workers)
            bytes += (double)line->bytes[VIEW_LIVE];
    }
    return bytes >= fmax(LEAK_BYTES_MIN,
                         BOUNDED_SHARE_MIN * (double)series_gain(snapshot->gauges[GAUGE_UNRECLAIMABLE])) &&
           growth_breakdown_unexplained(&snapshot->breakdown) < UNEXPLAINED_BYTES_MIN;
}

bool has_sign_of_leak(const struct snapshot *snapshot, const struct answer *answer)
{
    bool is_rising = has_total_risen(snapshot) || snapshot->forecast.bytes_per_second;
    bool has_any = (is_rising && !is_gain_bounded(snapshot, answer)) ||
                   first_count_limit(snapshot) < COUNT_KINDS || fastest_undecided_line(answer->gpu_lines);
    for (guint i = 0; i < answer->suspects->len; i++)
        has_any |= ((const struct accumulation *)answer->suspects->pdata[i])->items > 0;
    return has_any;
}

static enum conclusion conclude(const struct answer *answer, const struct snapshot *snapshot)
{
    const struct growth_breakdown *breakdown = &snapshot->breakdown;
    double unexplained = (double)growth_breakdown_unexplained(breakdown);
    if (answer->leaks->len)
        return CONCLUSION_LEAKS;
    if (snapshot->watched_seconds < CLASSIFIED_SECONDS_MIN || !snapshot->run.sample_interval)
        return CONCLUSION_TOO_SHORT;
    if (has_suspect(answer, snapshot))
        return CONCLUSION_SUSPECTED;
    if (answer->unexplained_bytes_per_second || first_count_limit(snapshot) < COUNT_KINDS ||
        unexplained >= fmax(UNEXPLAINED_BYTES_MIN, UNEXPLAINED_SHARE_MIN * (double)breakdown->total_growth))
        return CONCLUSION_UNEXPLAINED;
    if (!snapshot->totals.samples)
        return CONCLUSION_NO_SAMPLES;
    return has_untracked_parts(snapshot) ? CONCLUSION_INCOMPLETE : CONCLUSION_NO_LEAK;
}

static GArray *find_gpu_leaks(const GPtrArray *lines)
{
    GArray *leaks = g_array_new(FALSE, FALSE, sizeof(struct leak));
    for (guint i = 0; i < lines->len && line_verdict(lines->pdata[i]) == VERDICT_GROWING; i++) {
        struct line *line = lines->pdata[i];
        const struct finding *finding = &line->timeline->finding;
        struct leak leak = {
            .line = line, .bytes = finding->bytes, .bytes_per_second = finding->bytes_per_second};
        leak.allocated_at[0] = (struct allocating_line){
            source_line_of(line->key.frame, line->timeline->source), .bytes = llround(finding->bytes)};
        line->role = LINE_IS_LEAK;
        g_array_append_val(leaks, leak);
    }
    return leaks;
}

struct answer *answer_new(const struct snapshot *snapshot)
{
    struct answer *answer = g_new(struct answer, 1);
    *answer = (struct answer){
        .lines = snapshot_lines(snapshot), .filling = g_ptr_array_new(), .suspects = g_ptr_array_new()};
    answer->leaks = leaks_find(snapshot, answer->lines);
    answer->gpu_lines = snapshot->gpu ? snapshot_lines(snapshot->gpu) : g_ptr_array_new();
    answer->gpu_leaks = find_gpu_leaks(answer->gpu_lines);
    sort_other_points(answer, snapshot);
    double rate = snapshot->forecast.bytes_per_second;
    double rest = rate - leak_rate(answer->leaks, snapshot->watched_seconds) - filling_rate(answer);
    answer->unexplained_bytes_per_second = rest > UNEXPLAINED_SHARE_MIN * rate ? rest : 0;
    set_floors(answer, snapshot);
    answer->conclusion = conclude(answer, snapshot);
    return answer;
}

void answer_free(struct answer *answer)
{
    if (!answer)
        return;
    g_array_unref(answer->gpu_leaks);
    g_ptr_array_unref(answer->gpu_lines);
    g_ptr_array_unref(answer->suspects);
    g_ptr_array_unref(answer->filling);
    g_array_unref(answer->leaks);
    g_ptr_array_unref(answer->lines);
    g_free(answer);
}

void forecast_from_leaks(struct snapshot *snapshot)
{
    const GArray *total = snapshot->gauges[GAUGE_UNRECLAIMABLE];
    double rate = 0, gain = (double)series_gain(total);
    bool has_rate = snapshot->forecast.pages_bytes_per_second != 0;
    if (has_rate && gain >= SUSPECTED_BYTES_MIN)
        return;
    g_autoptr(GPtrArray) lines = snapshot_lines(snapshot);
    g_autoptr(GArray) leaks = leaks_find(snapshot, lines);
    if (has_rate && leaks->len)
        return;
    /* Blocks that are never touched use up no limit, so the rate must not be far above what the total allows.
     */
    for (guint i = 0; i < leaks->len; i++) {
        const struct leak *leak = leak_at(leaks, i);
        rate += leak->point && !leak->resource && leak->bytes < 2 * gain + LEAK_BYTES_MIN
                    ? leak->bytes_per_second
                    : 0;
    }
    snapshot_forecast_at(snapshot, rate);
}
