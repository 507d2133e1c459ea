/*
 * An accumulation point is the place where the scans found memory to pile up: a container that gets longer,
 * or a variable whose value gets larger. leaks/ finds them and decides which of them are leaks.
 *
 * A list of them is a GArray of struct accumulation. One thread at a time may change it.
 */
#pragma once

#include "profile/holders.h"
#include "profile/keeping_line.h"

/* Growth that is under both of these is not worth the user's time. */
#define LEAK_BYTES_PER_SECOND_MIN (5 << 10)
#define LEAK_BYTES_MIN (16 << 20)

static inline bool is_leak_sized(double bytes_per_second, double gained_bytes)
{
    return bytes_per_second >= LEAK_BYTES_PER_SECOND_MIN || gained_bytes >= LEAK_BYTES_MIN;
}

#define ACCUMULATIONS_MAX 256
#define ALLOCATING_LINES_MAX 5
#define COUNTED_TYPES_MAX 5

/* A line that allocated some of the memory. `bytes` is an estimate from samples, and is 0 in unused entries.
 */
struct allocating_line {
    struct source_line at;
    int64_t bytes;
    bool is_approximate; /* the line opened the pools that the objects are in, and a nearby one may have made
                            them */
};

/* The objects of one type. `count` is 0 in unused entries. */
struct type_count {
    const char *type;
    int64_t count, gained;
    bool is_graph_node; /* they are the nodes of an autograd graph, and not Python objects */
};

/* `program`, `expression` and `verdict` together identify it. */
struct accumulation {
    const char *program;    /* as in struct holder */
    const char *expression; /* as the user would type it, such as "callbacks[0].outputs" */
    const char *holder;     /* the `name` of the struct holder that it is part of */
    enum hold hold;
    enum verdict verdict; /* growing or inconclusive */
    int64_t processes;
    int64_t pid,
        rank; /* of the process in which it has gained the most; `rank` is negative if there is none */

    const char *type, *item_type; /* of the container or value, and of its items; either may be "" */
    int64_t bytes, gained_bytes;  /* what it keeps alive, and the part of that which is new */
    double bytes_per_second;
    int64_t items; /* 0 unless it is a container that gets longer */
    double items_per_second;
    int64_t bound_items, bound_bytes; /* where it will stop; 0 if no bound is known */
    bool is_rebound;                  /* the variable gets a new value each time */
    bool is_local;                    /* a variable of a running function leads to it */
    bool has_small_views;             /* its new tensors keep far more storage than they use */
    int64_t graph_nodes;              /* of its autograd graphs; 0 unless those are much of its growth */
    double graph_nodes_per_second;
    int64_t estimated_bytes; /* the part of `gained_bytes` that is native memory found by guesses */
    GArray *series;          /* of `bytes`, with a point for each measurement */

    struct keeping_line kept_at;
    struct allocating_line lines[ALLOCATING_LINES_MAX]; /* the largest first */
    struct type_count types[COUNTED_TYPES_MAX];         /* those that gained the most bytes first */
};

extern const struct schema_field accumulation_schema[], source_line_schema[], allocating_line_schema[],
    type_count_schema[];

/* Returns an empty list, which frees its elements' series. The caller unrefs it. */
GArray *accumulations_new(void);

static inline struct accumulation *accumulation_at(const GArray *list, guint index)
{
    return &g_array_index(list, struct accumulation, index);
}

/*
 * Adds `more` to the element with the same identity, or appends a copy. Its series is taken to be `shift_ms`
 * later, and its texts are copied into `texts`.
 */
void accumulations_add(GArray *list, const struct accumulation *more, int64_t shift_ms, GStringChunk *texts);

/* Sorts the list, the growing ones first and then by rate, and drops those beyond ACCUMULATIONS_MAX. */
void accumulations_rank(GArray *list);

/* Makes the gains and verdicts relative to the time `from_ms`, and drops what has not gained since then. */
void accumulations_rebase(GArray *list, int64_t from_ms);

/* Adds a line to an array of ALLOCATING_LINES_MAX, and keeps the largest. It borrows the texts. */
void allocating_lines_add(struct allocating_line *lines, struct allocating_line more);
