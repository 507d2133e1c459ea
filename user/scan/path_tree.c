#include "scan/path_tree.h"

#include "base/arena.h"
#include "hash.h"

#define DEPTH_MAX 64
/* Containers in containers, before those of one type are taken together. */
#define NESTING_MAX 4
/* One tangle must not take the names from all later roots, so half of the steps are kept for short chains. */
#define SHORT_DEPTH 6
#define PATHS_MAX (1U << PATH_BITS)

struct turn {
    const char *label;
    uint32_t from, to;
    enum step_kind kind;
};

struct path_tree {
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
    return a->label == b->label && a->from == b->from && a->kind == b->kind;
}

struct path_tree *path_tree_new(void)
{
    struct path_tree *paths = g_new(struct path_tree, 1);
    *paths = (struct path_tree){g_array_new(FALSE, TRUE, sizeof(struct step)),
                                g_array_new(FALSE, FALSE, sizeof(struct root)),
                                g_hash_table_new(turn_hash, turn_equal), .arena = arena_new()};
    g_array_set_size(paths->steps, NO_PATH + 1);
    return paths;
}

void path_tree_free(struct path_tree *paths)
{
    if (!paths)
        return;
    arena_free(paths->arena);
    g_hash_table_unref(paths->turns);
    g_array_unref(paths->roots);
    g_array_unref(paths->steps);
    g_free(paths);
}

uint32_t path_tree_end(const struct path_tree *paths)
{
    return paths->steps->len;
}

struct step *path_tree_step(const struct path_tree *paths, uint32_t path)
{
    return &g_array_index(paths->steps, struct step, path);
}

const struct root *path_tree_root_of(const struct path_tree *paths, uint32_t path)
{
    return &g_array_index(paths->roots, struct root, path_tree_step(paths, path)->root);
}

uint64_t path_tree_cut(const struct path_tree *paths)
{
    return paths->cut;
}

uint32_t path_tree_root(struct path_tree *paths, struct root root, bool is_users)
{
    uint32_t path = path_tree_end(paths);
    if (path == PATHS_MAX) {
        paths->cut++;
        return path - 1;
    }
    struct step step = {root.label,        NO_PATH,           STEP_ROOT,           path,
                        paths->roots->len, .is_dotted = true, .is_users = is_users};
    g_array_append_val(paths->roots, root);
    g_array_append_val(paths->steps, step);
    return path;
}

/* A step to a type that the chain has taken before in the same way, or NO_PATH. */
static uint32_t earlier_step(const struct path_tree *paths, uint32_t from, const char *label)
{
    const struct step *last = path_tree_step(paths, from);
    unsigned nesting = 0;
    while (path_tree_step(paths, from)->kind == STEP_TYPE && nesting < NESTING_MAX)
        from = path_tree_step(paths, from)->parent, nesting++;
    for (const struct step *step = last; step->parent; step = path_tree_step(paths, step->parent)) {
        const struct step *before = path_tree_step(paths, step->parent);
        if (last->kind == STEP_TYPE && step->kind != STEP_TYPE)
            break;
        if (step->kind != STEP_TYPE || step->label != label)
            continue;
        bool is_same_way = before->kind == last->kind && before->label == last->label &&
                           (last->kind == STEP_TYPE || path_tree_step(paths, before->parent)->label ==
                                                           path_tree_step(paths, last->parent)->label);
        if (is_same_way || nesting == NESTING_MAX)
            return step - path_tree_step(paths, NO_PATH);
    }
    return NO_PATH;
}

static uint32_t add_step(struct path_tree *paths, uint32_t from, enum step_kind kind, const char *label)
{
    struct step step = *path_tree_step(paths, from);
    uint32_t path = path_tree_end(paths);
    bool is_dotted = step.is_dotted && (kind == STEP_NAME || (kind == STEP_TYPE && step.kind == STEP_NAME));
    if ((is_dotted && kind == STEP_NAME) || (kind == STEP_TYPE && step.kind == STEP_ROOT))
        step.holder = path;
    step.label = label;
    step.parent = from;
    step.kind = kind;
    step.depth++;
    step.is_dotted = is_dotted;
    step.is_guessed |= kind == STEP_GUESS;
    g_array_append_val(paths->steps, step);
    return path;
}

uint32_t path_tree_extend(struct path_tree *paths, uint32_t path, enum step_kind kind, const char *label)
{
    const struct step *last = path_tree_step(paths, path);
    struct turn turn = {label, path, NO_PATH, kind};
    const struct turn *known = g_hash_table_lookup(paths->turns, &turn);
    if (known)
        return known->to;
    turn.to = kind == STEP_TYPE ? earlier_step(paths, path, label) : NO_PATH;
    if (!turn.to &&
        (last->depth == DEPTH_MAX || path_tree_end(paths) >= PATHS_MAX >> (last->depth >= SHORT_DEPTH))) {
        paths->cut++;
        return path;
    }
    turn.to = turn.to ? turn.to : add_step(paths, path, kind, label);
    g_hash_table_add(paths->turns, arena_copy(paths->arena, &turn, sizeof(turn)));
    return turn.to;
}

bool path_tree_is_prefix(const struct path_tree *paths, uint32_t a, uint32_t b)
{
    uint32_t upper = MIN(a, b), lower = MAX(a, b);
    while (lower > upper)
        lower = path_tree_step(paths, lower)->parent;
    return lower == upper;
}

char *path_frames(const struct path_tree *paths, uint32_t path)
{
    GString *text = g_string_new(path_tree_step(paths, path)->label);
    while ((path = path_tree_step(paths, path)->parent))
        g_string_prepend(g_string_prepend_c(text, ';'), path_tree_step(paths, path)->label);
    return g_string_free(text, FALSE);
}

char *path_name(const struct path_tree *paths, uint32_t path)
{
    const struct root *root = path_tree_root_of(paths, path);
    const struct step *step = path_tree_step(paths, path_tree_step(paths, path)->holder);
    if (step->kind != STEP_NAME)
        return g_strjoin(" ", root->label, step->kind == STEP_TYPE ? step->label : NULL, NULL);
    GString *text = g_string_new(step->label);
    while ((step = path_tree_step(paths, step->parent))->kind != STEP_ROOT) {
        if (step->kind == STEP_NAME)
            g_string_prepend(g_string_prepend_c(text, '.'), step->label);
    }
    if (root->prefix)
        g_string_prepend(g_string_prepend_c(text, '.'), root->prefix);
    return g_string_free(text, FALSE);
}
