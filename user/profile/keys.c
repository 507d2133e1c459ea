/*
 * The keys by which enumerated values are written for programs to read: in recordings, JSON reports, metric
 * labels, the [kind] frames of folded stacks, and --view. Each table is declared beside its enum.
 *
 * These strings are frozen. Existing recordings contain them and users' scripts match on them, so a key may
 * be added but never changed. The labels that people read are in report/, and can be reworded freely.
 */
#include <assert.h>

#include "profile/snapshot.h"

const char *const kind_keys[KINDS] = {
    [KIND_MALLOC] = "malloc",
    [KIND_POOLED_OBJECTS] = "objects, by pool",
    [KIND_COPY_ON_WRITE] = "copy-on-write",
    [KIND_SHARED_MEMORY] = "shared memory",
    [KIND_MAPPED_FILE] = "mapped file",
    [KIND_OTHER_PAGES] = "other pages",
    [KIND_KEPT] = "freed, kept by allocator",
    [KIND_UNTRACKED_HEAP] = "heap, unwatched",
    [KIND_OBJECTS] = "objects",
    [KIND_STEADY_HEAP] = "heap, between bursts",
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

const char *const view_keys[VIEWS] = {
    [VIEW_LIVE] = "live",
    [VIEW_ALLOC] = "alloc",
    [VIEW_PEAK] = "peak",
};

const char *const gpu_view_keys[VIEWS] = {
    [VIEW_LIVE] = "gpu",
    [VIEW_ALLOC] = "gpu-alloc",
    [VIEW_PEAK] = "gpu-peak",
    [VIEW_FAILURE] = "gpu-oom",
};

const char *const verdict_keys[VERDICT_NONE + 1] = {
    [VERDICT_GROWING] = "growing",   [VERDICT_INCONCLUSIVE] = "unsure",     [VERDICT_SPIKE] = "spike",
    [VERDICT_LEVELLED] = "levelled", [VERDICT_RECLAIMABLE] = "reclaimable", [VERDICT_NONE] = "none",
};

const char *const doubt_keys[DOUBTS] = {
    [DOUBT_TOO_SHORT] = "time",
    [DOUBT_FEW_SAMPLES] = "samples",
    [DOUBT_UNEVEN] = "uneven",
    [DOUBT_REPLACES_OLDER] = "older",
};

const char *const loss_keys[LOSSES] = {
    [LOSS_EVENTS] = "events", [LOSS_BLOCKS] = "blocks",       [LOSS_POOLS] = "pools",
    [LOSS_CALLS] = "calls",   [LOSS_PROCESSES] = "processes", [LOSS_FRAMES] = "frames",
    [LOSS_STACKS] = "stacks", [LOSS_RESOURCES] = "resources",
};

const char *const gap_keys[GAPS] = {
    [GAP_CHANGED] = "changed",
    [GAP_SWAPPED] = "swapped",
    [GAP_LAYOUT] = "unknown_layout",
    [GAP_PATHS] = "cut_chains",
    [GAP_HEAPS] = "changed_heaps",
    [GAP_NO_POOLS] = "no_pools",
    [GAP_PROCESSES] = "processes",
    [GAP_INTERRUPTED] = "interrupted",
    [GAP_ENDED] = "ended",
    [GAP_SCAN_MEMORY] = "out_of_room",
    [GAP_NEAR_LIMIT] = "near_limit",
    [GAP_NO_TIME] = "no_time",
    [GAP_UNKNOWN_MALLOC] = "unknown_malloc",
    [GAP_NATIVE_ROOM] = "native_out_of_room",
};

const char *const keeping_outcome_keys[KEEPING_OUTCOMES] = {
    [KEEPING_NOTHING_TO_WATCH] = "nothing_to_watch",
    [KEEPING_NOT_WATCHED] = "not_watched",
    [KEEPING_NO_STORE] = "no_store",
    [KEEPING_REFUSED] = "refused",
    [KEEPING_NO_REGISTER] = "no_register",
    [KEEPING_IN_LIBRARY] = "in_library",
    [KEEPING_FOUND] = "found",
};

const char *const hold_keys[HOLDS] = {
    [HOLD_REFERENCE] = "reference",
    [HOLD_CYCLE] = "cycle",
    [HOLD_FOREIGN] = "c_code",
    [HOLD_LOST] = "lost",
};

const char *const account_keys[ACCOUNT_ROWS] = {
    [ROW_HOLDERS] = "holders_bytes",
    [ROW_LOST] = "lost_bytes",
    [ROW_OVERHEAD] = "overhead_bytes",
    [ROW_FREE_HEAP] = "free_heap_bytes",
    [ROW_CODE_AND_FILES] = "code_and_files_bytes",
    [ROW_STACKS] = "stacks_bytes",
    [ROW_UNEXPLAINED] = "unexplained_bytes",
};

const char *const resource_kind_keys[RESOURCE_KINDS] = {
    [RESOURCE_TMPFS] = "tmpfs files", [RESOURCE_SOCKETS] = "sockets",
    [RESOURCE_PIPES] = "pipes",       [RESOURCE_FILES] = "open files",
    [RESOURCE_THREADS] = "threads",   [RESOURCE_PROCESSES] = "child processes",
};

const char *const count_kind_keys[COUNT_KINDS] = {
    [COUNT_DESCRIPTORS] = "descriptors",
    [COUNT_MAPPINGS] = "mappings",
    [COUNT_TASKS] = "threads",
    [COUNT_TMPFS_BYTES] = "tmpfs_bytes",
};

const char *const cgroup_part_keys[CGROUP_PARTS] = {
    [PART_ANONYMOUS] = "anonymous",
    [PART_SHARED] = "shared",
    [PART_SOCKETS] = "sockets",
    [PART_KERNEL_STACKS] = "kernel_stacks",
    [PART_PAGE_TABLES] = "page_tables",
    [PART_SLAB] = "slab",
    [PART_OTHER_KERNEL] = "other_kernel",
    [PART_LOCKED] = "locked",
    [PART_PAGE_CACHE] = "page_cache",
    [PART_RECLAIMABLE_SLAB] = "reclaimable_slab",
    [PART_UNRECLAIMABLE] = "unreclaimable",
};

const char *gauge_key(int gauge)
{
    static const char *const job_keys[GAUGES - KINDS] = {
        [GAUGE_TOTAL - KINDS] = "kernel",
        [GAUGE_UNRECLAIMABLE - KINDS] = "kernel less mapped files",
        [GAUGE_PRE_ATTACH_FREED - KINDS] = "older memory freed",
    };
    assert(gauge >= 0 && gauge < GAUGES);
    return gauge < KINDS ? kind_keys[gauge] : job_keys[gauge - KINDS];
}
