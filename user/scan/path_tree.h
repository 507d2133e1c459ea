/*
 * The reference paths by which the scan reaches objects, stored as a tree. A path is a root followed by
 * steps, such as [module train], history, list, dict. It is identified by the number of its last step.
 *
 * The tree stays small, because all objects of one type under one step share the next step, and because a
 * path that repeats itself, as along a linked list, is folded back onto its earlier steps.
 *
 * A tree is not thread-safe. It borrows all labels and compares them by address, so they must be interned.
 */
#pragma once

#include "profile/holders.h"

/* Every path's number fits in PATH_BITS bits. No path has the number NO_PATH. */
#define PATH_BITS 20
#define NO_PATH 0
#define PATH_DEPTH_MAX 64

enum step_kind {
    STEP_ROOT,
    STEP_NAME,   /* a variable, an attribute or a running function */
    STEP_MEMBER, /* an attribute that is not a holder of its own, such as a layer of a model */
    STEP_GUESS,  /* a word that is not known to be a reference */
    STEP_TYPE,   /* the type of the objects that the previous step leads to */
    /* The remaining kinds lead to native memory. */
    STEP_GRAPH,  /* an autograd graph */
    STEP_NATIVE, /* blocks that were found through pointers whose meaning is not known */
    STEP_CLASS,  /* the class of some blocks */
};

struct step {
    const char *label;
    uint32_t parent; /* always lower than the step's own number; NO_PATH for a root */
    enum step_kind kind;
    /*
     * The step, this one or an ancestor, that identifies the holder. That is the last name of the longest
     * dotted name on the path. Without one, it is a type directly under the root, or else the root.
     */
    uint32_t holder;
    uint32_t root;     /* an index into the tree's roots; see path_tree_root_of() */
    uint8_t depth;     /* 0 for a root */
    bool is_dotted;    /* the path so far is a dotted name, such as train.state.batches */
    bool is_variable;  /* the same, but it may include a STEP_MEMBER */
    bool is_guessed;   /* the path includes a STEP_GUESS */
    bool is_in_graph;  /* it includes a STEP_GRAPH */
    bool is_estimated; /* it includes a STEP_NATIVE */
    bool is_user_code; /* the path starts in the user's code, and not in a library */
};

static inline bool step_is_native(const struct step *step)
{
    return step->kind >= STEP_GRAPH;
}

struct root {
    const char *label;  /* such as "[module train]" */
    const char *prefix; /* the first part of its holders' names, such as "train"; may be NULL */
    enum hold hold;
    bool is_thread;
    bool is_library;   /* it is the static variables of a library */
    bool is_transient; /* what it has is mostly in passing use, so it is left out of the search for leaks */
    bool is_main;      /* it is the main module, whose variables the user types without a prefix */
    const char *expression; /* what the user calls the root itself, if that is not its label */
    uint64_t count_address; /* of the 32-bit number of items, if the root is a C array; otherwise 0 */
};

struct path_tree;

/* Returns an empty tree, which the caller frees with path_tree_free(). */
struct path_tree *path_tree_new(void);
void path_tree_free(struct path_tree *paths);

/*
 * Adds a root and returns its path. If the tree is full, it counts a cut and returns the newest path instead.
 */
uint32_t path_tree_add_root(struct path_tree *paths, struct root root, bool is_user_code);

/*
 * Returns the path that continues `path` with this step, and adds it if it is new. If the step repeats an
 * earlier part of the path, the result is that earlier part. If the path is too deep or the tree is full, it
 * counts a cut and returns `path` itself.
 */
uint32_t path_tree_extend(struct path_tree *paths, uint32_t path, enum step_kind kind, const char *label);

/* Returns how often a root or a step could not be added. */
uint64_t path_tree_cut_count(const struct path_tree *paths);

/* Returns the number that the next new path will get. Paths are numbered from 1 without gaps. */
uint32_t path_tree_end(const struct path_tree *paths);

/* These return the last step of a path, and its root. The pointers are valid until a path is added. */
struct step *path_tree_step(const struct path_tree *paths, uint32_t path);
const struct root *path_tree_root_of(const struct path_tree *paths, uint32_t path);

/* Returns whether either path is a prefix of the other, or equal to it. */
bool path_tree_is_prefix(const struct path_tree *paths, uint32_t a, uint32_t b);

/*
 * Returns the path as a folded stack, such as "[module train];history;list". The caller frees it with
 * g_free().
 */
char *path_frames(const struct path_tree *paths, uint32_t path);

/* Returns the name of the path's holder, such as "train.history". The caller frees it with g_free(). */
char *path_name(const struct path_tree *paths, uint32_t path);
