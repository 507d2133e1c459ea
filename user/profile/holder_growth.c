#include "profile/holder_growth.h"

#include <math.h>
#include <string.h>

#include "profile/process_sizes.h"

/* At most this many holders get a timeline, and only once they have reached this size. */
#define FOLLOWED_MAX 4096
#define FOLLOWED_BYTES_MIN (16 << 10)
/*
 * A gain is notable from one part in this many of the holder's size, within these bounds. A scan takes time,
 * in which a cache replaces a few entries, so smaller gains are noise.
 */
#define NOTABLE_PARTS 50
#define NOTABLE_BYTES_MIN (64 << 10)
#define NOTABLE_BYTES_MAX (1 << 20)
/*
 * Growth that began late is looked for in the last half of the run, then the last quarter and the last
 * eighth.
 */
#define LATEST_PARTS 8

/* Returns the index of the point after `first` and before `last` that is nearest to the time `ms`. */
static guint point_between(const GArray *series, guint first, guint last, int64_t ms)
{
    guint best = first + 1;
    for (guint i = best; i < last; i++) {
        if (llabs(series_point(series, i)->end_ms - ms) < llabs(series_point(series, best)->end_ms - ms))
            best = i;
    }
    return best;
}

/* Returns the point midway in time between `from` and the end, or the last point if there is none between. */
static const struct point *middle_since(const GArray *series, guint from)
{
    int64_t ms = (series_point(series, from)->end_ms + series_last(series)->end_ms) / 2;
    return series_point(series, point_between(series, from, series->len - 1, ms));
}

static int64_t highest_until(const GArray *series, const struct point *end)
{
    int64_t highest = 0;
    for (const struct point *point = series_point(series, 0); point <= end; point++)
        highest = MAX(highest, point->high);
    return highest;
}

static double rate_between(const struct point *first, const struct point *last)
{
    return 1000.0 * (double)(last->mean - first->mean) / (double)(last->end_ms - first->end_ms);
}

/*
 * Returns the growth in bytes a second since the point `from`, if the series gained in both halves of that
 * time and ended at a new height. Otherwise returns 0.
 */
static double rate_since(const GArray *series, guint from, int64_t notable_bytes)
{
    const struct point *first = series_point(series, from), *last = series_last(series);
    const struct point *middle = middle_since(series, from);
    int64_t gain = last->mean - first->mean, least = MAX(notable_bytes / 2, gain / 20);
    if (gain < notable_bytes)
        return 0;
    if (middle == last)
        return rate_between(first, last);
    if (middle->mean - first->mean < least || last->mean - highest_until(series, middle) < least)
        return 0;
    bool began_late = rate_between(middle, last) > 2 * rate_between(first, middle);
    return rate_between(began_late ? middle : first, last);
}

static double growth_rate(const GArray *series, int64_t notable_bytes)
{
    const struct point *last = series_last(series);
    int64_t length_ms = last->end_ms - series_point(series, 0)->end_ms;
    /*
     * A holder that has been notably larger before is not growing. It may be a list that is cleared now and
     * then.
     */
    if (highest_until(series, last - 1) > last->mean + MAX(notable_bytes, last->mean / NOTABLE_PARTS))
        return 0;
    double rate = rate_since(series, 0, notable_bytes);
    for (int parts = 2; !rate && parts <= LATEST_PARTS && series->len > 3; parts *= 2)
        rate = rate_since(series, point_between(series, 0, series->len - 2, last->end_ms - length_ms / parts),
                          notable_bytes);
    return rate;
}

static void classify(struct holder *holder)
{
    const GArray *series = holder->series;
    holder->verdict = VERDICT_NONE;
    holder->gained_bytes = 0;
    holder->bytes_per_second = 0;
    if (!series || series->len < 2)
        return;
    const struct point *first = series_point(series, 0), *last = series_last(series);
    /* Objects that move during a scan look unreachable, so unreachable holders need a larger gain. */
    int64_t least_bytes = holder->hold == HOLD_REFERENCE ? NOTABLE_BYTES_MIN : NOTABLE_BYTES_MAX;
    int64_t notable_bytes = CLAMP(holder->bytes / NOTABLE_PARTS, least_bytes, NOTABLE_BYTES_MAX);
    const struct point *middle = middle_since(series, 0);
    holder->gained_bytes = last->mean - first->mean;
    /* With only two scans nothing confirms the gain, so it must be large. */
    holder->bytes_per_second = growth_rate(series, series->len == 2 ? NOTABLE_BYTES_MAX : notable_bytes);
    if (holder->bytes_per_second)
        holder->verdict = VERDICT_GROWING;
    else if (last->mean - MAX(first->mean, middle == last ? 0 : middle->mean) >= notable_bytes)
        holder->verdict = VERDICT_INCONCLUSIVE;
    else
        holder->verdict = VERDICT_LEVELLED;
}

/*
 * Returns the text by which a reference path is matched between scans, which the caller frees. It leaves out
 * ALSO_HELD_FRAME, because other holders can come and go while the bytes stay.
 */
static char *comparison_key(const struct reference_path *path)
{
    const char *marker = strstr(path->text, ";" ALSO_HELD_FRAME);
    return g_strdup_printf("%s;%.*s", path->process, (int)(marker ? marker - path->text : G_MAXINT),
                           path->text);
}

/* Returns a new table of bytes by comparison_key(). */
static GHashTable *bytes_by_path(const struct holders *holders)
{
    GHashTable *table = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < holders->paths->len; i++) {
        const struct reference_path *path = holders->paths->pdata[i];
        char *text = comparison_key(path);
        gsize sum = GPOINTER_TO_SIZE(g_hash_table_lookup(table, text)) + path->bytes;
        g_hash_table_insert(table, text, GSIZE_TO_POINTER(sum));
    }
    return table;
}

static void set_gains(struct holders *now, GHashTable *baselines)
{
    g_autoptr(GHashTable) used_bytes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < now->paths->len; i++) {
        struct reference_path *path = now->paths->pdata[i];
        char *text = comparison_key(path);
        gsize used = GPOINTER_TO_SIZE(g_hash_table_lookup(used_bytes, text));
        gsize older = MIN(GPOINTER_TO_SIZE(g_hash_table_lookup(baselines, text)) - used, path->bytes);
        path->gained_bytes = path->bytes - older;
        g_hash_table_insert(used_bytes, text, GSIZE_TO_POINTER(used + older));
    }
}

/*
 * Returns a new series for a holder up to the previous scan. A holder without a timeline is assumed to have
 * always had the size that it had in that scan.
 */
static GArray *series_so_far(const struct holders *previous, const struct holder *before)
{
    if (before && before->series)
        return g_array_copy(before->series);
    GArray *series = series_blank(previous->times);
    g_autoptr(GArray) level = series_new(0, before ? before->bytes : 0);
    series_add(series, level, 0);
    return series;
}

static GArray *extended(GArray *series, int64_t now_ms, int64_t bytes)
{
    if (!series)
        return series_new(now_ms, bytes);
    series_append(series, (struct point){MAX(now_ms, series_last(series)->end_ms + 1), bytes, bytes, bytes});
    return series;
}

static void classify_all(struct holders *holders)
{
    holders->stats.compared_seconds =
        (double)(series_last(holders->times)->end_ms - series_point(holders->times, 0)->end_ms) / 1000;
    for (guint i = 0; i < holders->all->len; i++)
        classify(holders->all->pdata[i]);
    holders_rank(holders);
}

static void move_baseline(GHashTable *baselines, const char *process, const struct path_move *move)
{
    char *from = comparison_key(&(struct reference_path){process, .text = move->from_frames});
    char *to = comparison_key(&(struct reference_path){process, .text = move->to_frames});
    gsize old_bytes = GPOINTER_TO_SIZE(g_hash_table_lookup(baselines, from));
    gsize bytes = (gsize)((double)old_bytes * move->share);
    g_hash_table_insert(baselines, to,
                        GSIZE_TO_POINTER(GPOINTER_TO_SIZE(g_hash_table_lookup(baselines, to)) + bytes));
    if (bytes < old_bytes) {
        g_hash_table_insert(baselines, from, GSIZE_TO_POINTER(old_bytes - bytes));
    } else {
        g_hash_table_remove(baselines, from);
        g_free(from);
    }
}

static void add_share(struct holder *holder, const GArray *past, double share)
{
    for (guint i = 0; holder && holder->series && i < MIN(past->len, holder->series->len); i++) {
        struct point *point = series_point(holder->series, i);
        int64_t bytes = MAX(point->mean + llround(share * (double)series_point(past, i)->mean), 0);
        *point = (struct point){point->end_ms, bytes, bytes, MAX(point->high + bytes - point->mean, bytes)};
    }
}

/* Moves the history of bytes that have changed their holder, before the new scan is added to the timelines.
 */
static void move_history(struct holders *now, const struct holders *previous, const struct path_move *move)
{
    const struct holder *before = holders_find(previous, &move->from_holder);
    struct holder *from = (struct holder *)holders_find(now, &move->from_holder),
                  *to = (struct holder *)holders_find(now, &move->to_holder);
    if (!before || !before->bytes || !to || !to->series || from == to)
        return;
    /* A move's size includes overhead and inherited pages, which a holder's does not. */
    int64_t bytes = MIN(move->bytes, to->bytes - series_last(to->series)->mean);
    g_autoptr(GArray) past = series_so_far(previous, before);
    double share = CLAMP((double)bytes / (double)before->bytes, 0, 1);
    add_share(to, past, share);
    add_share(from, past, -share);
}

void holders_track_growth(struct holders *now, const struct holders *previous, const GPtrArray *all_sizes,
                          int64_t now_ms)
{
    holders_rank(now);
    now->stats.scans = previous ? previous->stats.scans + 1 : 1;
    now->times = extended(previous ? g_array_copy(previous->times) : NULL, now_ms, 0);
    now->baselines = previous ? g_hash_table_ref(previous->baselines) : bytes_by_path(now);
    g_autoptr(GPtrArray) followed = g_ptr_array_new();
    /* A holder that has been emptied keeps its timeline, or it would look new when it is filled again. */
    for (guint i = 0; i < now->all->len && followed->len < FOLLOWED_MAX; i++) {
        struct holder *holder = now->all->pdata[i];
        const struct holder *before = previous ? holders_find(previous, holder) : NULL;
        if (holder->bytes < FOLLOWED_BYTES_MIN && !(before && before->series))
            continue;
        holder->series = previous ? series_so_far(previous, before) : NULL;
        g_ptr_array_add(followed, holder);
    }
    for (guint i = 0; previous && all_sizes && i < all_sizes->len; i++) {
        const struct process_sizes *sizes = all_sizes->pdata[i];
        for (guint j = 0; j < sizes->moves->len; j++) {
            move_history(now, previous, &g_array_index(sizes->moves, struct path_move, j));
            move_baseline(now->baselines, sizes->label, &g_array_index(sizes->moves, struct path_move, j));
        }
    }
    for (guint i = 0; i < followed->len; i++) {
        struct holder *holder = followed->pdata[i];
        holder->series = extended(holder->series, now_ms, holder->bytes);
    }
    set_gains(now, now->baselines);
    classify_all(now);
}

static void cut_before(GArray **series, int64_t from_ms)
{
    g_autoptr(GArray) whole = *series;
    *series = series_since(whole, from_ms);
}

void holders_rebase(struct holders *now, const struct holders *base)
{
    int64_t from_ms = series_last(base->times)->end_ms;
    schema_subtract(scan_schema, &now->stats, &base->stats);
    now->stats.scans = MAX(now->stats.scans - base->stats.scans, 0) + 1;
    cut_before(&now->times, from_ms);
    for (guint i = 0; i < now->all->len; i++) {
        struct holder *holder = now->all->pdata[i];
        if (holder->series)
            cut_before(&holder->series, from_ms);
    }
    g_autoptr(GHashTable) baselines = bytes_by_path(base);
    set_gains(now, baselines);
    classify_all(now);
}

void holders_merge(struct holders *whole, const struct holders *part, GHashTable *labels)
{
    holders_add_stats(whole, &part->stats);
    whole->times = whole->times ? whole->times : g_array_copy(part->times);
    int64_t shift_ms = series_last(whole->times)->end_ms - series_last(part->times)->end_ms;
    for (guint i = 0; i < part->paths->len; i++) {
        struct reference_path path = *(const struct reference_path *)part->paths->pdata[i];
        path.process = g_hash_table_lookup(labels, path.process);
        holders_add_path(whole, path);
    }
    for (guint i = 0; i < part->all->len; i++) {
        const struct holder *more = part->all->pdata[i];
        struct holder *sum = holders_add(whole, more);
        sum->verdict = MIN(sum->verdict, more->verdict);
        if (!more->series)
            continue;
        sum->series = sum->series ? sum->series : series_blank(whole->times);
        series_add(sum->series, more->series, shift_ms);
    }
    holders_rank(whole);
}
