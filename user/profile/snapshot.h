/* The profile at one moment: all that a report needs. */
#pragma once

#include "profile/stacks.h"

enum kind {
    KIND_MALLOC,
    KIND_POOLED_OBJECTS,
    KIND_COPY_ON_WRITE,
    KIND_SHARED_MEMORY,
    KIND_MAPPED_FILE,
    KIND_OTHER_PAGES,
    KIND_KEPT,
    KIND_UNWATCHED,
    KINDS
};

enum view {
    VIEW_LIVE,
    VIEW_ALLOC,
    VIEW_PEAK,
    VIEWS
};

enum loss {
    LOSS_EVENTS,
    LOSS_BLOCKS,
    LOSS_POOLS,
    LOSS_CALLS,
    LOSS_PROCESSES,
    LOSS_FRAMES,
    LOSS_STACKS,
    LOSSES
};

extern const char *const kind_names[KINDS];
extern const char *const view_names[VIEWS];

struct entry {
    const char *process;       /* its root's label; NULL while the job has had only one process */
    const struct stack *stack; /* NULL for KIND_KEPT and KIND_UNWATCHED */
    enum kind kind;
    uint64_t bytes[VIEWS];
};

struct totals {
    uint64_t bytes[VIEWS];
    uint64_t samples; /* blocks, pools and pages recorded */
    uint64_t losses[LOSSES];
    bool saw_allocation;
};

uint64_t totals_lost(const struct totals *totals);

/* The kernel's figure for the job beside the profile's, in bytes since attach, each term measured alone. */
struct balance {
    double age_seconds; /* of the survey, when the snapshot was taken */
    bool is_unsettled;  /* processes came or went while the kernel's figure was added up */
    int64_t kernel_growth, held, untouched, older_freed, kept;
};

int64_t balance_unexplained(const struct balance *balance);

/* Its stacks belong to the stack table, which must outlive it. */
struct snapshot {
    int64_t time_us; /* since the epoch */
    double watched_seconds;
    struct totals totals;
    struct balance balance;
    GArray *entries; /* of struct entry */
    GStringChunk *labels;
};

void snapshot_free(struct snapshot *snapshot);
DEFINE_SCOPED(snapshot)

/* Pointers to the entries that have bytes in this view, largest first. */
GPtrArray *snapshot_ranked(const struct snapshot *snapshot, enum view view);
