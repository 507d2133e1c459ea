#include "profile/kinds.h"

const char *const kind_names[KINDS] = {
    [KIND_MALLOC] = "malloc",
    [KIND_POOLED_OBJECTS] = "objects, by pool",
    [KIND_COPY_ON_WRITE] = "copy-on-write",
    [KIND_SHARED_MEMORY] = "shared memory",
    [KIND_MAPPED_FILE] = "mapped file",
    [KIND_OTHER_PAGES] = "other pages",
    [KIND_KEPT] = "freed, kept by allocator",
    [KIND_UNTRACKED_HEAP] = "heap, unwatched",
    [KIND_OBJECTS] = "objects",
    [KIND_FIRST_GPU] = "gpu 0",
    "gpu 1",
    "gpu 2",
    "gpu 3",
    "gpu 4",
    "gpu 5",
    "gpu 6",
    "gpu 7",
    "gpu 8",
    "gpu 9",
    "gpu 10",
    "gpu 11",
    "gpu 12",
    "gpu 13",
    "gpu 14",
    "gpu 15",
};

const char *const view_names[VIEWS] = {
    [VIEW_LIVE] = "live",
    [VIEW_ALLOC] = "alloc",
    [VIEW_PEAK] = "peak",
};

const char *const gpu_view_names[VIEWS] = {
    [VIEW_LIVE] = "gpu",
    [VIEW_ALLOC] = "gpu-alloc",
    [VIEW_PEAK] = "gpu-peak",
    [VIEW_FAILURE] = "gpu-oom",
};
