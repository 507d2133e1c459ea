#include "scan/aggregate.h"

#include "base/units.h"
#include "base/text.h"
#include "hash.h"
#include "scan/tensors.h"

/* What holds less is added to the frame above it. Each function of each library would be a line otherwise. */
#define LIBRARY_BYTES_MIN (16 << 10)
#define SHARED_BYTES_MIN 1024
#define CHAINS_MAX 100000

struct amounts {
    uint64_t bytes, objects;
};

struct tally {
    struct amounts own;
    uint64_t tree_bytes;   /* with all beneath it */
    uint64_t held_bytes;   /* the same, but only what has the same holder */
    uint32_t heaviest;     /* the next step that has most of those */
    uint64_t step_objects; /* `own` before anything was added to it */
    uint64_t inherited_objects;
    bool has_graph; /* it, or a step beneath it */
    uint32_t shown; /* the step that it is shown as: itself, or one above */
};

struct folding {
    const struct routes *routes;
    struct tally *tallies;
    GHashTable *shared; /* struct amounts, by route and other holder */
    struct holders *holders;
    const char *program, *process;
};

static gpointer pair_of(uint32_t route, uint32_t other)
{
    return GSIZE_TO_POINTER((uint64_t)route << 32 | other);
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

static void add_shared(GHashTable *shared, gpointer pair, struct amounts more)
{
    struct amounts *sum = g_hash_table_lookup(shared, pair);
    if (!sum)
        g_hash_table_insert(shared, pair, sum = g_new0(struct amounts, 1));
    add_amounts(sum, more);
}

/* All beneath an object stays as long as it does. That a method is running says nothing about its attributes.
 */
static uint32_t other_holder(const struct walk *walk, const struct node *node)
{
    const struct node *parent = node->parent == NO_NODE ? NULL : walk_node(walk, node->parent);
    if (node->other || !parent || !parent->other)
        return node->other;
    bool is_own_holder =
        routes_step(walk->routes, node->route)->holder != routes_step(walk->routes, parent->route)->holder;
    return is_own_holder && routes_root_of(walk->routes, parent->other)->is_thread ? NO_ROUTE : parent->other;
}

static void tally_nodes(struct folding *folding, struct walk *walk)
{
    for (guint i = 0; i < walk->order->len; i++) {
        struct node *node = walk_node(walk, g_array_index(walk->order, uint32_t, i));
        struct amounts amounts = {node->bytes, node->is_object && node->bytes};
        node->other = other_holder(walk, node);
        add_amounts(&folding->tallies[node->route].own, amounts);
        folding->tallies[node->route].step_objects +=
            amounts.objects && !(node->traits & (REFERENCE_IS_INNER | REFERENCE_IS_DETAIL));
        folding->tallies[node->route].inherited_objects += node->is_object && !node->bytes;
        if (node->other)
            add_shared(folding->shared, pair_of(node->route, node->other), amounts);
        walk->heap->facts.objects += (bool)node->is_object;
        walk->heap->facts.bytes += (int64_t)amounts.bytes;
    }
}

static bool is_graph_step(const struct step *step)
{
    return step->sort == STEP_TYPE && g_str_has_suffix(step->label, GRAPH_LABEL);
}

static void tally_upwards(struct folding *folding)
{
    for (uint32_t route = routes_end(folding->routes) - 1; route != NO_ROUTE; route--) {
        const struct step *step = routes_step(folding->routes, route);
        struct tally *tally = &folding->tallies[route], *above = &folding->tallies[step->parent];
        tally->tree_bytes += tally->own.bytes;
        tally->held_bytes += tally->own.bytes;
        tally->has_graph |= tally->own.bytes && is_graph_step(step);
        above->tree_bytes += tally->tree_bytes;
        above->has_graph |= tally->has_graph;
        if (step->holder == route)
            continue;
        above->held_bytes += tally->held_bytes;
        if (!above->heaviest || tally->held_bytes > folding->tallies[above->heaviest].held_bytes)
            above->heaviest = route;
    }
}

static uint32_t choose_shown(struct folding *folding, uint64_t least_bytes)
{
    uint32_t count = 0;
    for (uint32_t route = NO_ROUTE + 1; route < routes_end(folding->routes); route++) {
        const struct step *step = routes_step(folding->routes, route);
        struct tally *tally = &folding->tallies[route];
        uint32_t above = folding->tallies[step->parent].shown;
        bool is_worth_it =
            tally->tree_bytes >= MAX(least_bytes, step->is_users ? 0 : LIBRARY_BYTES_MIN) || tally->has_graph;
        tally->shown = !step->parent || (above == step->parent && is_worth_it) ? route : above;
        count += tally->shown == route && step->parent && tally->tree_bytes && !tally->has_graph;
    }
    return count;
}

/* The way that most of a holder's bytes lie: "list → 120 list → 600,000 dict". */
static char *describe_contents(const struct folding *folding, uint32_t holder)
{
    GString *text = g_string_new(NULL);
    enum step_sort before = STEP_ROOT;
    for (uint32_t route = holder; route; route = folding->tallies[route].heaviest) {
        const struct step *step = routes_step(folding->routes, route);
        const struct tally *tally = &folding->tallies[route];
        if (route != holder && !tally->has_graph &&
            3 * tally->held_bytes < folding->tallies[step->parent].held_bytes)
            break;
        if (step->sort == STEP_TYPE)
            g_string_append_printf(text, "%s%s%s%s", text->len ? CHAIN_ARROW : "",
                                   tally->step_objects > 1 ? as_count((double)tally->step_objects).text : "",
                                   tally->step_objects > 1 ? " " : "", step->label);
        else if (step->sort == STEP_NAME && before == STEP_TYPE)
            g_string_append_printf(text, ".%s", step->label);
        before = step->sort;
    }
    return g_string_free(text, FALSE);
}

/* A holder while it is added up. */
struct sum {
    struct holder holder;
    uint32_t other;
    uint64_t others_bytes;
};

static struct sum *sum_for(GHashTable *sums, const struct routes *routes, uint32_t route)
{
    gpointer key = GUINT_TO_POINTER(routes_step(routes, route)->holder);
    struct sum *sum = g_hash_table_lookup(sums, key);
    if (!sum)
        g_hash_table_insert(sums, key, sum = g_new0(struct sum, 1));
    return sum;
}

static void add_chain(struct folding *folding, uint32_t route, uint32_t other, struct amounts amounts)
{
    g_autofree char *frames = route_frames(folding->routes, route);
    g_autofree char *name = other ? route_name(folding->routes, other) : NULL;
    g_autofree char *text = g_strconcat(frames, other ? ";" ALSO_HELD_FRAME : NULL, name, "]", NULL);
    holders_add_chain(folding->holders,
                      (struct chain){folding->process, text, amounts.bytes, amounts.objects, 0});
}

/* Gives them lines of their own, and takes them out of their steps. */
static void export_shared(struct folding *folding, GHashTable *sums)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, folding->shared);
    gpointer pair;
    for (struct amounts *amounts; g_hash_table_iter_next(&iterator, &pair, (gpointer *)&amounts);) {
        uint32_t route = GPOINTER_TO_SIZE(pair) >> 32, other = GPOINTER_TO_SIZE(pair);
        struct tally *tally = &folding->tallies[route];
        if (tally->shown != route || amounts->bytes < SHARED_BYTES_MIN)
            continue;
        add_chain(folding, route, other, *amounts);
        add_amounts(&tally->own, (struct amounts){-amounts->bytes, -amounts->objects});
        struct sum *sum = sum_for(sums, folding->routes, route);
        sum->holder.shared_bytes += (int64_t)amounts->bytes;
        sum->other = amounts->bytes > sum->others_bytes ? other : sum->other;
        sum->others_bytes = MAX(sum->others_bytes, amounts->bytes);
    }
}

static void add_up_holders(struct folding *folding, GHashTable *sums)
{
    for (uint32_t route = NO_ROUTE + 1; route < routes_end(folding->routes); route++) {
        const struct step *step = routes_step(folding->routes, route);
        struct tally *tally = &folding->tallies[route];
        if (!tally->own.bytes)
            continue;
        struct holder *holder = &sum_for(sums, folding->routes, tally->shown)->holder;
        holder->inherited_objects += (int64_t)tally->inherited_objects;
        holder->bytes += (int64_t)tally->own.bytes;
        holder->objects += (int64_t)tally->own.objects;
        holder->guessed_bytes += step->is_guessed ? (int64_t)tally->own.bytes : 0;
        holder->graph_tensors += is_graph_step(step) ? (int64_t)tally->step_objects : 0;
        if (tally->shown != route)
            add_amounts(&folding->tallies[tally->shown].own, tally->own);
    }
}

/* Threads that run one function have holders of one name, and are still one process. */
static void export_holders(struct folding *folding, GHashTable *sums)
{
    g_autoptr(GHashTable) counted = g_hash_table_new(NULL, NULL);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, sums);
    gpointer key;
    for (struct sum *sum; g_hash_table_iter_next(&iterator, &key, (gpointer *)&sum);) {
        uint32_t route = GPOINTER_TO_UINT(key);
        g_autofree char *name = route_name(folding->routes, route),
                        *contents = describe_contents(folding, route);
        g_autofree char *other = sum->other ? route_name(folding->routes, sum->other) : g_strdup("");
        struct holder holder = sum->holder;
        holder.program = folding->program;
        holder.name = name;
        holder.hold = routes_root_of(folding->routes, route)->hold;
        holder.contents = contents;
        holder.other = other;
        struct holder *kept = holders_add(folding->holders, &holder);
        kept->processes += g_hash_table_add(counted, kept);
    }
}

void fold_walk(struct walk *walk, const char *program, const char *process, struct holders *holders)
{
    g_autofree struct tally *tallies = g_new0(struct tally, routes_end(walk->routes));
    g_autoptr(GHashTable) shared = g_hash_table_new_full(pair_hash, NULL, NULL, g_free);
    g_autoptr(GHashTable) sums = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    struct folding folding = {walk->routes, tallies, shared, holders, program, process};
    tally_nodes(&folding, walk);
    tally_upwards(&folding);
    for (uint64_t least_bytes = 1; choose_shown(&folding, least_bytes) > CHAINS_MAX;)
        least_bytes = MAX(2 * least_bytes, 256);
    add_up_holders(&folding, sums);
    export_shared(&folding, sums);
    for (uint32_t route = NO_ROUTE + 1; route < routes_end(walk->routes); route++) {
        if (tallies[route].shown == route && tallies[route].own.bytes)
            add_chain(&folding, route, NO_ROUTE, tallies[route].own);
    }
    export_holders(&folding, sums);
}
