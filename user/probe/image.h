/* One process between two execs: how to read it, what it is called, and what it runs. */
#pragma once

#include "probe/attach_plan.h"
#include "proc/target_fs.h"

struct image {
    uint32_t number, slot;
    struct image_start start;
    struct process *process;
    struct attach_plan *plan;  /* NULL until it is known to be Python */
    struct interpreter python; /* until then it has only the process */
    GStrv arguments, source_roots;
    char *family;         /* the script that it, or the process that it works for, runs */
    const char *role;     /* in that family, such as "worker"; NULL for its head */
    struct target_fs *fs; /* NULL until it is known to be Python */
    char *cgroups;        /* its /proc/PID/cgroup */
    int64_t rank;
    double loaded_seconds; /* since the epoch. A file that was written later may not be what it runs. */
};

/* Takes the process. `source` is the image that forked it or that it replaces, if that is known. */
struct image *image_new(uint32_t number, uint32_t slot, struct image_start start, struct process *process,
                        const struct image *source);

/* Each share is freed on its own. */
struct image *image_ref(struct image *image);
void image_free(struct image *image);

/* Takes the program. */
void image_set_plan(struct image *image, struct attach_plan *plan);

/* Keeps the one that it has if the process has gone. */
void image_refresh_fs(struct image *image);

/* The same. */
void image_refresh_cgroups(struct image *image);

/* A path of one of its code objects. */
char *image_absolute_path(const struct image *image, const char *path);

/* Such as "train.py worker". */
char *image_name(const struct image *image);

/* Its root in a profile, which it has alone unless it `is_merged` with others of its name. */
char *image_label(const struct image *image, bool is_merged);
