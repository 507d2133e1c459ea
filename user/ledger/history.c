#include "ledger/history.h"

#include <assert.h>
#include <math.h>

#include "profile/verdict.h"

/* A line gets a timeline when it first holds this much. */
#define TIMELINE_BYTES_MIN (32 << 10)
/*
 * The most timelines kept for lines that have held nothing since the last history_gc(), and that were never
 * large enough to count as a spike.
 */
#define IDLE_TIMELINES_MAX 128

/* A number of bytes, its extremes since the last tick, and its timeline. */
struct history_gauge {
    int64_t bytes, low, high;
    int64_t unrevised_bytes; /* at history_start_revision() */
    GArray *series;
};

/* The state from which count_spikes() counts the rises and falls of a line. All amounts are in bytes. */
struct spike_counter {
    int64_t deepest_fall; /* the largest drop from the line's peak */
    int64_t counted_fall; /* the value of `deepest_fall` when the count last restarted */
    int64_t extreme;      /* the highest or lowest value since the direction last changed */
    bool is_falling;
};

struct line_history {
    struct line_key key;
    struct history_gauge gauge; /* its series is NULL unless the line has a timeline */
    struct line_stats stats;
    int64_t peak; /* in bytes */
    struct spike_counter spike_counter;
    double log_block_bytes; /* the mean of log(size) over live blocks, weighted like stats.block_bytes */
    bool has_changed;       /* since the last history_gc() */
    bool has_gap;           /* it has gone without a timeline while it was large enough for one */
};

struct history {
    uint64_t started_ns;
    int64_t polled_ms;                   /* the time of the last page poll, since started_ns */
    struct history_gauge gauges[GAUGES]; /* the total of each kind, and the job's own totals */
    GHashTable *line_histories;          /* a set; the key is the first member of struct line_history */
    GPtrArray *with_timeline;            /* the lines that have a series */
    int64_t admission_bytes;             /* what a line must hold to get a timeline */
};

static void line_history_free(gpointer pointer)
{
    struct line_history *line_history = pointer;
    g_clear_pointer(&line_history->gauge.series, g_array_unref);
    g_free(line_history);
}

struct history *history_new(void)
{
    struct history *history = g_new(struct history, 1);
    *history = (struct history){
        .line_histories = g_hash_table_new_full(line_key_hash, line_key_equal, line_history_free, NULL),
        .with_timeline = g_ptr_array_new(),
        .admission_bytes = TIMELINE_BYTES_MIN,
    };
    for (int gauge = 0; gauge < GAUGES; gauge++)
        history->gauges[gauge].series = series_new(0, 0);
    return history;
}

void history_free(struct history *history)
{
    if (!history)
        return;
    for (int gauge = 0; gauge < GAUGES; gauge++)
        g_array_unref(history->gauges[gauge].series);
    g_ptr_array_unref(history->with_timeline);
    g_hash_table_unref(history->line_histories);
    g_free(history);
}

void history_start(struct history *history, uint64_t now_ns)
{
    history->started_ns = now_ns;
}

static int64_t ms_of(const struct history *history, uint64_t time_ns)
{
    return (int64_t)(time_ns - history->started_ns) / 1000000;
}

static int64_t last_tick_ms(const struct history *history)
{
    return series_last(history->gauges[GAUGE_TOTAL].series)->end_ms;
}

struct line_history *history_line(struct history *history, const struct frame *frame, enum kind kind)
{
    struct line_history empty = {.key = {frame, kind}};
    struct line_history *line_history = g_hash_table_lookup(history->line_histories, &empty);
    if (!line_history) {
        line_history = g_memdup2(&empty, sizeof(empty));
        g_hash_table_add(history->line_histories, line_history);
    }
    return line_history;
}

static void gauge_set(struct history_gauge *gauge, int64_t bytes)
{
    gauge->bytes = bytes;
    gauge->low = MIN(gauge->low, bytes);
    gauge->high = MAX(gauge->high, bytes);
}

/*
 * Adds bytes to a gauge, and backdates them to `since_ms` if that is before the last tick. Only bytes that
 * raise the gauge to a new high are backdated. Others make up for pages that the same poll found gone, and
 * backdating them would show both sets of pages as resident at once.
 */
static void gauge_add(struct history_gauge *gauge, int64_t bytes, int64_t since_ms)
{
    bool is_gain = gauge->bytes + bytes > gauge->high;
    gauge_set(gauge, gauge->bytes + bytes);
    if (is_gain && gauge->series && since_ms < series_last(gauge->series)->end_ms) {
        series_backdate(gauge->series, since_ms, bytes);
        gauge->low += bytes;
    }
}

static void gauge_tick(struct history_gauge *gauge, int64_t now_ms)
{
    series_append(gauge->series, (struct point){now_ms, MIN(gauge->low, gauge->bytes), gauge->bytes,
                                                MAX(gauge->high, gauge->bytes)});
    gauge->low = gauge->high = gauge->bytes;
}

static struct line_history *smallest_with_timeline(const struct history *history)
{
    assert(history->with_timeline->len > 0);
    struct line_history *const *line_histories = (struct line_history **)history->with_timeline->pdata;
    guint smallest = 0;
    for (guint i = 1; i < history->with_timeline->len; i++)
        smallest = line_histories[i]->peak < line_histories[smallest]->peak ? i : smallest;
    return line_histories[smallest];
}

static void drop_timeline(struct history *history, struct line_history *line_history)
{
    g_clear_pointer(&line_history->gauge.series, g_array_unref);
    g_ptr_array_remove_fast(history->with_timeline, line_history);
    line_history->has_gap = true;
}

/*
 * Gives a timeline to a line that is about to hold `bytes`. If no timeline is free, the line takes that of
 * the line with the lowest peak, but only if it holds at least twice that peak.
 */
static void start_timeline(struct history *history, struct line_history *line_history, int64_t bytes)
{
    struct history_gauge *gauge = &line_history->gauge;
    assert(!gauge->series && history->with_timeline->len <= LINE_TIMELINES_MAX);
    if (history->with_timeline->len == LINE_TIMELINES_MAX) {
        struct line_history *smallest = smallest_with_timeline(history);
        history->admission_bytes = 2 * smallest->peak;
        line_history->has_gap = true;
        if (bytes < history->admission_bytes)
            return;
        drop_timeline(history, smallest);
    }
    gauge->series = line_history->has_gap ? series_new(last_tick_ms(history), gauge->bytes)
                                          : series_blank(history->gauges[GAUGE_TOTAL].series);
    gauge->low = gauge->high = gauge->unrevised_bytes = gauge->bytes;
    g_ptr_array_add(history->with_timeline, line_history);
}

/*
 * Counts the line's falls. A change of direction counts only if it is more than half of the deepest fall, so
 * small dips within one rise are ignored. The count restarts when the deepest fall has more than doubled.
 */
static void count_spikes(struct line_history *line_history, int64_t bytes)
{
    struct spike_counter *counter = &line_history->spike_counter;
    counter->deepest_fall = MAX(counter->deepest_fall, line_history->peak - bytes);
    if (counter->deepest_fall > 2 * counter->counted_fall) {
        *counter = (struct spike_counter){counter->deepest_fall, counter->deepest_fall, bytes, true};
        line_history->stats.spikes = 1;
    }
    counter->extreme = counter->is_falling ? MIN(counter->extreme, bytes) : MAX(counter->extreme, bytes);
    if (2 * llabs(bytes - counter->extreme) > counter->deepest_fall) {
        counter->extreme = bytes;
        counter->is_falling = !counter->is_falling;
        line_history->stats.spikes += counter->is_falling;
    }
}

void history_change(struct history *history, struct line_history *line_history, int64_t bytes,
                    double variance, uint64_t since_ns, bool is_replaced)
{
    if (!bytes && !variance)
        return;
    int64_t since_ms = since_ns ? MAX(ms_of(history, since_ns), history->polled_ms) : INT64_MAX;
    int64_t live = line_history->gauge.bytes + bytes;
    if (!line_history->gauge.series && live >= history->admission_bytes)
        start_timeline(history, line_history, live);
    if (is_replaced) {
        line_history->gauge.bytes += bytes;
        history->gauges[line_history->key.kind].bytes += bytes;
    } else {
        gauge_add(&line_history->gauge, bytes, since_ms);
        gauge_add(&history->gauges[line_history->key.kind], bytes, since_ms);
        count_spikes(line_history, live);
    }
    line_history->has_changed = true;
    line_history->has_gap |= !line_history->gauge.series && live >= TIMELINE_BYTES_MIN;
    line_history->stats.live_bytes = (double)live;
    /* Reset the variance when the line is empty, or rounding errors would accumulate over a long run. */
    line_history->stats.variance = live ? MAX(line_history->stats.variance + variance, 0) : 0;
    if (live > line_history->peak) {
        line_history->peak = live;
        line_history->stats.peak_variance = line_history->stats.variance;
    }
}

void history_note_breakdown(struct history *history, const struct growth_breakdown *breakdown,
                            uint64_t now_ns)
{
    struct history_gauge *gauges = history->gauges;
    gauge_set(&gauges[GAUGE_TOTAL], breakdown->total_growth);
    gauge_set(&gauges[GAUGE_UNRECLAIMABLE], breakdown->total_growth - breakdown->file_growth);
    gauge_set(&gauges[GAUGE_PRE_ATTACH_FREED], breakdown->pre_attach_freed);
    history->polled_ms = ms_of(history, now_ns);
}

void history_tick(struct history *history, uint64_t now_ns)
{
    int64_t now_ms = ms_of(history, now_ns), last_ms = last_tick_ms(history);
    if (now_ms < last_ms)
        return;
    now_ms = MAX(now_ms, last_ms + 1);
    for (int gauge = 0; gauge < GAUGES; gauge++)
        gauge_tick(&history->gauges[gauge], now_ms);
    for (guint i = 0; i < history->with_timeline->len; i++) {
        struct line_history *line_history = history->with_timeline->pdata[i];
        gauge_tick(&line_history->gauge, now_ms);
    }
}

void line_history_note_lifetime(struct line_history *line_history, uint64_t bytes, double seconds)
{
    line_history->stats.freed_bytes += (double)bytes;
    line_history->stats.freed_byte_seconds += (double)bytes * seconds;
    line_history->stats.freed_byte_seconds_squared += (double)bytes * seconds * seconds;
}

void history_note_block(const struct history *history, struct line_history *line_history,
                        struct live_block block)
{
    if (!line_history->gauge.series)
        return;
    struct line_stats *stats = &line_history->stats;
    int64_t age_ms = series_last(line_history->gauge.series)->end_ms - ms_of(history, block.allocated_ns);
    double share = (double)block.weight / stats->live_bytes;
    stats->overdue_bytes += is_overdue(stats, (double)age_ms / 1000) ? (double)block.weight : 0;
    stats->block_bytes += share * (double)block.size;
    line_history->log_block_bytes += share * log((double)block.size);
    stats->replacing_share += share * block.replacing_share;
}

uint64_t history_line_bytes(const struct history *history, const struct frame *frame, enum kind kind)
{
    const struct line_history *line_history =
        g_hash_table_lookup(history->line_histories, &(struct line_key){frame, kind});
    return line_history ? line_history->gauge.bytes : 0;
}

double line_history_lifetime(const struct line_history *line_history)
{
    return lifetime_seconds(&line_history->stats);
}

void line_history_add_estimate(struct line_history *line_history, int64_t bytes)
{
    line_history->stats.estimated_bytes += (double)bytes;
}

/* Returns the gauges of the kinds and then those of the lines, and NULL after the last. */
static struct history_gauge *gauge_at(struct history *history, guint index)
{
    if (index < HOST_KINDS)
        return &history->gauges[index];
    index -= HOST_KINDS;
    return index < history->with_timeline->len
               ? &((struct line_history *)history->with_timeline->pdata[index])->gauge
               : NULL;
}

void history_start_revision(struct history *history)
{
    struct history_gauge *gauge;
    for (guint i = 0; (gauge = gauge_at(history, i)); i++)
        gauge->unrevised_bytes = gauge->bytes;
}

void history_end_revision(struct history *history, uint64_t since_ns)
{
    struct history_gauge *gauge;
    for (guint i = 0; (gauge = gauge_at(history, i)); i++) {
        if (gauge->bytes == gauge->unrevised_bytes)
            continue;
        series_add_ramp(gauge->series, ms_of(history, since_ns), gauge->bytes - gauge->unrevised_bytes);
        gauge->low = gauge->high = gauge->bytes;
    }
}

static GArray *compact_copy(GArray *series)
{
    GArray *copy = g_array_copy(series);
    series_compact(copy);
    return copy;
}

void history_export(struct history *history, struct snapshot *snapshot)
{
    for (int gauge = 0; gauge < GAUGES; gauge++)
        snapshot_set_gauge(snapshot, gauge, compact_copy(history->gauges[gauge].series));
    int64_t notable = notable_bytes(snapshot);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, history->line_histories);
    for (gpointer key; g_hash_table_iter_next(&iterator, &key, NULL);) {
        struct line_history *line_history = key;
        /* Report a block size only if the sizes are alike: otherwise the geometric mean is far lower. */
        if (exp(line_history->log_block_bytes) < 0.75 * line_history->stats.block_bytes)
            line_history->stats.block_bytes = 0;
        line_history->log_block_bytes = 0;
        if (line_history->gauge.series && line_history->peak >= notable) {
            struct timeline timeline = {line_history->key, compact_copy(line_history->gauge.series),
                                        .stats = line_history->stats};
            g_array_append_val(snapshot->timelines, timeline);
        }
        snapshot->unclassified_lines += !line_history->gauge.series && line_history->peak >= notable;
        line_history->stats.overdue_bytes = line_history->stats.block_bytes =
            line_history->stats.replacing_share = 0;
    }
}

static int higher_first(gconstpointer left, gconstpointer right)
{
    int64_t a = (*(struct line_history *const *)left)->peak, b = (*(struct line_history *const *)right)->peak;
    return (a < b) - (a > b);
}

/* Frees the timelines of small lines that have stopped allocating, to make room for active lines. */
static void drop_idle_timelines(struct history *history)
{
    g_autoptr(GPtrArray) idle = g_ptr_array_new();
    for (guint i = 0; i < history->with_timeline->len; i++) {
        struct line_history *line_history = history->with_timeline->pdata[i];
        if (!line_history->has_changed && !line_history->gauge.bytes && line_history->peak < SPIKE_BYTES_MIN)
            g_ptr_array_add(idle, line_history);
    }
    g_ptr_array_sort(idle, higher_first);
    for (guint i = IDLE_TIMELINES_MAX; i < idle->len; i++) {
        struct line_history *line_history = idle->pdata[i];
        drop_timeline(history, line_history);
        line_history->peak = 0;
        line_history->spike_counter = (struct spike_counter){0};
        history->admission_bytes = TIMELINE_BYTES_MIN;
    }
}

void history_gc(struct history *history, struct marks *marks)
{
    drop_idle_timelines(history);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, history->line_histories);
    for (struct line_history *line_history;
         g_hash_table_iter_next(&iterator, (gpointer *)&line_history, NULL);) {
        line_history->has_changed = false;
        if (line_history->gauge.series || is_marked(marks, line_history))
            mark(marks, line_history->key.frame);
        else
            g_hash_table_iter_remove(&iterator);
    }
}
