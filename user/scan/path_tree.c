#include "scan/path_tree.h"

#include <assert.h>

#include "base/arena.h"
#include "hash.h"

/* After this many directly nested containers, one whose type is already among them is folded back. */
#define NESTING_MAX 4
/*
 * Paths deeper than this may use only half of the tree. Otherwise one tangled structure could fill it, and
 * leave no room for the names under later roots.
 */
#define SHORT_DEPTH 6
#define RECENT_EDGES 251
#define PATHS_MAX (1U << PATH_BITS)

/* A cached result of path_tree_extend(). `to` is a child of `from`, unless the path was folded back. */
struct edge {
    const char *label;
    uint32_t from, to;
    enum step_kind kind;
};

struct path_tree {
    GArray *steps, *roots;
    GHashTable *edges;                /* a set of struct edge */
    struct arena *arena;              /* the memory of the edges */
    struct edge recent[RECENT_EDGES]; /* a direct-mapped table in front of `edges` */
    uint64_t cut;                     /* roots and steps that could not be added */
};

static guint edge_hash(gconstpointer key)
{
    const struct edge *edge = key;
    return hash_mix((uintptr_t)edge->label, edge->from);
}

static gboolean edge_equal(gconstpointer left, gconstpointer right)
{
    const struct edge *a = left, *b = right;
    return a->label == b->label && a->from == b->from && a->kind == b->kind;
}

struct path_tree *path_tree_new(void)
{
    struct path_tree *paths = g_new(struct path_tree, 1);
    *paths = (struct path_tree){g_array_new(FALSE, TRUE, sizeof(struct step)),
                                g_array_new(FALSE, FALSE, sizeof(struct root)),
                                g_hash_table_new(edge_hash, edge_equal), .arena = arena_new()};
    g_array_set_size(paths->steps, NO_PATH + 1);
    return paths;
}

void path_tree_free(struct path_tree *paths)
{
    if (!paths)
        return;
    arena_free(paths->arena);
    g_hash_table_unref(paths->edges);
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
    assert(path < paths->steps->len);
    return &g_array_index(paths->steps, struct step, path);
}

const struct root *path_tree_root_of(const struct path_tree *paths, uint32_t path)
{
    return &g_array_index(paths->roots, struct root, path_tree_step(paths, path)->root);
}

uint64_t path_tree_cut_count(const struct path_tree *paths)
{
    return paths->cut;
}

uint32_t path_tree_add_root(struct path_tree *paths, struct root root, bool is_user_code)
{
    uint32_t path = path_tree_end(paths);
    if (path == PATHS_MAX) {
        paths->cut++;
        return path - 1;
    }
    struct step step = {
        root.label,        NO_PATH,           STEP_ROOT,           path,
        paths->roots->len, .is_dotted = true, .is_variable = true, .is_user_code = is_user_code};
    g_array_append_val(paths->roots, root);
    g_array_append_val(paths->steps, step);
    return path;
}

/*
 * Decides whether a step to the type `label` repeats part of the path `from`. Returns the earlier step to
 * that type, or NO_PATH if there is none.
 *
 * After a name, the earlier step must follow the same attribute of the same type, as in
 * Node;next;Node;next;Node. After a type, only the nested containers at the end of the path are searched, and
 * the earlier step must follow the same type, unless the nesting has reached NESTING_MAX.
 */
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
        bool has_same_context = before->kind == last->kind && before->label == last->label &&
                                (last->kind == STEP_TYPE || path_tree_step(paths, before->parent)->label ==
                                                                path_tree_step(paths, last->parent)->label);
        if (has_same_context || nesting == NESTING_MAX)
            return step - path_tree_step(paths, NO_PATH);
    }
    return NO_PATH;
}

static uint32_t add_step(struct path_tree *paths, uint32_t from, enum step_kind kind, const char *label)
{
    struct step step = *path_tree_step(paths, from);
    uint32_t path = path_tree_end(paths);
    /* A dotted name alternates between names and types. An item of a container or a guess ends it. */
    bool is_dotted = step.is_dotted && (kind == STEP_NAME || (kind == STEP_TYPE && step.kind == STEP_NAME));
    if ((is_dotted && kind == STEP_NAME) || (kind == STEP_TYPE && step.kind == STEP_ROOT))
        step.holder = path;
    step.is_variable &= kind == STEP_TYPE ? step.kind == STEP_NAME || step.kind == STEP_MEMBER
                                          : kind == STEP_NAME || kind == STEP_MEMBER;
    step.label = label;
    step.parent = from;
    step.kind = kind;
    step.depth++;
    step.is_dotted = is_dotted;
    step.is_guessed |= kind == STEP_GUESS;
    step.is_in_graph |= kind == STEP_GRAPH;
    step.is_estimated |= kind == STEP_NATIVE;
    g_array_append_val(paths->steps, step);
    return path;
}

uint32_t path_tree_extend(struct path_tree *paths, uint32_t path, enum step_kind kind, const char *label)
{
    assert(kind != STEP_ROOT);
    const struct step *last = path_tree_step(paths, path);
    struct edge edge = {label, path, NO_PATH, kind};
    struct edge *recent = &paths->recent[((uintptr_t)label + path) % RECENT_EDGES];
    const struct edge *known = edge_equal(recent, &edge) ? recent : g_hash_table_lookup(paths->edges, &edge);
    if (known)
        return (*recent = *known).to;
    edge.to = kind == STEP_TYPE ? earlier_step(paths, path, label) : NO_PATH;
    if (!edge.to && (last->depth == PATH_DEPTH_MAX ||
                     path_tree_end(paths) >= PATHS_MAX >> (last->depth >= SHORT_DEPTH))) {
        paths->cut++;
        return path;
    }
    edge.to = edge.to ? edge.to : add_step(paths, path, kind, label);
    g_hash_table_add(paths->edges, arena_copy(paths->arena, &edge, sizeof(edge)));
    return edge.to;
}

bool path_tree_is_prefix(const struct path_tree *paths, uint32_t a, uint32_t b)
{
    /* An ancestor always has a lower number than its descendants. */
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
