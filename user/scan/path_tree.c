#include "scan/path_tree.h"

#include "base/arena.h"
#include "hash.h"

#define DEPTH_MAX 64
/* Containers in containers, before those of one type are taken together. */
#define NESTING_MAX 4
/* One tangle must not take the names from all later roots, so half of the steps are kept for short chains. */
#define SHORT_DEPTH 6
#define ROUTES_MAX (1U << ROUTE_BITS)

struct turn {
    const char *label;
    uint32_t from, to;
    enum step_sort sort;
};

struct routes {
    GArray *steps, *roots;
    GHashTable *turns;
    struct arena *arena;
    uint64_t cut;
};

static guint turn_hash(gconstpointer key)
{
    const struct turn *turn = key;
    return hash_mix((uintptr_t)turn->label, turn->from);
}

static gboolean turn_equal(gconstpointer left, gconstpointer right)
{
    const struct turn *a = left, *b = right;
    return a->label == b->label && a->from == b->from && a->sort == b->sort;
}

struct routes *routes_new(void)
{
    struct routes *routes = g_new(struct routes, 1);
    *routes = (struct routes){g_array_new(FALSE, TRUE, sizeof(struct step)),
                              g_array_new(FALSE, FALSE, sizeof(struct root)),
                              g_hash_table_new(turn_hash, turn_equal), .arena = arena_new()};
    g_array_set_size(routes->steps, NO_ROUTE + 1);
    return routes;
}

void routes_free(struct routes *routes)
{
    if (!routes)
        return;
    arena_free(routes->arena);
    g_hash_table_unref(routes->turns);
    g_array_unref(routes->roots);
    g_array_unref(routes->steps);
    g_free(routes);
}

uint32_t routes_end(const struct routes *routes)
{
    return routes->steps->len;
}

struct step *routes_step(const struct routes *routes, uint32_t route)
{
    return &g_array_index(routes->steps, struct step, route);
}

const struct root *routes_root_of(const struct routes *routes, uint32_t route)
{
    return &g_array_index(routes->roots, struct root, routes_step(routes, route)->root);
}

uint64_t routes_cut(const struct routes *routes)
{
    return routes->cut;
}

uint32_t routes_root(struct routes *routes, struct root root, bool is_users)
{
    uint32_t route = routes_end(routes);
    if (route == ROUTES_MAX) {
        routes->cut++;
        return route - 1;
    }
    struct step step = {root.label,         NO_ROUTE,          STEP_ROOT,           route,
                        routes->roots->len, .is_dotted = true, .is_users = is_users};
    g_array_append_val(routes->roots, root);
    g_array_append_val(routes->steps, step);
    return route;
}

/* A step to a type that the chain has taken before in the same way, or NO_ROUTE. */
static uint32_t earlier_step(const struct routes *routes, uint32_t from, const char *label)
{
    const struct step *last = routes_step(routes, from);
    unsigned nesting = 0;
    while (routes_step(routes, from)->sort == STEP_TYPE && nesting < NESTING_MAX)
        from = routes_step(routes, from)->parent, nesting++;
    for (const struct step *step = last; step->parent; step = routes_step(routes, step->parent)) {
        const struct step *before = routes_step(routes, step->parent);
        if (last->sort == STEP_TYPE && step->sort != STEP_TYPE)
            break;
        if (step->sort != STEP_TYPE || step->label != label)
            continue;
        bool is_same_way = before->sort == last->sort && before->label == last->label &&
                           (last->sort == STEP_TYPE || routes_step(routes, before->parent)->label ==
                                                           routes_step(routes, last->parent)->label);
        if (is_same_way || nesting == NESTING_MAX)
            return step - routes_step(routes, NO_ROUTE);
    }
    return NO_ROUTE;
}

static uint32_t add_step(struct routes *routes, uint32_t from, enum step_sort sort, const char *label)
{
    struct step step = *routes_step(routes, from);
    uint32_t route = routes_end(routes);
    bool is_dotted = step.is_dotted && (sort == STEP_NAME || (sort == STEP_TYPE && step.sort == STEP_NAME));
    if ((is_dotted && sort == STEP_NAME) || (sort == STEP_TYPE && step.sort == STEP_ROOT))
        step.holder = route;
    step.label = label;
    step.parent = from;
    step.sort = sort;
    step.depth++;
    step.is_dotted = is_dotted;
    step.is_guessed |= sort == STEP_GUESS;
    g_array_append_val(routes->steps, step);
    return route;
}

uint32_t routes_extend(struct routes *routes, uint32_t route, enum step_sort sort, const char *label)
{
    const struct step *last = routes_step(routes, route);
    struct turn turn = {label, route, NO_ROUTE, sort};
    const struct turn *known = g_hash_table_lookup(routes->turns, &turn);
    if (known)
        return known->to;
    turn.to = sort == STEP_TYPE ? earlier_step(routes, route, label) : NO_ROUTE;
    if (!turn.to &&
        (last->depth == DEPTH_MAX || routes_end(routes) >= ROUTES_MAX >> (last->depth >= SHORT_DEPTH))) {
        routes->cut++;
        return route;
    }
    turn.to = turn.to ? turn.to : add_step(routes, route, sort, label);
    g_hash_table_add(routes->turns, arena_copy(routes->arena, &turn, sizeof(turn)));
    return turn.to;
}

bool routes_are_in_line(const struct routes *routes, uint32_t a, uint32_t b)
{
    uint32_t upper = MIN(a, b), lower = MAX(a, b);
    while (lower > upper)
        lower = routes_step(routes, lower)->parent;
    return lower == upper;
}

char *route_frames(const struct routes *routes, uint32_t route)
{
    GString *text = g_string_new(routes_step(routes, route)->label);
    while ((route = routes_step(routes, route)->parent))
        g_string_prepend(g_string_prepend_c(text, ';'), routes_step(routes, route)->label);
    return g_string_free(text, FALSE);
}

char *route_name(const struct routes *routes, uint32_t route)
{
    const struct root *root = routes_root_of(routes, route);
    const struct step *step = routes_step(routes, routes_step(routes, route)->holder);
    if (step->sort != STEP_NAME)
        return g_strjoin(" ", root->label, step->sort == STEP_TYPE ? step->label : NULL, NULL);
    GString *text = g_string_new(step->label);
    while ((step = routes_step(routes, step->parent))->sort != STEP_ROOT) {
        if (step->sort == STEP_NAME)
            g_string_prepend(g_string_prepend_c(text, '.'), step->label);
    }
    if (root->prefix)
        g_string_prepend(g_string_prepend_c(text, '.'), root->prefix);
    return g_string_free(text, FALSE);
}
