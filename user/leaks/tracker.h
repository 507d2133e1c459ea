/*
 * Keeps two histories of reference paths for each process of a job, one of whole scans and one of quick
 * scans, and finds the accumulation points in all of them. Times are in milliseconds since the attach. One
 * thread at a time may use a tracker.
 */
#pragma once

#include "leaks/search.h"

struct tracker;

/* Returns an empty tracker, which the caller frees. */
struct tracker *tracker_new(void);
void tracker_free(struct tracker *tracker);
DEFINE_SCOPED(tracker)

/* Adds a finished scan of one process, and keeps a reference to it. Earlier candidates become invalid. */
void tracker_add_scan(struct tracker *tracker, struct process_sizes *sizes, int64_t now_ms);

/*
 * Forgets each process that is not in `pids`, an array of the pid_t of the Python processes that run now.
 * Earlier candidates become invalid.
 */
void tracker_keep_only(struct tracker *tracker, const GArray *pids);

/* Forgets the quick scans, when no more will be made. Earlier candidates become invalid. */
void tracker_forget_quick_scans(struct tracker *tracker);

/* Returns a new array of struct candidate, with each process's most severe first. */
GArray *tracker_search(const struct tracker *tracker, int64_t now_ms);

/* A container whose length is worth reading between scans. */
struct followed_length {
    pid_t pid;
    bool is_quick; /* which of the two histories of the process it is in */
    uint64_t id;
    struct watched_word word;
};

/*
 * Returns a new array of struct followed_length: the containers of the candidates, and the largest ones of
 * each process that has had only one whole scan.
 */
GArray *tracker_followed_lengths(const struct tracker *tracker, const GArray *candidates);

/* Adds a reading of such a length; see path_history_add_length(). */
void tracker_add_length(struct tracker *tracker, const struct followed_length *followed, int64_t now_ms,
                        int64_t length);

/* Returns the value for a snapshot's `scanned_seconds`. */
double tracker_scanned_seconds(const struct tracker *tracker);

/* Returns a new array of the latest struct process_sizes of one kind for each process. It borrows them. */
GPtrArray *tracker_latest_sizes(const struct tracker *tracker, bool is_quick);

/* Marks the frames that the scans refer to. */
void tracker_mark(const struct tracker *tracker, struct marks *marks);
