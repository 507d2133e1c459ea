/*
 * An image is one process between two execs: how to read it, what it is called, and what it runs.
 *
 * It is reference counted, and any thread may hold a reference. In a capture, `fs` and `cgroups` are under
 * the collect lock. `plan`, `python` and the console script's part of `source_roots` are set once, by the
 * holder of both the attach lock and the collect lock, who also clears `unread_script`. The other fields
 * never change.
 */
#pragma once

#include "probe/attach_plan.h"
#include "proc/target_fs.h"

struct image {
    uint32_t number; /* unique within a run; BPF's events carry it */
    uint32_t slot;   /* its entry in BPF's array of processes */
    struct image_start start;
    struct process *process;
    struct attach_plan *plan;  /* NULL until it is known to be Python */
    struct interpreter python; /* until then only its `process` is set */
    GStrv arguments, source_roots;
    char *unread_script;  /* the path of a console script whose package `source_roots` still lacks, or NULL */
    char *family;         /* the name of the script that it runs, or that the process it works for runs */
    const char *role;     /* such as "worker"; NULL for the process that runs the script itself */
    struct target_fs *fs; /* NULL until it is known to be Python */
    char *cgroups;        /* the text of /proc/PID/cgroup */
    int64_t rank;         /* in a distributed job, or negative */
    double loaded_seconds; /* since the Unix epoch; a source file written later may not be what it runs */
};

/*
 * Returns one reference to a new image; never NULL. Takes the process. `source` is the image that forked it
 * or that it replaces, or NULL if that is unknown. A fork shares its parent's plan.
 *
 * It reads the process's console script, which can take a second. Under the collect lock it does not, and the
 * caller must later use image_read_console_package() and image_set_console_package().
 */
struct image *image_new(uint32_t number, uint32_t slot, struct image_start start, struct process *process,
                        const struct image *source);

struct image *image_ref(struct image *image);
/* Drops one reference. Accepts NULL. */
void image_free(struct image *image);

/* Takes the plan. The image must have none yet. */
void image_set_plan(struct image *image, struct attach_plan *plan);

/*
 * Returns the package that `unread_script` runs, which the caller owns, or NULL. It can take a second, so the
 * caller must not hold the collect lock.
 */
char *image_read_console_package(const struct image *image);

/* Takes the result of image_read_console_package(), and counts that package as the user's own code. */
void image_set_console_package(struct image *image, char *package);

/* These read `fs` or `cgroups` again. If the process has gone, the old value stays. */
void image_refresh_fs(struct image *image);
void image_refresh_cgroups(struct image *image);

/* The last three functions return a new string, which the caller owns. */

/* Resolves the file name of a code object against the process's working directory. */
char *image_absolute_path(const struct image *image, const char *path);

/* Returns a name such as "train.py worker". */
char *image_name(const struct image *image);

/* Returns the top frame of its stacks. That includes its pid, unless it `is_merged` with others of its name.
 */
char *image_label(const struct image *image, bool is_merged);
