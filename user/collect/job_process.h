/* One image of the job, from its start to its end: finding its interpreter, and putting its probes in and
 * out. */
#pragma once

#include "base/message_queue.h"
#include "collect/recorder.h"
#include "probe/attach.h"
#include "probe/torch.h"

/* What a process did in some stretch of time. */
struct usage {
    double cpu_seconds;
    double kernel_seconds; /* apart from page faults */
    double hit_seconds;    /* its hits, at their timed cost */
};

/* The guard's readings. */
struct overhead_sample {
    gint64 read_us; /* 0 before the first */
    uint64_t counters[PROBE_COUNTERS];
    struct cpu_time cpu;
    struct usage overall;
    double seconds_over_limit;
    bool was_warned_of;
};

struct job_process {
    struct image *image;
    struct image_accounts *accounts; /* NULL for a vfork child, and once its findings are released */
    struct probes probes;
    enum image_state state;
    bool is_named;     /* by the user */
    bool is_found;     /* in a cgroup, and not as a child */
    uint32_t ancestor; /* the image of the nearest one that still runs, or 0 */
    bool has_python_ancestor;
    bool was_python; /* before an exec */
    bool was_seen_exited, shim_was_broken;
    bool was_oom_killed, awaits_oom_snapshot;
    uint64_t resident_bytes;          /* the kernel's figure, at the last survey */
    struct memory_limit limit;        /* at the last snapshot */
    gint64 retry_us;                  /* when to try again to probe it; 0 for never */
    gint64 libraries_us, cooldown_us; /* when to look at its libraries, or 0; and the earliest for that */
    struct torch torch;
    struct overhead_sample sample;
};

/* What members work with. */
struct job_context {
    struct bpf_handle *bpf;
    struct recorder *recorder;
    struct attach_state *attach;
    struct module_finder *finder;
    struct message_queue *messages;
    bool merges_workers;
    bool has_cgroups;                   /* they make up the job, and no process is named */
    struct module_finder *torch_finder; /* NULL unless the GPUs are watched */
};

/* `source` is the member that forked it or that it replaces, if that is known. */
struct job_process *job_process_new(const struct job_context *context, uint32_t number, uint32_t slot,
                                    struct image_start start, const struct job_process *source);
void job_process_free(const struct job_context *context, struct job_process *proc);

/* Its root in the profile is made here, so `is_named` and `is_found` must be set first. */
void job_process_open_accounts(const struct job_context *context, struct job_process *proc,
                               const struct job_process *source);
void job_process_close_accounts(const struct job_context *context, struct job_process *proc);

/* A Python process that no other has started. The result is as of the end of the last of these. */
bool job_process_is_top(const struct job_process *proc);

/* Returns whether it has just been probed. If not, and with no error, `retry_us` says when to try again. */
bool job_process_try_probing(const struct job_context *context, struct job_process *proc, GError **error);

/* It has loaded or unloaded some. The look at them follows when `libraries_us` has come. */
void job_process_note_libraries(struct job_process *proc);
void job_process_discover_libraries(const struct job_context *context, struct job_process *proc);

/* What its probes will miss, or will cost. */
void job_process_tell_caveats(const struct job_context *context, const struct job_process *proc);

/* Warns if the process has undone its gate or its links. To be called every second or so. */
void job_process_check_probes(const struct job_context *context, struct job_process *proc);

/* Its heap findings stand as they are from now on. */
void job_process_unprobe_allocators(const struct job_context *context, struct job_process *proc);
void job_process_unprobe(const struct job_context *context, struct job_process *proc);
