/*
 * Scans the Python objects of a job's processes on a thread of its own, and tracks how each holder grows from
 * one scan to the next. It needs no BPF. Only the main thread calls these functions, except where noted.
 */
#pragma once

#include "proc/tree.h"
#include "profile/process_sizes.h"
#include "profile/snapshot.h"

struct scanner;

/* Never returns NULL. */
struct scanner *scanner_new(bool merges_workers);
/* Cancels a scan that is running, and waits for its thread. */
void scanner_free(struct scanner *scanner);
DEFINE_SCOPED(scanner)

struct scan_request {
    GArray *nodes;              /* of struct tree_node; the scanner takes it */
    GHashTable *sampled_blocks; /* NULL, or from capture_sampled_blocks(); the scanner takes it */
    const GPtrArray *previous;  /* NULL, or the latest struct process_sizes of each process */
    /*
     * After this long, the scan starts no further process; 0 for no limit. With a limit, the processes that
     * have grown the most go first.
     */
    double seconds_max;
    bool is_quick; /* use scan_users_variables(), which gives sizes and no holders */
};

/* Starts a scan; the scanner must not be busy. */
void scanner_start(struct scanner *scanner, struct scan_request request);

/* Returns true from scanner_start() until scanner_collect() has taken the result. */
bool scanner_is_busy(const struct scanner *scanner);

/* Returns whether a scan has started and has not finished yet. */
bool scanner_is_running(const struct scanner *scanner);

/* Takes the result of a scan that has finished, and returns whether there was one. It does not wait. */
bool scanner_collect(struct scanner *scanner);

/* What the last scan has found besides its holders. The scanner owns the arrays until the next scan starts.
 */
struct scan_result {
    const GPtrArray *sizes; /* the struct process_sizes of each process that was scanned whole */
    const GArray *pids;     /* the pid_t of those, and of the running Python processes that were not */
    double seconds;
};

/* Call it only after scanner_collect() has returned true. */
struct scan_result scanner_result(const struct scanner *scanner);

/* Makes the running scan end early with a partial result. A signal handler may call it. */
void scanner_cancel(struct scanner *scanner);

struct scanner_status {
    uint64_t objects;
    unsigned process, processes; /* which process it is scanning, counted from 1, and of how many */
    double seconds;
};

/* Returns the progress of the running scan. */
struct scanner_status scanner_status(const struct scanner *scanner);

/*
 * Returns the latest whole scan, or a partial one if there is none or the job has become too large for a
 * whole scan in the memory or time that it may take. Returns NULL before the first scan. The scanner owns the
 * result until the next scanner_collect().
 */
struct holders *scanner_holders(const struct scanner *scanner);

/* Marks the frames that the scans refer to. The scanner must not be busy. */
void scanner_mark(const struct scanner *scanner, struct marks *marks);

/* Returns a new snapshot that has only the result of scanner_holders(), which must not be NULL. */
struct snapshot *scanner_snapshot(const struct scanner *scanner);
