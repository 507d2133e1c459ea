#include "ledger/history.h"

#include <math.h>

#include "profile/verdict.h"

#define FOLLOWED_BYTES_MIN (32 << 10)
/* Of lines that have held nothing since the last tidying, and were never large enough for a spike. */
#define IDLE_FOLLOWED_MAX 128

/* A figure, and its extremes since the last tick. */
struct gauge {
    int64_t bytes, low, high;
    GArray *series;
};

struct swings {
    int64_t deepest_fall,
        counted_fall; /* from the peak; the second is the first as it was when the count began */
    int64_t turn;     /* the extreme since it last changed direction */
    bool is_falling;
};

struct track {
    struct line_key key;
    struct gauge gauge; /* it has no series unless the line is followed */
    struct line_facts facts;
    int64_t peak;
    struct swings swings;
    double log_block_bytes; /* summed as facts.block_bytes is */
    bool is_paused;
    bool has_changed; /* since the last tidying */
    bool has_gap;     /* it held much at some time when it was not followed */
};

struct history {
    uint64_t started_ns;
    int64_t surveyed_ms;
    struct gauge gauges[GAUGES];
    GHashTable *tracks; /* a set: the key is a track's first member */
    GPtrArray *followed;
    int64_t admission_bytes;
};

static void track_free(gpointer pointer)
{
    struct track *track = pointer;
    g_clear_pointer(&track->gauge.series, g_array_unref);
    g_free(track);
}

struct history *history_new(void)
{
    struct history *history = g_new(struct history, 1);
    *history = (struct history){
        .tracks = g_hash_table_new_full(line_key_hash, line_key_equal, track_free, NULL),
        .followed = g_ptr_array_new(),
        .admission_bytes = FOLLOWED_BYTES_MIN,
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
    g_ptr_array_unref(history->followed);
    g_hash_table_unref(history->tracks);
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
    return series_last(history->gauges[GAUGE_KERNEL].series)->end_ms;
}

struct track *history_track(struct history *history, const struct frame *frame, enum kind kind)
{
    struct track empty = {.key = {frame, kind}};
    struct track *track = g_hash_table_lookup(history->tracks, &empty);
    if (!track) {
        track = g_memdup2(&empty, sizeof(empty));
        g_hash_table_add(history->tracks, track);
    }
    return track;
}

static void gauge_set(struct gauge *gauge, int64_t bytes)
{
    *gauge = (struct gauge){bytes, MIN(gauge->low, bytes), MAX(gauge->high, bytes), gauge->series};
}

/* Pages that only make up for others, which the same survey found gone, were not there beside them. */
static void gauge_add(struct gauge *gauge, int64_t bytes, int64_t since_ms)
{
    bool is_gain = gauge->bytes + bytes > gauge->high;
    gauge_set(gauge, gauge->bytes + bytes);
    if (is_gain && gauge->series && since_ms < series_last(gauge->series)->end_ms) {
        series_backdate(gauge->series, since_ms, bytes);
        gauge->low += bytes;
    }
}

static void gauge_tick(struct gauge *gauge, int64_t now_ms)
{
    series_append(gauge->series,
                  (struct point){now_ms, MIN(gauge->low, gauge->bytes), gauge->bytes, gauge->high});
    gauge->low = gauge->high = gauge->bytes;
}

static struct track *smallest_followed(const struct history *history)
{
    struct track *const *tracks = (struct track **)history->followed->pdata;
    guint smallest = 0;
    for (guint i = 1; i < history->followed->len; i++)
        smallest = tracks[i]->peak < tracks[smallest]->peak ? i : smallest;
    return tracks[smallest];
}

static void unfollow(struct history *history, struct track *track)
{
    g_clear_pointer(&track->gauge.series, g_array_unref);
    g_ptr_array_remove_fast(history->followed, track);
    track->has_gap = true;
}

static void follow(struct history *history, struct track *track, int64_t bytes)
{
    struct gauge *gauge = &track->gauge;
    if (history->followed->len == LINES_FOLLOWED_MAX) {
        struct track *smallest = smallest_followed(history);
        history->admission_bytes = 2 * smallest->peak;
        track->has_gap = true;
        if (bytes < history->admission_bytes)
            return;
        unfollow(history, smallest);
    }
    gauge->series = track->has_gap ? series_new(last_tick_ms(history), gauge->bytes)
                                   : series_blank(history->gauges[GAUGE_KERNEL].series);
    gauge->low = gauge->high = gauge->bytes;
    g_ptr_array_add(history->followed, track);
}

/* A swing counts if it is over half of the deepest fall, so the dips within one rise do not. */
static void count_spikes(struct track *track, int64_t bytes)
{
    struct swings *swings = &track->swings;
    swings->deepest_fall = MAX(swings->deepest_fall, track->peak - bytes);
    if (swings->deepest_fall > 2 * swings->counted_fall) {
        *swings = (struct swings){swings->deepest_fall, swings->deepest_fall, bytes, true};
        track->facts.spikes = 1;
    }
    swings->turn = swings->is_falling ? MIN(swings->turn, bytes) : MAX(swings->turn, bytes);
    if (2 * llabs(bytes - swings->turn) > swings->deepest_fall) {
        swings->turn = bytes;
        swings->is_falling = !swings->is_falling;
        track->facts.spikes += swings->is_falling;
    }
}

void history_change(struct history *history, struct track *track, int64_t bytes, double variance,
                    uint64_t since_ns, bool is_replaced)
{
    if (!bytes)
        return;
    int64_t since_ms = since_ns ? MAX(ms_of(history, since_ns), history->surveyed_ms) : INT64_MAX;
    int64_t live = track->gauge.bytes + bytes;
    if (!track->gauge.series && live >= history->admission_bytes)
        follow(history, track, live);
    if (is_replaced) {
        track->gauge.bytes += bytes;
        history->gauges[track->key.kind].bytes += bytes;
    } else {
        gauge_add(&track->gauge, bytes, since_ms);
        gauge_add(&history->gauges[track->key.kind], bytes, since_ms);
        count_spikes(track, live);
    }
    track->is_paused = false;
    track->has_changed = true;
    track->has_gap |= !track->gauge.series && live >= FOLLOWED_BYTES_MIN;
    track->facts.live_bytes = (double)live;
    /* Rounding errors would pile up for weeks. */
    track->facts.variance = live ? MAX(track->facts.variance + variance, 0) : 0;
    if (live > track->peak) {
        track->peak = live;
        track->facts.peak_variance = track->facts.variance;
    }
}

void history_note_balance(struct history *history, const struct balance *balance, uint64_t now_ns)
{
    struct gauge *gauges = history->gauges;
    gauge_set(&gauges[GAUGE_KERNEL], balance->kernel_growth);
    gauge_set(&gauges[GAUGE_UNRECLAIMABLE], balance->kernel_growth - balance->file_growth);
    gauge_set(&gauges[GAUGE_OLDER_FREED], balance->older_freed);
    history->surveyed_ms = ms_of(history, now_ns);
}

void history_tick(struct history *history, uint64_t now_ns)
{
    int64_t now_ms = ms_of(history, now_ns), last_ms = last_tick_ms(history);
    if (now_ms < last_ms)
        return;
    now_ms = MAX(now_ms, last_ms + 1);
    for (int gauge = 0; gauge < GAUGES; gauge++)
        gauge_tick(&history->gauges[gauge], now_ms);
    for (guint i = 0; i < history->followed->len; i++) {
        struct track *track = history->followed->pdata[i];
        if (!track->is_paused)
            gauge_tick(&track->gauge, now_ms);
    }
}

void track_note_life(struct track *track, uint64_t bytes, double seconds)
{
    track->facts.freed_bytes += (double)bytes;
    track->facts.freed_byte_seconds += (double)bytes * seconds;
    track->facts.freed_byte_seconds_squared += (double)bytes * seconds * seconds;
}

void history_note_block(const struct history *history, struct track *track, struct live_block block)
{
    if (!track->gauge.series)
        return;
    struct line_facts *facts = &track->facts;
    int64_t age_ms = series_last(track->gauge.series)->end_ms - ms_of(history, block.born_ns);
    double share = (double)block.weight / facts->live_bytes;
    facts->overdue_bytes += is_overdue(facts, (double)age_ms / 1000) ? (double)block.weight : 0;
    facts->block_bytes += share * (double)block.size;
    track->log_block_bytes += share * log((double)block.size);
    facts->replacing_share += share * block.replacing_share;
}

void track_pause(struct track *track)
{
    track->is_paused = true;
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
    g_hash_table_iter_init(&iterator, history->tracks);
    for (gpointer key; g_hash_table_iter_next(&iterator, &key, NULL);) {
        struct track *track = key;
        /* The geometric mean falls far below the other when sizes differ. */
        if (exp(track->log_block_bytes) < 0.75 * track->facts.block_bytes)
            track->facts.block_bytes = 0;
        track->log_block_bytes = 0;
        if (track->gauge.series && track->peak >= notable) {
            struct timeline timeline = {track->key, compact_copy(track->gauge.series), .facts = track->facts};
            g_array_append_val(snapshot->timelines, timeline);
        }
        snapshot->unjudged_lines += !track->gauge.series && track->peak >= notable;
        track->facts.overdue_bytes = track->facts.block_bytes = track->facts.replacing_share = 0;
    }
}

static int higher_first(gconstpointer left, gconstpointer right)
{
    int64_t a = (*(struct track *const *)left)->peak, b = (*(struct track *const *)right)->peak;
    return (a < b) - (a > b);
}

/* Code that has come and gone would otherwise keep out the lines that matter. */
static void unfollow_idle(struct history *history)
{
    g_autoptr(GPtrArray) idle = g_ptr_array_new();
    for (guint i = 0; i < history->followed->len; i++) {
        struct track *track = history->followed->pdata[i];
        if (!track->has_changed && !track->gauge.bytes && track->peak < SPIKE_BYTES_MIN)
            g_ptr_array_add(idle, track);
    }
    g_ptr_array_sort(idle, higher_first);
    for (guint i = IDLE_FOLLOWED_MAX; i < idle->len; i++) {
        struct track *track = idle->pdata[i];
        unfollow(history, track);
        track->peak = 0;
        track->swings = (struct swings){0};
        history->admission_bytes = FOLLOWED_BYTES_MIN;
    }
}

void history_tidy(struct history *history, struct marks *marks)
{
    unfollow_idle(history);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, history->tracks);
    for (struct track *track; g_hash_table_iter_next(&iterator, (gpointer *)&track, NULL);) {
        track->has_changed = false;
        if (track->gauge.series || is_marked(marks, track))
            mark(marks, track->key.frame);
        else
            g_hash_table_iter_remove(&iterator);
    }
}
