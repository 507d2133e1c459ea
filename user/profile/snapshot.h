/* The profile at one moment: all that a report needs. */
#pragma once

#include "profile/stacks.h"

enum kind {
    KIND_MALLOC,
    KIND_POOLED_OBJECTS,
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
    LOSS_FRAMES,
    LOSS_STACKS,
    LOSSES
};

extern const char *const kind_names[KINDS];
extern const char *const view_names[VIEWS];

struct entry {
    const struct stack *stack;
    enum kind kind;
    uint64_t bytes[VIEWS];
};

struct totals {
    uint64_t bytes[VIEWS];
    uint64_t samples; /* blocks and pools recorded */
    uint64_t losses[LOSSES];
    bool saw_allocation;
};

uint64_t totals_lost(const struct totals *totals);

/* Its stacks belong to the stack table, which must outlive it. */
struct snapshot {
    int64_t time_us; /* since the epoch */
    double watched_seconds;
    struct totals totals;
    GArray *entries; /* of struct entry, one per stack and kind */
};

void snapshot_free(struct snapshot *snapshot);
DEFINE_SCOPED(snapshot)

/* Pointers to the entries that have bytes in this view, largest first. */
GPtrArray *snapshot_ranked(const struct snapshot *snapshot, enum view view);
