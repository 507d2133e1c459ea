/*
 * A snapshot is the profile at one moment, with everything that a report needs. It comes from a live run, a
 * recording, or a merge of other snapshots.
 *
 * A snapshot is not thread-safe. One thread at a time may change it; several may read it.
 */
#pragma once

#include "profile/accumulation.h"
#include "profile/gpu_stats.h"
#include "profile/kernel/cgroup_account.h"
#include "profile/kernel/count_limit.h"
#include "profile/kernel/resource.h"
#include "profile/process_info.h"

/* What the profiler can fail to record. Each loss is counted, and has a row in snapshot_schema. */
enum loss {
    LOSS_EVENTS,    /* events that did not fit in the ring buffer */
    LOSS_BLOCKS,    /* sampled blocks that did not fit in the BPF map */
    LOSS_POOLS,     /* pools that were unreadable or did not fit in their map */
    LOSS_CALLS,     /* allocator calls that could not be followed from entry to return */
    LOSS_PROCESSES, /* processes beyond the limit on their number */
    LOSS_FRAMES,    /* frames whose code object could not be read */
    LOSS_STACKS,    /* stacks whose event was lost, or that did not fit in the stack table */
    LOSS_RESOURCES, /* tmpfs files beyond the limit on their number, and failures to list the resources */
    LOSSES
};

/* Frozen keys; see keys.c. */
extern const char *const loss_keys[LOSSES];

/* The values that an entry has besides its bytes in each view. */
enum extra {
    EXTRA_LIVE_OBJECTS,
    EXTRA_ALLOC_OBJECTS,
    EXTRA_HIGHEST_BYTES,      /* the most that was live since the previous snapshot */
    EXTRA_VARIANCE_KIB2,      /* the sampling variance of the live bytes, in KiB squared */
    EXTRA_FREED_BYTE_SECONDS, /* the sum of size × lifetime over the freed blocks */
    EXTRAS
};

/* The memory of one kind that is charged to one stack in one process. */
struct entry {
    const char *process;       /* the label of the process; NULL while the job has had only one */
    const struct stack *stack; /* NULL unless kind_has_stacks() */
    enum kind kind;
    uint64_t bytes[VIEWS], extras[EXTRAS];
    bool is_estimate; /* some of its live bytes are estimated across a pause in the tracking */
};

/* GHashTable functions that compare entries by stack and kind, and ignore the process. */
guint entry_stack_hash(gconstpointer key);
gboolean entry_stack_equal(gconstpointer left, gconstpointer right);

struct totals {
    uint64_t bytes[VIEWS];
    uint64_t samples; /* the number of blocks, pools and pages that were recorded */
    uint64_t losses[LOSSES];
    bool saw_allocation;
};

/* Returns the sum of all the losses. */
uint64_t totals_lost(const struct totals *totals);

/*
 * Compares the growth of the job's memory use (PSS plus swap) with what the profile accounts for. Sizes are
 * in bytes since the attach. Each is measured on its own, so they need not add up.
 */
struct growth_breakdown {
    double age_seconds;       /* the age of the page poll when the snapshot was taken */
    bool is_unsettled;        /* processes started or ended during that poll */
    int64_t total_growth;     /* of the job's memory use */
    int64_t held;             /* live, and charged to stacks */
    int64_t non_resident;     /* the part of `held` that is allocated but not resident */
    int64_t pre_attach_freed; /* memory from before the attach that has been freed */
    int64_t kept;             /* freed, but kept resident by an allocator */
    /*
     * Memory from before the attach that went away with processes that ended, or as released pages of files.
     * total_growth does not count these as a decrease.
     */
    int64_t ended, files_released;
    int64_t file_growth; /* the part of total_growth that the kernel can reclaim; it is not recorded */
};

/* Returns the bytes of total_growth that the other terms do not explain. The result can be negative. */
int64_t growth_breakdown_unexplained(const struct growth_breakdown *breakdown);

/*
 * A gauge is a timeline of the whole job. The first KINDS gauges are the totals of each kind, and these
 * follow.
 */
enum {
    GAUGE_TOTAL = KINDS,    /* the job's memory use */
    GAUGE_UNRECLAIMABLE,    /* the same without mapped files */
    GAUGE_PRE_ATTACH_FREED, /* memory from before the attach that has been freed */
    GAUGES
};

/* Returns the frozen key of a gauge; see keys.c. */
const char *gauge_key(int gauge);

/* Which job was profiled, and how. */
struct run_info {
    const char *id;                   /* the same in every snapshot of one run */
    const char *host, *name, *python; /* each is "" if merged runs differ in it */
    int64_t pid, processes, workers;
    int64_t recordings;      /* the number of runs that were merged; otherwise 1 */
    int64_t sample_interval; /* in bytes; 0 if no allocations were tracked */
    int64_t baseline_bytes;  /* the job's memory use at the attach, or at the --base snapshot */
    bool has_ended;
    bool was_running;      /* it used the CPU repeatedly, and so was not stopped or blocked */
    double slowdown;       /* a factor such as 1.1; 0 if there is no estimate */
    double exact_seconds;  /* how long allocations were tracked before the first pause, if there was one */
    double paused_seconds; /* how long they were not tracked */
    int64_t bursts;
    int64_t unnoticed_bytes; /* how much a heap could have grown in the pauses without a burst */
    /* Only old recordings have these two. Their tracking was never resumed. */
    int64_t tracking_stops;    /* processes whose tracking was turned off for exceeding --max-slowdown */
    double first_stop_seconds; /* when that first happened, since the attach */
};

/*
 * All members are 0 unless the job grows. seconds_left is also 0 if no limit is known or the job has ended.
 */
struct forecast {
    double bytes_per_second, seconds_left;
    double pages_bytes_per_second; /* what was measured of the processes' own pages; it is not recorded */
};

/* A snapshot's stacks and frames belong to a stack table, which must outlive it. It owns everything else. */
struct snapshot {
    int64_t time_us;        /* since the epoch */
    double watched_seconds; /* since the attach, or since the --base snapshot */
    struct run_info run;
    struct totals totals;
    struct growth_breakdown breakdown;
    struct memory_limit limit; /* the one that the job will reach first */
    struct oom_kill kill;
    GArray *processes; /* of struct process_info */
    GArray *entries;   /* of struct entry */
    GArray *timelines; /* of struct timeline; after snapshot_classify(), the most severe first */
    GArray *gauges[GAUGES];
    int64_t unclassified_lines; /* lines that are large enough for a verdict, but found no room */
    struct forecast forecast;
    bool is_difference;       /* a --base snapshot has been subtracted */
    const char *base_name;    /* what the reports call that base, or "" for "the --base snapshot" */
    bool is_base_estimated;   /* the base was no real snapshot; see warm_up.h */
    bool is_peak_before_base; /* in some run, so the peak view is empty or incomplete */
    uint64_t shrunk_bytes;    /* in a difference, the total loss of the stacks that shrank */
    struct holders *holders;  /* NULL unless the job was scanned */
    GArray *accumulations;    /* of struct accumulation, the most severe first */
    GArray *resources;        /* of struct resource, the most severe first */
    GArray *cgroups;          /* of struct cgroup_account */
    struct count_limit count_limits[COUNT_KINDS];
    /* The time between the first and the last whole scan, in the process where that is least; 0 if too short.
     */
    double scanned_seconds;
    /*
     * A second snapshot for GPU memory, or NULL if the GPUs were not profiled. It has the same job and no
     * limit. PyTorch's total of allocated bytes takes the place of the job's memory use.
     */
    struct snapshot *gpu;
    struct gpu_stats gpu_stats; /* used only in that second snapshot */
    GStringChunk *texts;
};

extern const struct schema_field snapshot_schema[];

/* Returns an empty snapshot, which the caller frees. */
struct snapshot *snapshot_new(void);

/* Frees a snapshot with its GPU snapshot, and drops its reference to the holders. It accepts NULL. */
void snapshot_free(struct snapshot *snapshot);
DEFINE_SCOPED(snapshot)

/* Returns a copy of `text` that lives as long as the snapshot, or NULL for NULL. */
const char *snapshot_keep_text(struct snapshot *snapshot, const char *text);

/* Returns `process` with each of its texts replaced by such a copy. */
struct process_info snapshot_keep_process(struct snapshot *snapshot, struct process_info process);

/*
 * Returns a table from each process label, or "" for none, to a struct process_info with that label. A label
 * is left out if its processes differ in rank or container. The caller frees the table, which borrows from
 * the snapshot.
 */
GHashTable *snapshot_processes_by_root(const struct snapshot *snapshot);

/* Replaces a gauge. The snapshot takes ownership of `series`. */
void snapshot_set_gauge(struct snapshot *snapshot, int gauge, GArray *series);

/* Gives a snapshot that has no holders a reference to these, and sets held_by in its timelines from them. */
void snapshot_set_holders(struct snapshot *snapshot, struct holders *holders);

/* Returns whether the snapshot has only a heap scan, with no tracked allocations and so no lines. */
static inline bool snapshot_is_only_scan(const struct snapshot *snapshot)
{
    return snapshot->holders && !snapshot->run.sample_interval;
}

/* Returns whether the peak view has the highest moment of the time that the snapshot covers. */
static inline bool snapshot_knows_peak(const struct snapshot *snapshot)
{
    return !snapshot->is_peak_before_base && (!snapshot->is_difference || snapshot->totals.bytes[VIEW_PEAK]);
}

/* Sets totals.bytes to the sums of the entries. */
void snapshot_add_up(struct snapshot *snapshot);

/* These three return an element of the snapshot's arrays. The pointer is valid until that array changes. */
static inline struct entry *snapshot_entry(const struct snapshot *snapshot, guint index)
{
    return &g_array_index(snapshot->entries, struct entry, index);
}

static inline struct process_info *snapshot_process(const struct snapshot *snapshot, guint index)
{
    return &g_array_index(snapshot->processes, struct process_info, index);
}

static inline struct timeline *snapshot_timeline(const struct snapshot *snapshot, guint index)
{
    return &g_array_index(snapshot->timelines, struct timeline, index);
}

/* Returns the time at which the timelines end. That of a line ends earlier if its tracking was turned off. */
static inline int64_t snapshot_end_ms(const struct snapshot *snapshot)
{
    return series_last(snapshot->gauges[GAUGE_TOTAL])->end_ms;
}

/* Returns pointers to the entries that have bytes in `view`, largest first. The caller frees the array. */
GPtrArray *snapshot_ranked(const struct snapshot *snapshot, enum view view);
