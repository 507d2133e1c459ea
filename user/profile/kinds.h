/* The kinds of memory that the profiler tells apart, and the views in which it counts their bytes. */
#pragma once

#include <stdbool.h>

#include "gpus.h"

enum kind {
    KIND_MALLOC,         /* blocks from malloc() and its relatives, or from C++ new */
    KIND_POOLED_OBJECTS, /* small Python objects, charged by whole pool to the line that opened the pool */
    KIND_COPY_ON_WRITE,  /* this and the next three are resident pages that no block accounts for */
    KIND_SHARED_MEMORY,
    KIND_MAPPED_FILE,
    KIND_OTHER_PAGES,
    KIND_KEPT,           /* freed, but kept resident by an allocator; it has no stack */
    KIND_UNTRACKED_HEAP, /* heap growth for which no line was found; it has no stack */
    KIND_OBJECTS,        /* Python objects that --inject samples one by one */
    KIND_STEADY_HEAP,    /* other heap in use that no sample stands for after a pause; it has no stack */
    KIND_FIRST_GPU,      /* device N has the kind KIND_FIRST_GPU + N */
    HOST_KINDS = KIND_FIRST_GPU,
    KINDS = KIND_FIRST_GPU + GPUS_MAX
};

enum view {
    VIEW_LIVE,    /* gained since the attach and still held */
    VIEW_ALLOC,   /* allocated since the attach, whether or not it was freed */
    VIEW_PEAK,    /* live when the total was highest */
    VIEW_FAILURE, /* live at the last GPU out-of-memory error */
    VIEWS
};

static inline bool kind_is_gpu(enum kind kind)
{
    return kind >= KIND_FIRST_GPU;
}

/* Returns whether the kind counts blocks that an allocator hands out, as opposed to pages. */
static inline bool kind_is_allocated(enum kind kind)
{
    return kind == KIND_MALLOC || kind == KIND_POOLED_OBJECTS || kind == KIND_OBJECTS || kind_is_gpu(kind);
}

static inline bool kind_has_stacks(enum kind kind)
{
    return kind != KIND_KEPT && kind != KIND_UNTRACKED_HEAP && kind != KIND_STEADY_HEAP;
}

/* Frozen keys; see keys.c. Folded stacks show a kind as "[key]". */
extern const char *const kind_keys[KINDS];
/* Frozen keys; see keys.c. The host has no VIEW_FAILURE, so that key is NULL. */
extern const char *const view_keys[VIEWS], *const gpu_view_keys[VIEWS];

/* The --view value for a heap scan. It has no enum view, because its bytes do not come from the ledger. */
#define HOLDERS_VIEW "holders"
