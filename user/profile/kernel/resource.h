/*
 * A resource is a group of things that the kernel keeps for the job, and that one line has created: tmpfs
 * files, descriptors, threads or child processes. A snapshot lists those that grow.
 *
 * A list of them is a GArray of struct resource. One thread at a time may change it.
 */
#pragma once

#include "profile/accumulation.h"

#define RESOURCES_MAX 64

enum resource_kind {
    RESOURCE_TMPFS, /* memfds and System V segments too */
    RESOURCE_SOCKETS,
    RESOURCE_PIPES,
    RESOURCE_FILES, /* all other descriptors */
    RESOURCE_THREADS,
    RESOURCE_PROCESSES,
    RESOURCE_KINDS
};

/* Frozen keys; see keys.c. */
extern const char *const resource_kind_keys[RESOURCE_KINDS];

static inline bool resource_is_task(enum resource_kind kind)
{
    return kind == RESOURCE_THREADS || kind == RESOURCE_PROCESSES;
}

/* A descriptor, and how much it matters to its resource. */
struct weighted_descriptor {
    uint32_t fd;
    double weight;
};

struct resource {
    enum resource_kind kind;
    enum verdict verdict; /* growing, inconclusive or none */
    int64_t id;           /* a hash of its kind, line and type; the same in every run of the same code */
    const char *name;     /* a folder, a file, a protocol or a program; may be "" */
    const char *holder;   /* the expression that keeps the descriptors, or "" */
    const char *program;  /* with `pid` and `rank`, the process that has the most of it */
    int64_t pid, rank;
    struct source_line created_at; /* without a function if it is not known */

    int64_t count, gained_count;
    double count_per_second;
    int64_t bytes, gained_bytes;
    double bytes_per_second;
    double outside_share; /* of `bytes`: the part that is in none of the job's mappings */
    int64_t ended_count;  /* files that have been deleted but are still open or mapped, or zombies */

    GArray *counts, *sizes; /* series, with a point for each measurement */
    bool is_open;           /* most of its members have a descriptor in the job */
    GArray *descriptors;    /* of struct weighted_descriptor, those of `pid`; NULL in a recording */
};

extern const struct schema_field resource_schema[];

/* Returns an empty list, which frees its elements' arrays. The caller unrefs it. */
GArray *resources_new(void);

static inline struct resource *resource_at(const GArray *list, guint index)
{
    return &g_array_index(list, struct resource, index);
}

/* Sets the verdict and all counts, sizes and rates from the two series. */
void resource_judge(struct resource *resource);

/*
 * Adds `more` to the element with the same id, or appends a copy. Its series are taken to be `shift_ms`
 * later, and its texts are copied into `texts`.
 */
void resources_add(GArray *list, const struct resource *more, int64_t shift_ms, GStringChunk *texts);

/* Drops those that have no verdict, sorts the most severe first, and drops those beyond RESOURCES_MAX. */
void resources_rank(GArray *list);

/* Makes the gains and verdicts relative to the time `from_ms`. */
void resources_rebase(GArray *list, int64_t from_ms);
