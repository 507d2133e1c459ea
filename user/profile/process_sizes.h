/*
 * The sizes of the reference paths of one process, as one whole scan found them. leaks/ compares them from
 * scan to scan. They are finer than holders, and they are not recorded.
 *
 * The scan's thread fills them in. After that they do not change, and any thread may read them. Their
 * reference count is not thread-safe.
 */
#pragma once

#include "profile/holders.h"
#include "profile/keeping_line.h"

#define NO_PARENT UINT32_MAX
/* A path is listed only if it keeps this much alive. A smaller one is added to its parent. */
#define LISTED_PATH_BYTES_MIN 2048

/* One of the containers at a path. */
struct container {
    const char *expression;
    struct watched_word length_word;
    int64_t length;
};

/* The objects of one type at one reference path, or a root. */
struct path_size {
    uint64_t id;            /* the same for this path in every scan and every process */
    uint32_t parent;        /* an index into the same array, lower than this one's; or NO_PARENT */
    const char *steps;      /* the frames between the parent and this, as in ";history;list" */
    const char *type;       /* NULL for a root */
    const char *expression; /* as the user would type it, such as "callbacks[*].outputs" */
    const char *holder;     /* the `name` of its struct holder */
    enum hold hold;
    bool is_item;                   /* no name lies between it and its parent */
    bool is_local;                  /* a variable of a running function leads to it */
    bool is_unnamed;                /* it is the root of a thread, or of guesses, and no variable or module */
    bool is_in_table;               /* it is an inner part of a DataFrame or another table */
    bool is_library;                /* it is the root of a library's static variables */
    bool is_native;                 /* it has native blocks, and its `type` is their class or group */
    bool is_in_graph, is_estimated; /* as in the struct step of scan/path_tree.h */
    bool is_graph_node;             /* those are the nodes of an autograd graph */
    bool has_small_views;           /* its objects are tensors that keep far more storage than they use */
    /* Without the listed paths below it; with allocator overhead, and with pages shared with the parent. */
    int64_t bytes;
    int64_t tree_bytes;            /* the same with the paths below it */
    int64_t count;                 /* of its objects */
    int64_t length;                /* of all its containers together */
    int64_t longest_length, bound; /* of the longest container; a `bound` of 0 means none */
    uint64_t first, longest;       /* the addresses of its first object and of that container */
    gint64 time_us;                /* about when that object was read, on the monotonic clock; 0 for a root */

    /* These take a second traversal, so they are set only for paths that are large or have grown. */
    bool is_resolved;
    struct watched_word variable; /* the slot that refers to its only object */
    struct watched_word graph;    /* the pointer to that object's autograd graph, if it is a tensor */
    GArray *containers;           /* of struct container; the first is the one that has gained the most */
};

/* Objects that the previous scan found at one path, and this scan at another. */
struct path_move {
    uint64_t from, to; /* the ids of the paths */
    int64_t bytes;
    double share;                         /* of the bytes that `from` had */
    struct holder from_holder, to_holder; /* only the fields that identify them */
    const char *from_frames, *to_frames;  /* as in folded stacks */
};

/* The estimated bytes of a line's blocks that were found at one path. */
struct path_sample {
    struct line_key key;
    uint32_t path; /* an index into `paths` */
    double bytes;
};

/* A socket or a file object, and the path that it was found at. */
struct path_descriptor {
    uint32_t fd;
    uint32_t path; /* an index into `paths` */
};

/* A cell of an IPython kernel. */
struct cell {
    int64_t number; /* as in In[7] */
    GStrv lines;
};

struct process_sizes {
    pid_t pid;
    int64_t rank;                /* in a distributed job, or negative */
    const char *program, *label; /* as in struct holder and struct reference_path */
    gint64 time_us;              /* on the monotonic clock, when the user's variables were read */
    bool is_quick;               /* only what the variables of the user's code lead to was scanned */
    GArray *paths;               /* of struct path_size */
    GHashTable *indexes;         /* by a path's id, its index plus one */
    GArray *moves;               /* of struct path_move */
    GArray *samples;             /* of struct path_sample */
    GArray *descriptors;         /* of struct path_descriptor */
    GHashTable *cells;           /* struct cell, by the file name of its code */
    GStringChunk *texts;
};

/* Returns empty sizes with one reference. It copies the texts. */
struct process_sizes *process_sizes_new(pid_t pid, const char *program, const char *label, int64_t rank);
struct process_sizes *process_sizes_ref(struct process_sizes *sizes);
/* Drops one reference. It accepts NULL. */
void process_sizes_free(struct process_sizes *sizes);
DEFINE_SCOPED(process_sizes)

static inline struct path_size *process_sizes_path(const struct process_sizes *sizes, guint index)
{
    return &g_array_index(sizes->paths, struct path_size, index);
}

/* Returns the path with this id, or NULL if it is not listed or `sizes` is NULL. */
struct path_size *process_sizes_find(const struct process_sizes *sizes, uint64_t id);

/* If the line is in one of the process's cells, gives it the cell's name and source, which `texts` owns. */
void process_sizes_name_cell(const struct process_sizes *sizes, struct source_line *line,
                             GStringChunk *texts);
