/* What sort of memory a figure is about, and which of its figures is meant. */
#pragma once

#include <stdbool.h>

#include "gpus.h"

enum kind {
    KIND_MALLOC,
    KIND_POOLED_OBJECTS,
    KIND_COPY_ON_WRITE,
    KIND_SHARED_MEMORY,
    KIND_MAPPED_FILE,
    KIND_OTHER_PAGES,
    KIND_KEPT,
    KIND_UNTRACKED_HEAP,
    KIND_OBJECTS,
    KIND_FIRST_GPU,
    HOST_KINDS = KIND_FIRST_GPU,
    KINDS = KIND_FIRST_GPU + GPUS_MAX
};

enum view {
    VIEW_LIVE,
    VIEW_ALLOC,
    VIEW_PEAK,
    VIEW_FAILURE, /* what was live at a GPU's last out-of-memory error */
    VIEWS
};

static inline bool kind_is_gpu(enum kind kind)
{
    return kind >= KIND_FIRST_GPU;
}

/* Those that an allocator hands out, as opposed to pages. */
static inline bool kind_is_allocated(enum kind kind)
{
    return kind == KIND_MALLOC || kind == KIND_POOLED_OBJECTS || kind == KIND_OBJECTS || kind_is_gpu(kind);
}

/* Frozen keys; see keys.c. Folded stacks show a kind as "[key]". */
extern const char *const kind_keys[KINDS];
/* Frozen keys; see keys.c. The host has no VIEW_FAILURE, so that key is NULL. */
extern const char *const view_keys[VIEWS], *const gpu_view_keys[VIEWS];

/* It is a view to the user, but has nothing in the ledger. */
#define HOLDERS_VIEW "holders"

/* Aliases for files that still use the earlier names of the key tables. */
#define kind_names kind_keys
#define view_names view_keys
#define gpu_view_names gpu_view_keys
#define verdict_names verdict_keys
#define loss_names loss_keys
