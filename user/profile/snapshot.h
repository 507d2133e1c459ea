/* The profile at one moment: all that a report needs. */
#pragma once

#include "profile/gpu_stats.h"
#include "profile/holders.h"
#include "profile/process_info.h"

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

/* Frozen keys; see keys.c. */
extern const char *const loss_keys[LOSSES];

/* What an entry has besides its bytes in each view. */
enum extra {
    EXTRA_LIVE_OBJECTS,
    EXTRA_ALLOC_OBJECTS,
    EXTRA_HIGHEST_BYTES, /* since the snapshot before */
    EXTRA_VARIANCE_KIB2,
    EXTRA_FREED_BYTE_SECONDS,
    EXTRAS
};

struct entry {
    const char *process;       /* its root's label; NULL while the job has had only one process */
    const struct stack *stack; /* NULL for KIND_KEPT and KIND_UNTRACKED_HEAP */
    enum kind kind;
    uint64_t bytes[VIEWS], extras[EXTRAS];
};

/* By stack and kind, whatever the process. */
guint entry_stack_hash(gconstpointer key);
gboolean entry_stack_equal(gconstpointer left, gconstpointer right);

struct totals {
    uint64_t bytes[VIEWS];
    uint64_t samples; /* blocks, pools and pages recorded */
    uint64_t losses[LOSSES];
    bool saw_allocation;
};

uint64_t totals_lost(const struct totals *totals);

/* The kernel's figure for the job beside the profile's, in bytes since attach, each term measured alone. */
struct growth_breakdown {
    double age_seconds; /* of the survey, when the snapshot was taken */
    bool is_unsettled;  /* processes came or went while the kernel's figure was added up */
    int64_t total_growth, held, non_resident, pre_attach_freed, kept;
    /* Older memory that has gone, and that the growth leaves out: with ended processes, and pages of files.
     */
    int64_t ended, files_released;
    int64_t file_growth; /* the part of the growth that the kernel can reclaim; it is not recorded */
};

int64_t growth_breakdown_unexplained(const struct growth_breakdown *breakdown);

/* The job's own timelines. Those before these are the totals of each kind. */
enum {
    GAUGE_TOTAL = KINDS,
    GAUGE_UNRECLAIMABLE, /* the kernel's figure less mapped files */
    GAUGE_PRE_ATTACH_FREED,
    GAUGES
};

/* Returns the frozen key of a gauge; see keys.c. */
const char *gauge_key(int gauge);

/* What was watched, and how. */
struct run_info {
    const char *id; /* the same in each snapshot of one run */
    const char *host, *name, *python;
    int64_t pid, processes, workers, recordings;
    int64_t sample_interval;
    int64_t baseline_bytes; /* the kernel's figure at the attach, or at the base */
    bool has_ended;
    double slowdown; /* 0 if there is no estimate */
    int64_t tracking_stops;
    double first_stop_seconds;
};

/* Where the job is heading. Both are 0 unless it grows; the second also if no limit is known. */
struct forecast {
    double bytes_per_second, seconds_left;
};

/* Its stacks belong to the stack table, which must outlive it. */
struct snapshot {
    int64_t time_us; /* since the epoch */
    double watched_seconds;
    struct run_info run;
    struct totals totals;
    struct growth_breakdown breakdown;
    struct memory_limit limit;
    struct oom_kill kill;
    GArray *processes; /* of struct process_info */
    GArray *entries;   /* of struct entry */
    GArray *timelines; /* of struct timeline; once judged, the most pressing first */
    GArray *gauges[GAUGES];
    int64_t unclassified_lines; /* large enough, but past the limits on timelines */
    struct forecast forecast;
    bool is_difference;
    uint64_t shrunk_bytes;   /* in a difference, what the stacks that hold less than before have lost */
    struct holders *holders; /* NULL unless the job was scanned */
    /*
     * NULL unless the GPUs were watched. It has the same job and no limit, its kernel's figure is torch's,
     * and it alone has `gpu_stats`.
     */
    struct snapshot *gpu;
    struct gpu_stats gpu_stats;
    GStringChunk *texts;
};

extern const struct schema_field snapshot_schema[];

struct snapshot *snapshot_new(void);
void snapshot_free(struct snapshot *snapshot);
DEFINE_SCOPED(snapshot)

/* A copy that lives as long as the snapshot. NULL stays NULL. */
const char *snapshot_keep_text(struct snapshot *snapshot, const char *text);

/* The same, for each of their texts. */
struct process_info snapshot_keep_process(struct snapshot *snapshot, struct process_info process);

/*
 * From each root, or "" for none, to one of its processes. A root is left out if they differ in rank or
 * container. It borrows them.
 */
GHashTable *snapshot_processes_by_root(const struct snapshot *snapshot);

/* Takes the series. */
void snapshot_set_gauge(struct snapshot *snapshot, int gauge, GArray *series);

/* Shares them, and names the holders of the timelines. */
void snapshot_set_holders(struct snapshot *snapshot, struct holders *holders);

/* Whether it is of a scan alone, with no probes and no lines. */
static inline bool snapshot_is_only_scan(const struct snapshot *snapshot)
{
    return snapshot->holders && !snapshot->run.sample_interval;
}

/* Sets the totals' bytes from the entries. */
void snapshot_add_up(struct snapshot *snapshot);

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

/* Where its timelines end, unless they were paused. */
static inline int64_t snapshot_end_ms(const struct snapshot *snapshot)
{
    return series_last(snapshot->gauges[GAUGE_TOTAL])->end_ms;
}

/* Pointers to the entries that have bytes in this view, largest first. */
GPtrArray *snapshot_ranked(const struct snapshot *snapshot, enum view view);
