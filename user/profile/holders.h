/*
 * The result of a heap scan: which variables keep how many bytes alive, and through which references.
 *
 * A struct holders is not thread-safe, and neither is its reference count. One thread at a time may change
 * it; several may read it.
 */
#pragma once

#include "base/units.h"
#include "profile/finding.h"

/*
 * A variable, or an attribute that a dotted name leads to, with all the memory that is charged to it.
 * `program`, `name` and `hold` together identify it.
 */
struct holder {
    const char *program; /* such as "train.py worker"; processes of one program are added up */
    const char *name;    /* such as "train.history" */
    enum hold {
        HOLD_REFERENCE, /* reachable from a root */
        HOLD_CYCLE,     /* unreachable, and referred to only by other unreachable objects */
        HOLD_FOREIGN,   /* unreachable, but with references that the scan did not find, as from C code */
        HOLD_LOST,      /* native blocks to which no pointer was found */
        HOLDS
    } hold;
    const char *contents; /* such as "list → 600,000 dict" */
    const char *other;    /* the other holder that keeps the most of shared_bytes; "" if there is none */
    int64_t bytes, objects, processes;
    int64_t shared_bytes;  /* the part of `bytes` that other holders keep alive too */
    int64_t guessed_bytes; /* the part of `bytes` that was reached through a guessed reference */
    /*
     * Objects that are not counted, because they are on pages that a forked process shares with its parent.
     */
    int64_t inherited_objects;
    int64_t
        estimated_bytes; /* the part of `bytes` that was reached through native pointers of unknown meaning */
    int64_t graph_tensors;            /* tensors that have an autograd graph */
    int64_t graph_nodes, graph_bytes; /* of those graphs; the bytes are a part of `bytes` */
    const char *graph_kinds; /* the commonest nodes, such as "1,200 AddBackward0, 600 TanhBackward0", or "" */
    int64_t unviewed_bytes;  /* the storage outside its tensors, if those are views of a small part of it */
    bool has_shared_storage; /* some of its tensors are in shared memory */
    const char *id;          /* from holder_id(); "" in a recording that was made without ids */

    /* The comparison with earlier scans, which holder_growth.c sets. */
    GArray *series; /* a point for each scan; NULL if the holder has no timeline */
    enum verdict verdict;
    int64_t gained_bytes;    /* since the first scan; negative if it shrank */
    double bytes_per_second; /* 0 unless it is growing */
};

extern const struct schema_field holder_schema[];

/* Returns a hash of what identifies a holder. The same code gives the same id in every run. */
struct short_text holder_id(const char *program, const char *name, enum hold hold);

/* A path of references from a root to some objects. The holders view shows it as a stack. */
struct reference_path {
    const char *process; /* the label of the process */
    const char *text;    /* printable frames from the root on, separated by ";" */
    uint64_t bytes, objects;
    uint64_t gained_bytes; /* the part of `bytes` that the first scan did not find */
    const char *holder_id; /* of the holder that its bytes are charged to; NULL if that is not known */
};

/*
 * These frames appear in folded stacks and recordings, so they are frozen like the keys in keys.c. The first
 * begins the last frame of a path whose bytes another holder keeps too. The second is the first frame of
 * every path of a partial scan.
 */
#define ALSO_HELD_FRAME "[also held by "
#define PARTIAL_FRAME "[partial scan]"
/* The root of the blocks to which no pointer was found, and the start of their holders' names. */
#define LOST_FRAME "[lost]"

/* Returns whether tensors whose elements take `viewed_bytes` are views of a small part of their storage. */
static inline bool are_small_views(uint64_t viewed_bytes, uint64_t storage_bytes)
{
    return storage_bytes >= 4096 && viewed_bytes <= storage_bytes / 4;
}

/* What a scan missed. The reasons from GAP_INTERRUPTED on stop it early, which makes it a partial scan. */
enum gap {
    GAP_CHANGED,        /* objects that were freed or resized while they were read */
    GAP_SWAPPED,        /* reads of pages that are in swap */
    GAP_LAYOUT,         /* arrays, tensors, buffers and nodes of graphs whose memory could not be found */
    GAP_PATHS,          /* frames beyond the limits on reference paths */
    GAP_HEAPS,          /* heaps that could not be listed completely */
    GAP_NO_POOLS,       /* processes whose pools could not be searched for them */
    GAP_UNKNOWN_MALLOC, /* processes whose allocator keeps records that cannot be read */
    GAP_NATIVE_ROOM,    /* processes with more native blocks than fit in the scan's memory */
    GAP_PROCESSES,      /* processes that were not scanned */
    GAP_INTERRUPTED,    /* the user pressed Ctrl-C */
    GAP_ENDED,          /* the target exited */
    GAP_SCAN_MEMORY,    /* the scan reached the limit on its own memory */
    GAP_NEAR_LIMIT,     /* the job was about to run out of memory */
    GAP_NO_TIME,        /* processes that were left for a later scan, to keep this one short */
    GAPS
};

/* Frozen keys; see keys.c. */
extern const char *const gap_keys[GAPS];
extern const char *const hold_keys[HOLDS];

struct scan_stats {
    int64_t time_us;         /* when the scan started, since the epoch */
    double seconds;          /* how long it took */
    int64_t scans;           /* how many scans there have been, including this one */
    double compared_seconds; /* the time since the first scan */
    int64_t processes;
    int64_t running_processes; /* those that used CPU time while they were scanned */
    int64_t objects, native_blocks, bytes;
    int64_t resident_bytes;  /* as the kernel counts them */
    int64_t file_bytes;      /* the part of resident_bytes that is mapped files */
    int64_t explained_bytes; /* the part of resident_bytes that the holders account for */
    int64_t inherited_bytes; /* not counted in forked processes, because their parents have them */
    /* The attribute slots of instances that have no dict. They are not counted, as in sys.getsizeof(). */
    int64_t inline_bytes;

    /* The other parts of resident_bytes, from which scan_account() makes the rows that the user sees. */
    int64_t accounted_processes;                /* those for which all of these were measured */
    int64_t lost_bytes;                         /* the part of explained_bytes that is under LOST_FRAME */
    int64_t held_file_bytes, held_shared_bytes; /* the parts of it that are mapped files and shared memory */
    int64_t overhead_bytes;                     /* by which allocators round blocks up, with their headers */
    int64_t free_heap_bytes, stack_bytes;
    int64_t library_data_bytes;  /* the pages of static variables that have been written to */
    int64_t shared_memory_bytes; /* all of it, whether or not a holder has it */
    int64_t gaps[GAPS];
};

/* The parts of a job's resident memory. Each is measured, except that the last is the remainder. */
enum account_row {
    ROW_HOLDERS,
    ROW_LOST,
    ROW_OVERHEAD,
    ROW_FREE_HEAP,
    ROW_CODE_AND_FILES,
    ROW_STACKS,
    ROW_UNEXPLAINED, /* negative if the job changed so much during the scan that memory was counted twice */
    ACCOUNT_ROWS
};

/* Frozen keys; see keys.c. */
extern const char *const account_keys[ACCOUNT_ROWS];

/* Fills in the bytes of each row. Returns false if the scan was partial, or did not measure them. */
bool scan_account(const struct scan_stats *stats, int64_t rows[ACCOUNT_ROWS]);

extern const struct schema_field scan_schema[];

/* The bytes of a line's sampled blocks that were found under the holder `name`. */
struct line_holder {
    struct line_key key;
    const char *name;
    double bytes;
    double certain_bytes; /* the part that is not in a graph, and was not found through guessed pointers or
                             lost */
};

struct holders {
    struct scan_stats stats;
    GPtrArray *all;   /* of struct holder; after holders_rank(), the most severe first */
    GPtrArray *paths; /* of struct reference_path; after holders_rank(), the largest first */
    GArray *times;    /* a series of zeros with a point for each scan; NULL before holders_track_growth() */
    GHashTable *by_name, *by_text;              /* indexes of `all` and of `paths` */
    GHashTable *line_holders, *looked_up_bytes; /* sets of struct line_holder */
    GHashTable *baselines; /* the bytes of each reference path at the first scan; see holder_growth.c */
    GStringChunk *texts;
};

/* Returns an empty result with one reference. */
struct holders *holders_new(void);

/* Adds a reference and returns `holders`. */
struct holders *holders_ref(struct holders *holders);

/* Drops one reference, and frees the result with the last. It accepts NULL. */
void holders_free(struct holders *holders);
DEFINE_SCOPED(holders)

/*
 * Adds the numbers of `holder` to the holder with the same program, name and hold, which is created if
 * necessary. Returns that holder, which `holders` owns. Texts are copied; the series and the verdict are not.
 */
struct holder *holders_add(struct holders *holders, const struct holder *holder);

/* Adds `path` to the path with the same process and text, which is created if necessary. Texts are copied. */
void holders_add_path(struct holders *holders, struct reference_path path);

/* Merges the statistics of one more process or run into holders->stats. */
void holders_add_stats(struct holders *holders, const struct scan_stats *more);

/* Returns the holder with the same program, name and hold as `like`, or NULL. `holders` owns it. */
const struct holder *holders_find(const struct holders *holders, const struct holder *like);

/* Sorts the holders (growing, then inconclusive, each by gain; then the rest by size) and the paths. */
void holders_rank(struct holders *holders);

#define LISTED_HOLDERS_MAX 512

/*
 * Returns the holders that a report or a recording lists: the first in rank, and then those that have an
 * autograd graph, up to LISTED_HOLDERS_MAX in all. The caller frees the array, which borrows the holders.
 */
GPtrArray *listed_holders(const struct holders *holders);

/* Returns whether the scan stopped early. */
bool holders_are_partial(const struct holders *holders);

/* Records that the scan looked for `bytes` of a line's sampled blocks. */
void holders_note_looked_up(struct holders *holders, struct line_key key, double bytes);

/* Records that some of those bytes were found under a holder. The name is copied. */
void holders_note_line_holder(struct holders *holders, struct line_holder line_holder);

/*
 * Sets held_by and held_share in each struct timeline of `timelines` for which one holder has at least a
 * quarter of the bytes that were looked for, and sets found_share in all. The names belong to `holders`.
 */
void holders_name_line_holders(const struct holders *holders, GArray *timelines);

/* Marks the frames of the lines that were looked for, so that a sweep keeps them. `holders` may be NULL. */
void holders_mark(const struct holders *holders, struct marks *marks);
