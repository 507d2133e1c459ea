/*
 * The sizes of one process's reference paths over all its scans, in bounded memory. A history follows objects
 * and not names: when bytes move to another path, their past moves with them.
 *
 * One thread at a time may use a history.
 */
#pragma once

#include "profile/process_sizes.h"

/* Beyond this many scans, an older one is dropped for each new one, so that recent times stay detailed. */
#define HISTORY_SCANS_MAX 48

/* What is followed for each path; see struct path_size. */
enum measure {
    MEASURE_BYTES,
    MEASURE_COUNT,
    MEASURE_LONGEST,
    MEASURE_LENGTH,
    MEASURE_DELAY, /* the milliseconds from the start of the scan until the path was read */
    MEASURES
};

struct path_record {
    double latest[MEASURES];
    double (*values)[MEASURES]; /* for each scan; NULL while they have all been equal to `latest` */
    /* In how many scans it followed itself, and how often its first object was another one then. */
    unsigned comparisons, replacements;
    double received_bytes; /* that have moved here from other paths */

    /* These come from the last scan that resolved the path. `expression` is NULL if none has. */
    char *expression;
    struct watched_word variable, graph, length_word;
    int64_t resolved_length;

    /* A series of readings of `length_word`, or NULL. A scan ends it, unless there are too few scans yet. */
    GArray *lengths;
    int64_t highest_length; /* of all the readings */
    int64_t emptied_from;   /* the highest reading that was followed by one under half as large, or 0 */
};

struct path_history {
    struct process_sizes *sizes; /* of the latest scan */
    guint scans;
    int64_t times_ms[HISTORY_SCANS_MAX];
    GHashTable *records; /* struct path_record, by the path's id */
};

/* Returns an empty history, which the caller frees. */
struct path_history *path_history_new(void);
void path_history_free(struct path_history *history);
DEFINE_SCOPED(path_history)

/* Adds a scan, and keeps a reference to its sizes. `now_ms` is the time of the scan. */
void path_history_add_scan(struct path_history *history, struct process_sizes *sizes, int64_t now_ms);

/* Adds a reading of a path's `length_word`. An id that the history does not have is ignored. */
void path_history_add_length(struct path_history *history, uint64_t id, int64_t now_ms, int64_t length);

/* Returns the record of a path, or NULL. Every path of the latest scan has one. */
static inline struct path_record *path_history_record(const struct path_history *history, uint64_t id)
{
    return g_hash_table_lookup(history->records, GSIZE_TO_POINTER(id));
}

static inline double path_record_value(const struct path_record *record, guint scan, enum measure measure)
{
    return record->values ? record->values[scan][measure] : record->latest[measure];
}
