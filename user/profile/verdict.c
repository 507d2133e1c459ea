#include "profile/verdict.h"

#include <math.h>

#include "profile/forecast.h"

#define NOTABLE_BYTES_MIN (64 << 10)
#define NOTABLE_BYTES_MAX (1 << 20)
#define REPLACING_SHARE_MIN 0.8
/*
 * A spike is present for at most this share of the time. Noise around a level is high for half of the time.
 */
#define SPIKE_DUTY_MAX 0.35
/* This many samples give a rate with a standard error of 20%. */
#define SAMPLES_WANTED 25
/* A heap is taken to have settled after this long, or once it has gained this many of its largest spike. */
#define SETTLING_SECONDS_MAX 60
#define SETTLING_SPIKES_MAX 20

int64_t notable_bytes(const struct snapshot *snapshot)
{
    return CLAMP(2 * snapshot->run.sample_interval, NOTABLE_BYTES_MIN, NOTABLE_BYTES_MAX);
}

double lifetime_seconds(const struct line_stats *stats)
{
    return stats->freed_byte_seconds ? stats->freed_byte_seconds_squared / stats->freed_byte_seconds : 0;
}

bool is_overdue(const struct line_stats *stats, double age_seconds)
{
    return age_seconds > OVERDUE_LIFETIMES * lifetime_seconds(stats);
}

/*
 * Returns the lifetime of the line's blocks if it frees them oldest first, as a cache or a queue does, and
 * otherwise 0. In a leak, the first blocks are still live.
 */
static double turnover_seconds(const struct line_stats *stats)
{
    double lifetime = lifetime_seconds(stats);
    double turned_bytes = lifetime ? stats->freed_byte_seconds / lifetime : 0;
    return turned_bytes > fmax(3 * stats->overdue_bytes, stats->live_bytes / 32) ? lifetime : 0;
}

static struct evidence evidence_of(const struct snapshot *snapshot, const struct timeline *timeline)
{
    const struct line_stats *stats = &timeline->stats;
    struct evidence evidence = {
        .series = timeline->series,
        .notable_bytes = (double)notable_bytes(snapshot),
        .variance_per_byte = stats->live_bytes > 0 ? stats->variance / stats->live_bytes : 0,
        .turnover_seconds = turnover_seconds(stats),
        .exact_until_ms = snapshot->run.paused_seconds && kind_is_allocated(timeline->key.kind)
                              ? llround(1000 * snapshot->run.exact_seconds)
                              : INT64_MAX,
    };
    running_min_measure(&evidence.minimum, timeline->series);
    return evidence;
}

static double length_seconds(const GArray *series)
{
    return (double)(series_last(series)->end_ms - series_point(series, 0)->end_ms) / 1000;
}

/* The deepest fall of a series: the height that it started from, and its depth, in bytes. */
struct drop {
    double top, bytes;
};

static struct drop deepest_drop(const GArray *series)
{
    struct drop deepest = {0};
    int64_t later_low = series_last(series)->mean;
    for (guint i = series->len; i > 0; i--) {
        const struct point *point = series_point(series, i - 1);
        if ((double)(point->high - later_low) > deepest.bytes)
            deepest = (struct drop){(double)point->high, (double)(point->high - later_low)};
        later_low = MIN(later_low, point->low);
    }
    return deepest;
}

bool replaces_same_size_blocks(const struct line_stats *stats)
{
    return stats->replacing_share >= REPLACING_SHARE_MIN && stats->live_bytes >= 2 * sqrt(stats->variance);
}

static bool has_levelled(const struct evidence *evidence, const struct line_stats *stats)
{
    const struct running_min *minimum = &evidence->minimum;
    double seconds = length_seconds(evidence->series), error = sqrt(stats->variance);
    if (seconds < CLASSIFIED_SECONDS_MIN)
        return false;
    if (replaces_same_size_blocks(stats))
        return true;
    if (evidence->turnover_seconds && stats->overdue_bytes <= stats->live_bytes / 4) {
        double from = minimum->start + evidence->turnover_seconds,
               gain = running_min_rise(minimum, from).bytes;
        if (gain <= fmax(3 * error_of_gain(evidence, from, gain), stats->live_bytes / 10))
            return true;
    }
    struct rise rise = running_min_rise(minimum, minimum->start);
    double slack =
        fmax(fmax(rise.bytes / 20, minimum->deepest_fall_bytes / 2), fmin(2 * error, rise.bytes / 5));
    double quiet =
        minimum->start + seconds - running_min_reached(minimum, minimum->bytes[0] + rise.bytes - slack);
    double needed = fmax(seconds / 3, fmax(rise.lead_seconds, 2 * rise.longest_gap_seconds));
    /* The running minimum ignores the last half second, but the final page poll can add bytes there. */
    double latest_gain = (double)series_last(evidence->series)->mean - running_min_at(minimum, minimum->end);
    return latest_gain <= slack + deepest_drop(evidence->series).bytes && stats->live_bytes >= 3 * error &&
           quiet >= fmin(needed, seconds / 2);
}

/* Returns the mean of the second half of a series. */
static double late_mean(const GArray *series)
{
    int64_t end_ms = series_last(series)->end_ms;
    int64_t middle_ms = (series_point(series, 0)->end_ms + end_ms) / 2;
    return (double)series_over(series, middle_ms, end_ms).mean;
}

/* Makes a finding inconclusive, with the most specific reason and an estimate of how long to profile. */
static struct finding inconclusive(struct finding finding, const struct evidence *evidence, enum doubt doubt)
{
    double seconds = length_seconds(evidence->series);
    double samples = finding.error_bytes ? pow(finding.bytes / finding.error_bytes, 2) : INFINITY;
    if (seconds < CLASSIFIED_SECONDS_MIN)
        doubt = DOUBT_TOO_SHORT;
    else if (doubt == DOUBT_UNEVEN && samples < SAMPLES_WANTED)
        doubt = DOUBT_FEW_SAMPLES;
    double factor = doubt == DOUBT_FEW_SAMPLES ? CLAMP(SAMPLES_WANTED / samples, 3, SAMPLES_WANTED) : 3;
    finding.verdict = VERDICT_INCONCLUSIVE;
    finding.doubt = doubt;
    finding.watch_seconds = fmax(factor * seconds, WATCH_SECONDS_MIN);
    finding.bytes_per_second = seconds ? finding.bytes / seconds : 0;
    finding.error_bytes_per_second = seconds ? finding.error_bytes / seconds : 0;
    return finding;
}

static struct finding classify_unless_growing(const struct timeline *timeline,
                                              const struct evidence *evidence, struct finding finding)
{
    bool is_level = has_levelled(evidence, &timeline->stats);
    double peak_error = sqrt(timeline->stats.peak_variance);
    double gain = running_min_rise(&evidence->minimum, evidence->minimum.start).bytes;
    /* Once tracking pauses, a line's short-lived blocks show only during the bursts, and are no spikes. */
    g_autoptr(GArray) exact = series_until(timeline->series, evidence->exact_until_ms);
    double mean = late_mean(exact);
    struct drop drop = deepest_drop(exact);
    /* Both ends of the drop are estimates, and the variance of each is in proportion to its size. */
    double drop_error = peak_error * sqrt(1 + fmax(1 - drop.bytes / fmax(drop.top, 1), 0));
    /*
     * KIND_KEPT is never a spike. It only follows the lines that freed the memory, which have their own
     * spikes.
     */
    if (timeline->key.kind != KIND_KEPT && drop.bytes >= fmax(SPIKE_BYTES_MIN, 5 * drop_error) &&
        (is_level || drop.bytes > gain)) {
        bool is_brief = mean - (drop.top - drop.bytes) <= SPIKE_DUTY_MAX * drop.bytes;
        /*
         * A line that swings and is high most of the time has levelled off. Its size is its highest, because
         * the moment of the snapshot says little about it.
         */
        if (is_brief || drop.bytes > drop.top / 2)
            return (struct finding){is_brief ? VERDICT_SPIKE : VERDICT_LEVELLED,
                                    is_brief ? drop.bytes : drop.top, .error_bytes = peak_error};
    }
    /* Skip small lines, and lines that only allocate and free, whose few live samples are noise. */
    if (finding.bytes < (is_level ? 2 : 1) * evidence->notable_bytes ||
        (gain < evidence->notable_bytes && finding.bytes < 3 * finding.error_bytes))
        return (struct finding){.verdict = VERDICT_NONE};
    finding.verdict = VERDICT_LEVELLED;
    return is_level ? finding : inconclusive(finding, evidence, DOUBT_UNEVEN);
}

static struct finding classify(const struct timeline *timeline, const struct evidence *evidence,
                               const struct older_memory *older)
{
    const struct line_stats *stats = &timeline->stats;
    struct finding finding = {.bytes = stats->live_bytes,
                              .error_bytes = sqrt(stats->variance),
                              .lifetime_seconds = evidence->turnover_seconds};
    /* Whatever of it grows for good is moved to other kinds. */
    if (timeline->key.kind == KIND_STEADY_HEAP) {
        finding = classify_unless_growing(timeline, evidence, finding);
        return finding.verdict == VERDICT_SPIKE ? finding : (struct finding){.verdict = VERDICT_NONE};
    }
    if (timeline->key.kind == KIND_MAPPED_FILE) {
        finding.verdict = finding.bytes >= evidence->notable_bytes ? VERDICT_RECLAIMABLE : VERDICT_NONE;
        return finding;
    }
    struct growth growth = find_growth(evidence, older);
    if (!growth.bytes_per_second || (growth.may_be_replacement && replaces_same_size_blocks(stats)))
        return classify_unless_growing(timeline, evidence, finding);
    if (growth.may_be_replacement)
        return inconclusive(finding, evidence, DOUBT_REPLACES_OLDER);
    return (struct finding){VERDICT_GROWING, finding.bytes, finding.error_bytes, growth.bytes_per_second,
                            .error_bytes_per_second = growth.error_bytes_per_second};
}

/*
 * Returns whether a kind's growth can be offset by freed memory from before the attach. Copy-on-write pages
 * and free space replace nothing, and the untracked heap is already a net figure.
 */
static bool can_replace_older(enum kind kind)
{
    return kind != KIND_COPY_ON_WRITE && kind != KIND_KEPT && kind != KIND_UNTRACKED_HEAP;
}

static void classify_line(const struct snapshot *snapshot, struct timeline *timeline,
                          const struct older_memory *older)
{
    struct evidence evidence = evidence_of(snapshot, timeline);
    timeline->finding = classify(timeline, &evidence, can_replace_older(timeline->key.kind) ? older : NULL);
}

/*
 * Classifies in two passes. The first finds the caches. The freed older memory that they explain casts no
 * doubt on other lines, so the second pass classifies the doubtful lines again without it.
 */
static void classify_lines(struct snapshot *snapshot)
{
    g_autoptr(GArray) none = series_new(0, 0),
                      caches = series_blank(snapshot->gauges[GAUGE_PRE_ATTACH_FREED]);
    struct older_memory older = {snapshot->gauges[GAUGE_PRE_ATTACH_FREED], none,
                                 (double)snapshot->run.sample_interval};
    for (guint i = 0; i < snapshot->timelines->len; i++) {
        struct timeline *timeline = snapshot_timeline(snapshot, i);
        classify_line(snapshot, timeline, &older);
        if (timeline->finding.verdict == VERDICT_LEVELLED && can_replace_older(timeline->key.kind))
            series_add(caches, timeline->series, 0);
    }
    older.levelled = caches;
    for (guint i = 0; i < snapshot->timelines->len; i++) {
        struct timeline *timeline = snapshot_timeline(snapshot, i);
        if (timeline->finding.verdict == VERDICT_INCONCLUSIVE &&
            timeline->finding.doubt == DOUBT_REPLACES_OLDER)
            classify_line(snapshot, timeline, &older);
    }
}

bool may_be_settling_heap(const struct snapshot *snapshot, const struct timeline *timeline)
{
    if (timeline->key.kind != KIND_KEPT || snapshot->watched_seconds >= SETTLING_SECONDS_MAX)
        return false;
    double spike_bytes = 0;
    for (guint i = 0; i < snapshot->timelines->len; i++) {
        const struct finding *finding = &snapshot_timeline(snapshot, i)->finding;
        spike_bytes = finding->verdict == VERDICT_SPIKE ? fmax(spike_bytes, finding->bytes) : spike_bytes;
    }
    return timeline->finding.bytes < SETTLING_SPIKES_MAX * spike_bytes;
}

static void doubt_settling_heap(struct snapshot *snapshot)
{
    for (guint i = 0; i < snapshot->timelines->len; i++) {
        struct timeline *timeline = snapshot_timeline(snapshot, i);
        if (timeline->finding.verdict != VERDICT_GROWING || !may_be_settling_heap(snapshot, timeline))
            continue;
        struct evidence evidence = evidence_of(snapshot, timeline);
        timeline->finding = inconclusive(timeline->finding, &evidence, DOUBT_UNEVEN);
    }
}

static int most_severe_first(gconstpointer left, gconstpointer right)
{
    const struct finding *a = &((const struct timeline *)left)->finding;
    const struct finding *b = &((const struct timeline *)right)->finding;
    if (a->verdict != b->verdict)
        return a->verdict < b->verdict ? -1 : 1;
    if (a->bytes_per_second != b->bytes_per_second)
        return a->bytes_per_second > b->bytes_per_second ? -1 : 1;
    return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

void snapshot_rank_timelines(struct snapshot *snapshot)
{
    g_array_sort(snapshot->timelines, most_severe_first);
    for (guint i = TIMELINES_MAX; i < snapshot->timelines->len; i++)
        snapshot->unclassified_lines += snapshot_timeline(snapshot, i)->finding.verdict != VERDICT_NONE;
    g_array_set_size(snapshot->timelines, MIN(snapshot->timelines->len, TIMELINES_MAX));
}

void snapshot_classify(struct snapshot *snapshot)
{
    classify_lines(snapshot);
    doubt_settling_heap(snapshot);
    snapshot_rank_timelines(snapshot);
    snapshot_forecast(snapshot);
}
