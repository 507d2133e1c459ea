/*
 * The chains by which objects are reached, as a tree of steps. Objects of one type under one step share the
 * next, and a chain that repeats itself is folded back, so the tree stays small.
 */
#pragma once

#include "profile/holders.h"

#define ROUTE_BITS 20
#define NO_ROUTE 0

enum step_sort {
    STEP_ROOT,
    STEP_NAME,
    STEP_GUESS,
    STEP_TYPE,
};

/* Labels are compared by address, and borrowed. */
struct step {
    const char *label;
    uint32_t parent; /* lower than its own number */
    enum step_sort sort;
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

struct routes;

struct routes *routes_new(void);
void routes_free(struct routes *routes);

/* Past the limits these return a shorter route, and count that. */
uint32_t routes_root(struct routes *routes, struct root root, bool is_users);
uint32_t routes_extend(struct routes *routes, uint32_t route, enum step_sort sort, const char *label);
uint64_t routes_cut(const struct routes *routes);

/* Routes are numbered from 1 to below this. */
uint32_t routes_end(const struct routes *routes);

/* Valid until a route is added. */
struct step *routes_step(const struct routes *routes, uint32_t route);
const struct root *routes_root_of(const struct routes *routes, uint32_t route);

/* Whether one is the start of the other. */
bool routes_are_in_line(const struct routes *routes, uint32_t a, uint32_t b);

/* "[module train];history;list" */
char *route_frames(const struct routes *routes, uint32_t route);

/* Of its holder: "train.history" */
char *route_name(const struct routes *routes, uint32_t route);
