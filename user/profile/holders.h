/* What a scan of the job's objects has found: who refers to how many bytes. */
#pragma once

#include "profile/finding.h"

/* A variable, or an attribute that a dotted name leads to, with all that is charged to it. */
struct holder {
    const char *program; /* such as "train.py worker"; processes of one program are added up */
    const char *name;    /* such as "train.history" */
    enum hold {
        HOLD_REFERENCE,
        HOLD_CYCLE,   /* unreachable, and referred to only by others that are */
        HOLD_FOREIGN, /* unreachable, with more references than were found */
        HOLDS
    } hold;
    const char *contents; /* such as "list → 600,000 dict" */
    const char *other;    /* the holder that also keeps most of `shared_bytes`; empty if there is none */
    int64_t bytes, objects, processes;
    int64_t shared_bytes, guessed_bytes;
    int64_t inherited_objects; /* that are left out, being on pages that a forked process shares with its
                                  parent */
    int64_t graph_tensors;     /* that have an autograd graph, whose size is not known */

    GArray *series; /* a point for each scan; NULL if it is too small to be followed */
    enum verdict verdict;
    int64_t gained_bytes;
    double bytes_per_second;
};

extern const struct schema_field holder_schema[];

/* One line of folded stacks. */
struct reference_path {
    const char *process; /* its root's label */
    const char *text;    /* printable frames from the root on, with ";" between */
    uint64_t bytes, objects;
    uint64_t gained_bytes; /* the part of `bytes` that the first scan did not find */
};

/* The last frame of a chain whose bytes another holder keeps too. */
#define ALSO_HELD_FRAME "[also held by "
/* The first frame of every chain of a partial scan. */
#define PARTIAL_FRAME "[partial scan]"

/* Why a scan is less than whole. From GAP_INTERRUPTED on, it is partial. */
enum gap {
    GAP_CHANGED,
    GAP_SWAPPED,
    GAP_LAYOUT,
    GAP_PATHS,
    GAP_HEAPS,
    GAP_NO_POOLS,
    GAP_PROCESSES,
    GAP_INTERRUPTED,
    GAP_ENDED,
    GAP_ROOM,
    GAP_NEAR_LIMIT,
    GAPS
};

/* Frozen keys; see keys.c. */
extern const char *const gap_keys[GAPS];
extern const char *const hold_keys[HOLDS];

struct scan_stats {
    int64_t time_us;         /* of its start, since the epoch */
    double seconds;          /* that it took */
    int64_t scans;           /* so far, with this one */
    double compared_seconds; /* since the first */
    int64_t processes, running_processes;
    int64_t objects, bytes;
    int64_t resident_bytes, file_bytes; /* by the kernel; the second are part of the first */
    int64_t explained_bytes;            /* of the resident ones */
    int64_t inherited_bytes;            /* left out of forked processes, since their parents have them */
    int64_t inline_bytes; /* left out as sys.getsizeof does: the slots of instances that have no dict */
    int64_t gaps[GAPS];
};

extern const struct schema_field scan_schema[];

/* The holder of most of a line's sampled blocks. */
struct line_holder {
    struct line_key key;
    const char *name;
    double bytes;
};

struct holders {
    struct scan_stats stats;
    GPtrArray *all;   /* of struct holder; once they are ranked, the most pressing first */
    GPtrArray *paths; /* of struct reference_path; once they are ranked, the largest first */
    GArray *times;    /* a series of zeros with a point for each scan; NULL before they are followed */
    GHashTable *by_name, *by_text, *line_holders, *looked_up_bytes;
    GStringChunk *texts;
};

struct holders *holders_new(void);
/* Each share is freed on its own. */
struct holders *holders_ref(struct holders *holders);
void holders_free(struct holders *holders);
DEFINE_SCOPED(holders)

/* These copy what they are given, and add it to what has the same name. */
struct holder *holders_add(struct holders *holders, const struct holder *holder);
void holders_add_path(struct holders *holders, struct reference_path path);
void holders_add_stats(struct holders *holders, const struct scan_stats *more);

/* NULL if none has the same program, name and hold. */
const struct holder *holders_find(const struct holders *holders, const struct holder *like);

void holders_rank(struct holders *holders);

/* The holders that a report or a recording lists: the most pressing, and those with an autograd graph. */
GPtrArray *listed_holders(const struct holders *holders);

#define LISTED_HOLDERS_MAX 512

bool holders_are_partial(const struct holders *holders);

/* Of a line's sampled blocks, the bytes that were looked for, and those that were found under a holder. */
void holders_note_looked_up(struct holders *holders, struct line_key key, double bytes);
void holders_note_line_holder(struct holders *holders, struct line_holder line_holder);

/* Names each timeline's holder, where one has enough of its blocks. `timelines` is of struct timeline. */
void holders_name_line_holders(const struct holders *holders, GArray *timelines);

/* The frames of the lines that were looked for. It takes NULL too. */
void holders_mark(const struct holders *holders, struct marks *marks);
