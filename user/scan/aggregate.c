#include "scan/aggregate.h"

#include "base/text.h"
#include "base/units.h"
#include "hash.h"
#include "scan/shared.h"
#include "scan/tensors.h"

/*
 * A path under a library that holds less than this is merged into its parent. Otherwise every function of
 * every library would get a line of folded stacks.
 */
#define LIBRARY_BYTES_MIN (16 << 10)
/* A second holder is reported only if it refers to this much of a path. */
#define SHARED_BYTES_MIN 1024
/* The smallest paths are merged into their parents until no more than this many are left. */
#define PATHS_MAX 100000
#define NODE_KINDS_SHOWN 3

struct amounts {
    uint64_t bytes, objects;
};

struct path_totals {
    struct amounts own;         /* of the objects that are charged to exactly this path */
    uint64_t tree_bytes;        /* of this path and all its descendants */
    uint64_t held_bytes;        /* the same, but only of descendants that have the same holder */
    uint32_t heaviest;          /* the child with the most `held_bytes` under the same holder */
    uint64_t step_objects;      /* objects of this step's own type, without inner parts or merged paths */
    uint64_t inherited_objects; /* objects on pages shared with the parent process */
    bool has_graph;             /* this path or a descendant has tensors with an autograd graph */
    uint32_t shown;             /* the path that it is reported under: itself or an ancestor */
};

struct aggregation {
    const struct path_tree *paths;
    struct path_totals *all_totals; /* indexed by path */
    GHashTable *shared;             /* struct amounts, by pair_of() a path and its second holder */
    struct holders *holders;
    const char *program, *process;
};

static gpointer pair_of(uint32_t path, uint32_t other)
{
    return GSIZE_TO_POINTER((uint64_t)path << 32 | other);
}

static guint pair_hash(gconstpointer pair)
{
    return hash_mix((uintptr_t)pair, 0);
}

static void add_amounts(struct amounts *sum, struct amounts more)
{
    sum->bytes += more.bytes;
    sum->objects += more.objects;
}

static void add_shared(void *context, uint32_t path, uint32_t other, uint64_t bytes, uint64_t objects)
{
    GHashTable *shared = context;
    struct amounts *sum = g_hash_table_lookup(shared, pair_of(path, other));
    if (!sum)
        g_hash_table_insert(shared, pair_of(path, other), sum = g_new0(struct amounts, 1));
    add_amounts(sum, (struct amounts){bytes, objects});
}

/* Fills in `shared` for the paths that are shown and large enough to be reported as shared. */
static void measure_shared(struct aggregation *aggregation, struct walk *walk)
{
    g_autofree bool *is_wanted = g_new0(bool, path_tree_end(walk->paths));
    for (uint32_t path = NO_PATH + 1; path < path_tree_end(walk->paths); path++) {
        const struct path_totals *totals = &aggregation->all_totals[path];
        is_wanted[path] = totals->shown == path && totals->tree_bytes >= SHARED_BYTES_MIN;
    }
    shared_measure(walk, is_wanted, add_shared, aggregation->shared);
}

static void copy_contents(struct aggregation *aggregation, struct walk *walk)
{
    for (uint32_t path = NO_PATH + 1; path < path_tree_end(walk->paths); path++) {
        const struct path_contents *contents = walk_contents(walk, path);
        aggregation->all_totals[path] =
            (struct path_totals){{contents->bytes, contents->objects},
                                 .step_objects = contents->step_objects,
                                 .inherited_objects = contents->inherited_objects};
    }
}

static bool is_graph_step(const struct step *step)
{
    return step->kind == STEP_TYPE && g_str_has_suffix(step->label, GRAPH_LABEL);
}

/* A child has a higher number than its parent, so one pass in descending order sums every subtree. */
static void add_up_towards_roots(struct aggregation *aggregation)
{
    for (uint32_t path = path_tree_end(aggregation->paths) - 1; path != NO_PATH; path--) {
        const struct step *step = path_tree_step(aggregation->paths, path);
        struct path_totals *totals = &aggregation->all_totals[path],
                           *above = &aggregation->all_totals[step->parent];
        totals->tree_bytes += totals->own.bytes;
        totals->held_bytes += totals->own.bytes;
        totals->has_graph |= totals->own.bytes && is_graph_step(step);
        above->tree_bytes += totals->tree_bytes;
        above->has_graph |= totals->has_graph;
        if (step->holder == path)
            continue;
        above->held_bytes += totals->held_bytes;
        if (!above->heaviest || totals->held_bytes > aggregation->all_totals[above->heaviest].held_bytes)
            above->heaviest = path;
    }
}

/*
 * Sets each path's `shown`, and returns how many paths count against PATHS_MAX. Roots and paths that lead to
 * an autograd graph are always shown, and do not count.
 */
static uint32_t choose_shown(struct aggregation *aggregation, uint64_t min_bytes)
{
    uint32_t count = 0;
    for (uint32_t path = NO_PATH + 1; path < path_tree_end(aggregation->paths); path++) {
        const struct step *step = path_tree_step(aggregation->paths, path);
        struct path_totals *totals = &aggregation->all_totals[path];
        uint32_t above = aggregation->all_totals[step->parent].shown;
        bool is_large_enough =
            totals->tree_bytes >= MAX(min_bytes, step->is_user_code ? 0 : LIBRARY_BYTES_MIN) ||
            totals->has_graph;
        totals->shown = !step->parent || (above == step->parent && is_large_enough) ? path : above;
        count += totals->shown == path && step->parent && totals->tree_bytes && !totals->has_graph;
    }
    return count;
}

/*
 * Describes where most of a holder's bytes are, such as "list → 120 list → 600,000 dict". It follows the
 * heaviest child while that has a third of its parent's bytes or leads to an autograd graph.
 */
static char *describe_contents(const struct aggregation *aggregation, uint32_t holder)
{
    GString *text = g_string_new(NULL);
    enum step_kind before = STEP_ROOT;
    for (uint32_t path = holder; path; path = aggregation->all_totals[path].heaviest) {
        const struct step *step = path_tree_step(aggregation->paths, path);
        const struct path_totals *totals = &aggregation->all_totals[path];
        if (step->kind == STEP_GRAPH ||
            (path != holder && !totals->has_graph &&
             3 * totals->held_bytes < aggregation->all_totals[step->parent].held_bytes))
            break;
        if (step->kind == STEP_NATIVE &&
            3 * aggregation->all_totals[totals->heaviest].held_bytes < totals->held_bytes)
            g_string_append_printf(text, "%snative memory", text->len ? PATH_ARROW : "");
        else if (step->kind == STEP_TYPE || step->kind == STEP_CLASS)
            g_string_append_printf(text, "%s%s%s%s", text->len ? PATH_ARROW : "",
                                   totals->step_objects > 1 ? as_count((double)totals->step_objects).text
                                                            : "",
                                   totals->step_objects > 1 ? " " : "", step->label);
        else if ((step->kind == STEP_NAME || step->kind == STEP_MEMBER) && before == STEP_TYPE)
            g_string_append_printf(text, ".%s", step->label);
        before = step->kind;
    }
    return g_string_free(text, FALSE);
}

/* A holder while it is being added up. */
struct holder_sum {
    struct holder holder;
    uint32_t other;       /* the second holder with the largest share of one of its paths */
    uint64_t other_bytes; /* the size of that share */
    uint64_t storage_bytes, viewed_bytes;
    struct short_text id;    /* empty until id_of() is called */
    GHashTable *node_counts; /* the nodes of its graphs by their label, or NULL */
};

static void holder_sum_free(gpointer sum)
{
    g_clear_pointer(&((struct holder_sum *)sum)->node_counts, g_hash_table_unref);
    g_free(sum);
}

static int commonest_first(gconstpointer left, gconstpointer right, gpointer counts)
{
    gsize a = GPOINTER_TO_SIZE(g_hash_table_lookup(counts, left)),
          b = GPOINTER_TO_SIZE(g_hash_table_lookup(counts, right));
    return a != b ? (a < b) - (a > b) : strcmp(left, right);
}

static char *describe_nodes(GHashTable *counts)
{
    GString *text = g_string_new(NULL);
    g_autoptr(GList) labels =
        counts ? g_list_sort_with_data(g_hash_table_get_keys(counts), commonest_first, counts) : NULL;
    const GList *link = labels;
    for (int i = 0; link && i < NODE_KINDS_SHOWN; i++, link = link->next)
        g_string_append_printf(
            text, "%s%s %s", i ? ", " : "",
            as_count((double)GPOINTER_TO_SIZE(g_hash_table_lookup(counts, link->data))).text,
            (const char *)link->data);
    return g_string_free(text, FALSE);
}

static void add_native_memory(struct holder_sum *sum, struct walk *walk, uint32_t path)
{
    const struct step *step = path_tree_step(walk->paths, path);
    const struct path_contents *contents = walk_contents(walk, path);
    sum->holder.estimated_bytes += step->is_estimated ? (int64_t)contents->bytes : 0;
    if (!step->is_in_graph) {
        sum->storage_bytes += contents->storage_bytes;
        sum->viewed_bytes += step->is_estimated ? contents->storage_bytes : contents->viewed_bytes;
        sum->holder.has_shared_storage |= contents->has_shared_storage;
        return;
    }
    sum->holder.graph_bytes += (int64_t)contents->bytes;
    if (path_tree_step(walk->paths, step->parent)->kind != STEP_GRAPH || !contents->step_objects)
        return;
    sum->holder.graph_nodes += contents->step_objects;
    sum->node_counts = sum->node_counts ? sum->node_counts : g_hash_table_new(NULL, NULL);
    gsize count =
        GPOINTER_TO_SIZE(g_hash_table_lookup(sum->node_counts, step->label)) + contents->step_objects;
    g_hash_table_insert(sum->node_counts, (gpointer)step->label, GSIZE_TO_POINTER(count));
}

static struct holder_sum *sum_for(GHashTable *sums, const struct path_tree *paths, uint32_t path)
{
    gpointer key = GUINT_TO_POINTER(path_tree_step(paths, path)->holder);
    struct holder_sum *sum = g_hash_table_lookup(sums, key);
    if (!sum)
        g_hash_table_insert(sums, key, sum = g_new0(struct holder_sum, 1));
    return sum;
}

static const char *id_of(const struct aggregation *aggregation, GHashTable *sums, uint32_t path)
{
    struct holder_sum *sum = sum_for(sums, aggregation->paths, path);
    if (!*sum->id.text) {
        g_autofree char *name = path_name(aggregation->paths, path);
        sum->id = holder_id(aggregation->program, name, path_tree_root_of(aggregation->paths, path)->hold);
    }
    return sum->id.text;
}

static void add_path(struct aggregation *aggregation, GHashTable *sums, uint32_t path, uint32_t other,
                     struct amounts amounts)
{
    g_autofree char *frames = path_frames(aggregation->paths, path);
    g_autofree char *name = other ? path_name(aggregation->paths, other) : NULL;
    g_autofree char *text = g_strconcat(frames, other ? ";" ALSO_HELD_FRAME : NULL, name, "]", NULL);
    holders_add_path(aggregation->holders,
                     (struct reference_path){aggregation->process, text, amounts.bytes, amounts.objects,
                                             .holder_id = id_of(aggregation, sums, path)});
}

/*
 * Moves the bytes that a second holder also refers to out of their paths, and into paths that end in [also
 * held by NAME].
 */
static void export_shared(struct aggregation *aggregation, GHashTable *sums)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, aggregation->shared);
    gpointer pair;
    for (struct amounts *amounts; g_hash_table_iter_next(&iterator, &pair, (gpointer *)&amounts);) {
        uint32_t path = GPOINTER_TO_SIZE(pair) >> 32, other = GPOINTER_TO_SIZE(pair);
        struct path_totals *totals = &aggregation->all_totals[path];
        /* The two were measured at different moments. */
        *amounts = (struct amounts){MIN(amounts->bytes, totals->own.bytes),
                                    MIN(amounts->objects, totals->own.objects)};
        if (amounts->bytes < SHARED_BYTES_MIN)
            continue;
        add_path(aggregation, sums, path, other, *amounts);
        add_amounts(&totals->own, (struct amounts){-amounts->bytes, -amounts->objects});
        struct holder_sum *sum = sum_for(sums, aggregation->paths, path);
        sum->holder.shared_bytes += (int64_t)amounts->bytes;
        sum->other = amounts->bytes > sum->other_bytes ? other : sum->other;
        sum->other_bytes = MAX(sum->other_bytes, amounts->bytes);
    }
}

/* Adds each path to its holder, and merges each path that is not shown into the one that it is shown as. */
static void add_up_holders(struct aggregation *aggregation, struct walk *walk, GHashTable *sums)
{
    for (uint32_t path = NO_PATH + 1; path < path_tree_end(aggregation->paths); path++) {
        const struct step *step = path_tree_step(aggregation->paths, path);
        struct path_totals *totals = &aggregation->all_totals[path];
        if (!totals->own.bytes)
            continue;
        struct holder_sum *sum = sum_for(sums, aggregation->paths, totals->shown);
        struct holder *holder = &sum->holder;
        add_native_memory(sum, walk, path);
        holder->inherited_objects += (int64_t)totals->inherited_objects;
        holder->bytes += (int64_t)totals->own.bytes;
        holder->objects += (int64_t)totals->own.objects;
        holder->guessed_bytes += step->is_guessed ? (int64_t)totals->own.bytes : 0;
        holder->graph_tensors += is_graph_step(step) ? (int64_t)totals->step_objects : 0;
        if (totals->shown != path)
            add_amounts(&aggregation->all_totals[totals->shown].own, totals->own);
    }
}

/*
 * Several holders can have the same name, as when threads run the same function. holders_add() merges them,
 * and this process is counted only once for the result.
 */
static void export_holders(struct aggregation *aggregation, GHashTable *sums)
{
    g_autoptr(GHashTable) counted = g_hash_table_new(NULL, NULL);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, sums);
    gpointer key;
    for (struct holder_sum *sum; g_hash_table_iter_next(&iterator, &key, (gpointer *)&sum);) {
        uint32_t path = GPOINTER_TO_UINT(key);
        g_autofree char *name = path_name(aggregation->paths, path),
                        *contents = describe_contents(aggregation, path);
        g_autofree char *other = sum->other ? path_name(aggregation->paths, sum->other) : g_strdup("");
        struct holder holder = sum->holder;
        holder.program = aggregation->program;
        holder.name = name;
        holder.id = id_of(aggregation, sums, path);
        holder.hold = path_tree_root_of(aggregation->paths, path)->hold;
        holder.contents = contents;
        holder.other = other;
        g_autofree char *kinds = describe_nodes(sum->node_counts);
        holder.graph_kinds = kinds;
        if (are_small_views(sum->viewed_bytes, sum->storage_bytes))
            holder.unviewed_bytes = MIN((int64_t)(sum->storage_bytes - sum->viewed_bytes), holder.bytes);
        struct holder *kept = holders_add(aggregation->holders, &holder);
        kept->processes += g_hash_table_add(counted, kept);
    }
}

void aggregate_walk(struct walk *walk, const char *program, const char *process, struct holders *holders)
{
    g_autofree struct path_totals *all_totals = g_new0(struct path_totals, path_tree_end(walk->paths));
    g_autoptr(GHashTable) shared = g_hash_table_new_full(pair_hash, NULL, NULL, g_free);
    g_autoptr(GHashTable) sums = g_hash_table_new_full(NULL, NULL, NULL, holder_sum_free);
    struct aggregation aggregation = {walk->paths, all_totals, shared, holders, program, process};
    copy_contents(&aggregation, walk);
    add_up_towards_roots(&aggregation);
    for (uint64_t min_bytes = 1; choose_shown(&aggregation, min_bytes) > PATHS_MAX;)
        min_bytes = MAX(2 * min_bytes, 256);
    measure_shared(&aggregation, walk);
    add_up_holders(&aggregation, walk, sums);
    export_shared(&aggregation, sums);
    for (uint32_t path = NO_PATH + 1; path < path_tree_end(walk->paths); path++) {
        if (all_totals[path].shown == path && all_totals[path].own.bytes)
            add_path(&aggregation, sums, path, NO_PATH, all_totals[path].own);
    }
    export_holders(&aggregation, sums);
}
