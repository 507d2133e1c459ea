/*
 * The chains by which objects are reached, as a tree of steps. Objects of one type under one step share the
 * next, and a chain that repeats itself is folded back, so the tree stays small.
 */
#pragma once

#include "profile/holders.h"

#define PATH_BITS 20
#define NO_PATH 0

enum step_kind {
    STEP_ROOT,
    STEP_NAME,
    STEP_GUESS,
    STEP_TYPE,
};

/* Labels are compared by address, and borrowed. */
struct step {
    const char *label;
    uint32_t parent; /* lower than its own number */
    enum step_kind kind;
    uint32_t holder; /* this step or one above it: the end of the longest dotted name */
    uint32_t root;
    uint8_t depth;
    bool is_dotted, is_guessed;
    bool is_users; /* and not a library's */
};

struct root {
    const char *label;
    const char *prefix; /* of its holders' names; may be NULL */
    enum hold hold;
    bool is_thread;
};

struct path_tree;

struct path_tree *path_tree_new(void);
void path_tree_free(struct path_tree *paths);

/* Past the limits these return a shorter route, and count that. */
uint32_t path_tree_root(struct path_tree *paths, struct root root, bool is_users);
uint32_t path_tree_extend(struct path_tree *paths, uint32_t path, enum step_kind kind, const char *label);
uint64_t path_tree_cut(const struct path_tree *paths);

/* Routes are numbered from 1 to below this. */
uint32_t path_tree_end(const struct path_tree *paths);

/* Valid until a route is added. */
struct step *path_tree_step(const struct path_tree *paths, uint32_t path);
const struct root *path_tree_root_of(const struct path_tree *paths, uint32_t path);

/* Whether one is the start of the other. */
bool path_tree_is_prefix(const struct path_tree *paths, uint32_t a, uint32_t b);

/* "[module train];history;list" */
char *path_frames(const struct path_tree *paths, uint32_t path);

/* Of its holder: "train.history" */
char *path_name(const struct path_tree *paths, uint32_t path);
