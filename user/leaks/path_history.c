#include "leaks/path_history.h"

#include <math.h>
#include <string.h>

#include "profile/trend.h"

/* A path that has vanished is remembered if it was ever this large. It may be a list that is filled again. */
#define REMEMBERED_BYTES_MIN (32 << 10)
/* A new path under this size was probably there before, and only too small to be listed. */
#define NEW_PATH_BYTES_MIN (2 * LISTED_PATH_BYTES_MIN)

static void record_free(gpointer pointer)
{
    struct path_record *record = pointer;
    g_clear_pointer(&record->lengths, g_array_unref);
    g_free(record->expression);
    g_free(record->values);
    g_free(record);
}

struct path_history *path_history_new(void)
{
    struct path_history *history = g_new0(struct path_history, 1);
    history->records = g_hash_table_new_full(NULL, NULL, NULL, record_free);
    return history;
}

void path_history_free(struct path_history *history)
{
    if (!history)
        return;
    g_hash_table_unref(history->records);
    process_sizes_free(history->sizes);
    g_free(history);
}

static void store_each_scan(struct path_record *record)
{
    if (record->values)
        return;
    record->values = g_malloc_n(HISTORY_SCANS_MAX, sizeof(*record->values));
    for (guint scan = 0; scan < HISTORY_SCANS_MAX; scan++)
        memcpy(record->values[scan], record->latest, sizeof(record->latest));
}

/* Drops the scan that is closest to its neighbours, relative to its age. The first always stays. */
static void drop_one_scan(struct path_history *history, int64_t now_ms)
{
    const int64_t *times = history->times_ms;
    guint dropped = 1;
    double least = INFINITY;
    for (guint scan = 1; scan + 1 < history->scans; scan++) {
        double gap = (double)(times[scan + 1] - times[scan - 1]) / sqrt((double)(now_ms - times[scan] + 1));
        dropped = gap < least ? scan : dropped;
        least = fmin(least, gap);
    }
    guint later = --history->scans - dropped;
    memmove(&history->times_ms[dropped], &times[dropped + 1], later * sizeof(*times));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, history->records);
    for (struct path_record *record; g_hash_table_iter_next(&iterator, NULL, (gpointer *)&record);) {
        if (record->values)
            memmove(record->values[dropped], record->values[dropped + 1], later * sizeof(*record->values));
    }
}

static struct path_record *find_or_add_record(struct path_history *history, uint64_t id)
{
    struct path_record *record = path_history_record(history, id);
    if (!record)
        g_hash_table_insert(history->records, GSIZE_TO_POINTER(id), record = g_new0(struct path_record, 1));
    return record;
}

static void move_past(struct path_history *history, const struct path_move *move)
{
    struct path_record *from = find_or_add_record(history, move->from),
                       *to = find_or_add_record(history, move->to);
    store_each_scan(from);
    store_each_scan(to);
    for (guint scan = 0; scan < history->scans; scan++) {
        for (enum measure measure = 0; measure < MEASURE_DELAY; measure++) {
            double moved = move->share * from->values[scan][measure];
            from->values[scan][measure] -= moved;
            to->values[scan][measure] += moved;
        }
    }
    to->received_bytes += (double)move->bytes;
    to->emptied_from = MAX(to->emptied_from, from->emptied_from);
}

static void set_latest(struct path_record *record, guint scan, const double *values)
{
    for (enum measure measure = 0; measure < MEASURE_DELAY; measure++) {
        if (values[measure] != record->latest[measure])
            store_each_scan(record);
    }
    memcpy(record->latest, values, sizeof(record->latest));
    if (record->values)
        memcpy(record->values[scan], values, sizeof(record->latest));
}

/* Returns whether the scans before the one that is being added can show a trend without any readings. */
static bool has_enough_scans(const struct path_history *history)
{
    return history->scans &&
           trend_can_show(history->scans, history->times_ms[history->scans - 1] - history->times_ms[0]);
}

static void add_path(struct path_history *history, const struct path_size *size, gint64 start_us)
{
    const double values[MEASURES] = {(double)size->bytes, (double)size->count, (double)size->longest_length,
                                     (double)size->length, (double)MAX(size->time_us - start_us, 0) / 1000};
    bool is_new = !path_history_record(history, size->id);
    struct path_record *record = find_or_add_record(history, size->id);
    if (is_new && (!history->scans || size->tree_bytes < NEW_PATH_BYTES_MIN))
        memcpy(record->latest, values, sizeof(values));
    const struct path_size *before = process_sizes_find(history->sizes, size->id);
    record->comparisons += before != NULL;
    record->replacements += before && before->first != size->first;
    struct container container = size->is_resolved && size->containers->len
                                     ? g_array_index(size->containers, struct container, 0)
                                     : (struct container){0};
    if (has_enough_scans(history) ||
        (size->is_resolved && record->length_word.address != container.length_word.address))
        g_clear_pointer(&record->lengths, g_array_unref);
    /* A variable that was rebound while its path was followed has lost its subscripts, so the old name stays.
     */
    bool was_missed = size->count == 1 && !size->variable.address && record->variable.address;
    if (size->is_resolved) {
        if (!was_missed) {
            g_free(record->expression);
            record->expression = g_strdup(size->expression);
        }
        record->variable = size->variable.address ? size->variable : record->variable;
        record->graph = size->graph;
        record->highest_length *= record->length_word.address == container.length_word.address;
        record->length_word = container.length_word;
        record->resolved_length = container.length;
    }
    if (size->count <= 1)
        record->resolved_length = size->length;
    set_latest(record, history->scans, values);
}

/* Sets the size of a path that the new scan does not have to 0. Returns whether to forget the path. */
static gboolean note_if_vanished(gpointer id, gpointer value, gpointer context)
{
    const struct path_history *history = context;
    struct path_record *record = value;
    if (process_sizes_find(history->sizes, GPOINTER_TO_SIZE(id)))
        return false;
    set_latest(record, history->scans, (double[MEASURES]){0});
    g_clear_pointer(&record->lengths, g_array_unref);
    double highest = 0;
    for (guint scan = 0; scan < history->scans; scan++)
        highest = fmax(highest, path_record_value(record, scan, MEASURE_BYTES));
    return highest < REMEMBERED_BYTES_MIN && !record->emptied_from;
}

void path_history_add_scan(struct path_history *history, struct process_sizes *sizes, int64_t now_ms)
{
    if (history->scans == HISTORY_SCANS_MAX)
        drop_one_scan(history, now_ms);
    for (guint i = 0; i < sizes->moves->len; i++)
        move_past(history, &g_array_index(sizes->moves, struct path_move, i));
    for (guint i = 0; i < sizes->paths->len; i++)
        add_path(history, process_sizes_path(sizes, i), sizes->time_us);
    process_sizes_free(history->sizes);
    history->sizes = process_sizes_ref(sizes);
    g_hash_table_foreach_remove(history->records, note_if_vanished, history);
    history->times_ms[history->scans] =
        history->scans ? MAX(now_ms, history->times_ms[history->scans - 1] + 1) : now_ms;
    history->scans++;
}

void path_history_add_length(struct path_history *history, uint64_t id, int64_t now_ms, int64_t length)
{
    struct path_record *record = path_history_record(history, id);
    if (!record)
        return;
    if (length < record->highest_length / 2)
        record->emptied_from = MAX(record->emptied_from, record->highest_length);
    record->highest_length = MAX(record->highest_length, length);
    if (!record->lengths)
        record->lengths = series_new(now_ms, length);
    else if (now_ms > series_last(record->lengths)->end_ms)
        series_append(record->lengths, (struct point){now_ms, length, length, length});
}
