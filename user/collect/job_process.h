/* One image of the job, from its start to its end: finding its interpreter, and putting its probes in and
 * out. */
#pragma once

#include "base/message_queue.h"
#include "probe/attach.h"
#include "collect/recorder.h"
#include "probe/torch.h"

/* What a process did in some stretch of time. */
struct usage {
    double cpu_seconds;
    double kernel_seconds; /* apart from page faults */
    double hit_seconds;    /* its hits, at their timed cost */
};

/* The guard's readings. */
struct meter {
    gint64 read_us; /* 0 before the first */
    uint64_t tolls[TOLLS];
    struct cpu_time cpu;
    struct usage overall;
    double seconds_over_limit;
    bool was_warned_of;
};

struct member {
    struct image *image;
    struct books *books; /* NULL for a vfork child, and once its findings are released */
    struct probes probes;
    enum image_state state;
    bool is_named;     /* by the user */
    bool is_found;     /* in a cgroup, and not as a child */
    uint32_t ancestor; /* the image of the nearest one that still runs, or 0 */
    bool has_python_ancestor;
    bool was_python; /* before an exec */
    bool was_seen_exited, gate_was_broken;
    bool was_oom_killed, awaits_last_word;
    uint64_t resident_bytes;        /* the kernel's figure, at the last survey */
    struct memory_limit limit;      /* at the last snapshot */
    gint64 look_us;                 /* when to try again to probe it; 0 for never */
    gint64 libraries_us, rested_us; /* when to look at its libraries, or 0; and the earliest for that */
    struct torch torch;
    struct meter meter;
};

/* What members work with. */
struct member_tools {
    struct kernel *kernel;
    struct recorder *recorder;
    struct prober *prober;
    struct module_finder *finder;
    struct notices *notices;
    bool merges_workers;
    bool has_cgroups;                   /* they make up the job, and no process is named */
    struct module_finder *torch_finder; /* NULL unless the GPUs are watched */
};

/* `source` is the member that forked it or that it replaces, if that is known. */
struct member *member_new(const struct member_tools *tools, uint32_t number, uint32_t slot,
                          struct image_start start, const struct member *source);
void member_free(const struct member_tools *tools, struct member *member);

/* Its root in the profile is made here, so `is_named` and `is_found` must be set first. */
void member_open_books(const struct member_tools *tools, struct member *member, const struct member *source);
void member_close_books(const struct member_tools *tools, struct member *member);

/* A Python process that no other has started. The result is as of the end of the last of these. */
bool member_is_top(const struct member *member);

/* Returns whether it has just been probed. If not, and with no error, `look_us` says when to try again. */
bool member_try_probing(const struct member_tools *tools, struct member *member, GError **error);

/* It has loaded or unloaded some. The look at them follows when `libraries_us` has come. */
void member_note_libraries(struct member *member);
void member_look_at_libraries(const struct member_tools *tools, struct member *member);

/* What its probes will miss, or will cost. */
void member_tell_caveats(const struct member_tools *tools, const struct member *member);

/* Warns if the process has undone its gate or its links. To be called every second or so. */
void member_check_probes(const struct member_tools *tools, struct member *member);

/* Its heap findings stand as they are from now on. */
void member_unprobe_allocators(const struct member_tools *tools, struct member *member);
void member_unprobe(const struct member_tools *tools, struct member *member);
