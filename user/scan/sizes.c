#include "scan/sizes.h"

#include "hash.h"
#include "scan/conventions.h"
#include "scan/expression.h"

/* The smallest paths are added to their parents until no more than this many are left. */
#define LISTED_PATHS_MAX 32768
/* How many paths are followed again to find their containers and slots. */
#define RESOLVED_MAX 128

struct listing {
    struct walk *walk;
    const struct process_sizes *previous;
    struct process_sizes *sizes;
    uint32_t *indexes;  /* for each path of the walk, the listed path that its bytes went to, or NO_PARENT */
    GArray *walk_paths; /* for each listed path, its number in the walk */
};

static bool has_objects(const struct step *step)
{
    return step->kind == STEP_ROOT || step->kind == STEP_TYPE || step_is_native(step);
}

/* Returns the nearest path above this one that is a type or a root, or NO_PATH for a root. */
static uint32_t owner_path(const struct path_tree *paths, uint32_t path)
{
    do
        path = path_tree_step(paths, path)->parent;
    while (path && !has_objects(path_tree_step(paths, path)));
    return path;
}

static uint64_t id_below(uint64_t parent_id, const char *steps)
{
    return hash_mix(parent_id, g_str_hash(steps));
}

static const char *keep(struct listing *listing, char *taken_text)
{
    g_autofree char *text = taken_text;
    return g_string_chunk_insert_const(listing->sizes->texts, text);
}

/* Returns the index of the listed path, which it adds unless a path with the same steps is listed already. */
static uint32_t list_path(struct listing *listing, uint32_t path)
{
    struct walk *walk = listing->walk;
    struct process_sizes *sizes = listing->sizes;
    const struct step *step = path_tree_step(walk->paths, path);
    uint32_t owner = owner_path(walk->paths, path);
    GString *steps = g_string_new(NULL);
    for (uint32_t at = path; at != owner; at = path_tree_step(walk->paths, at)->parent)
        g_string_prepend(g_string_prepend(steps, path_tree_step(walk->paths, at)->label), owner ? ";" : "");
    struct path_size size = {.parent = owner ? listing->indexes[owner] : NO_PARENT,
                             .steps = keep(listing, g_string_free(steps, FALSE)),
                             .hold = path_tree_root_of(walk->paths, path)->hold};
    size.id = id_below(owner ? process_sizes_path(sizes, size.parent)->id : size.hold, size.steps);
    const struct path_size *known = process_sizes_find(sizes, size.id);
    if (known)
        return known - process_sizes_path(sizes, 0);
    size.type = owner ? g_string_chunk_insert_const(sizes->texts, step->label) : NULL;
    size.expression = expression_of(walk, path, sizes->texts);
    size.holder = keep(listing, path_name(walk->paths, path));
    size.is_native = step_is_native(step);
    size.is_item = owner && owner == step->parent && !size.is_native;
    const struct root *root = path_tree_root_of(walk->paths, path);
    size.is_local = root->is_thread;
    size.is_unnamed = !owner && root->hold == HOLD_REFERENCE && !root->prefix && !root->expression;
    size.is_in_table = owner && (process_sizes_path(sizes, size.parent)->is_in_table ||
                                 is_table_type(path_tree_step(walk->paths, owner)->label));
    size.is_in_graph = step->is_in_graph;
    size.is_estimated = step->is_estimated;
    size.is_library = !owner && root->is_library;
    size.is_graph_node = path_tree_step(walk->paths, step->parent)->kind == STEP_GRAPH;
    g_array_append_val(sizes->paths, size);
    g_array_append_val(listing->walk_paths, path);
    g_hash_table_insert(sizes->indexes, GSIZE_TO_POINTER(size.id), GUINT_TO_POINTER(sizes->paths->len));
    return sizes->paths->len - 1;
}

static void add_objects(struct walk *walk, uint32_t path, struct path_size *size)
{
    struct path_contents contents = *walk_contents(walk, path);
    size->count += contents.count;
    size->length += (int64_t)contents.length;
    size->has_small_views |=
        !size->is_native && are_small_views(contents.viewed_bytes, contents.storage_bytes);
    size->first = size->first ? size->first : contents.first;
    size->time_us = MAX(size->time_us, contents.time_us);
    if ((int64_t)contents.longest_length <= size->longest_length)
        return;
    size->longest = contents.longest;
    size->longest_length = (int64_t)contents.longest_length;
    uint32_t owner = owner_path(walk->paths, path);
    const char *name =
        owner ? path_tree_step(walk->paths, path_tree_step(walk->paths, path)->parent)->label : NULL;
    size->bound =
        (int64_t)bound_of_container(walk->scan, size->longest, walk_contents(walk, owner)->first, name);
}

static void list_paths(struct listing *listing)
{
    struct walk *walk = listing->walk;
    uint32_t end = path_tree_end(walk->paths);
    g_autofree uint64_t *tree_bytes = g_new0(uint64_t, end);
    for (uint32_t path = end - 1; path != NO_PATH; path--) {
        tree_bytes[path] += walk_contents(walk, path)->full_bytes;
        tree_bytes[path_tree_step(walk->paths, path)->parent] += tree_bytes[path];
    }
    uint64_t least_bytes = LISTED_PATH_BYTES_MIN / 2;
    for (uint32_t count = UINT32_MAX; count > LISTED_PATHS_MAX;) {
        least_bytes *= 2;
        count = 0;
        for (uint32_t path = NO_PATH + 1; path < end; path++)
            count += tree_bytes[path] >= least_bytes && has_objects(path_tree_step(walk->paths, path));
    }
    listing->indexes[NO_PATH] = NO_PARENT;
    for (uint32_t path = NO_PATH + 1; path < end; path++) {
        const struct step *step = path_tree_step(walk->paths, path);
        bool is_listed = tree_bytes[path] >= least_bytes && has_objects(step) &&
                         !path_tree_root_of(walk->paths, path)->is_transient;
        uint32_t index = listing->indexes[path] =
            is_listed ? list_path(listing, path) : listing->indexes[step->parent];
        if (index == NO_PARENT)
            continue;
        struct path_size *size = process_sizes_path(listing->sizes, index);
        size->bytes += (int64_t)walk_contents(walk, path)->full_bytes;
        size->tree_bytes += is_listed ? (int64_t)tree_bytes[path] : 0;
        if (is_listed)
            add_objects(walk, path, size);
    }
}

static char *frames_of(const struct process_sizes *sizes, const struct path_size *size)
{
    GString *frames = g_string_new(size->steps);
    while (size->parent != NO_PARENT) {
        size = process_sizes_path(sizes, size->parent);
        g_string_prepend(frames, size->steps);
    }
    return g_string_free(frames, FALSE);
}

/* Returns the path at which this scan found the first object of an earlier path, or NULL. */
static const struct path_size *path_of_first_object(struct listing *listing, const struct path_size *old)
{
    const struct node *node = old->type ? walk_find(listing->walk, old->first) : NULL;
    uint32_t index = node && node->state == NODE_CLAIMED ? listing->indexes[node->path] : NO_PARENT;
    const struct path_size *size = index == NO_PARENT ? NULL : process_sizes_path(listing->sizes, index);
    return size && g_strcmp0(size->type, old->type) == 0 ? size : NULL;
}

static struct holder identity_of(struct listing *listing, const struct path_size *size)
{
    return (struct holder){listing->sizes->program, keep(listing, g_strdup(size->holder)),
                           .hold = size->hold};
}

/*
 * An object is charged to the shortest path, so it can change paths while nothing is allocated. A path's
 * first object shows where the path has gone. Only as many bytes count as moved as the one path has lost and
 * the other has gained: a leak's newest item also moves, from a local variable that stays as large as it was.
 */
static void list_moves(struct listing *listing)
{
    const struct process_sizes *previous = listing->previous;
    struct process_sizes *sizes = listing->sizes;
    g_autofree uint64_t *destinations = g_new0(uint64_t, previous->paths->len);
    g_autofree int64_t *received = g_new0(int64_t, sizes->paths->len);
    for (guint i = 0; i < previous->paths->len; i++) {
        const struct path_size *old = process_sizes_path(previous, i),
                               *to = path_of_first_object(listing, old);
        if ((!to || to->id == old->id) && old->parent != NO_PARENT && destinations[old->parent])
            to = process_sizes_find(sizes, id_below(destinations[old->parent], old->steps));
        if (!to || to->id == old->id)
            continue;
        destinations[i] = to->id;
        const struct path_size *left = process_sizes_find(sizes, old->id),
                               *before = process_sizes_find(previous, to->id);
        int64_t *taken = &received[to - process_sizes_path(sizes, 0)];
        int64_t lost = old->bytes - (left ? left->bytes : 0),
                gained = to->bytes - (before ? before->bytes : 0);
        int64_t bytes = MIN(lost, gained - *taken);
        if (bytes <= 0)
            continue;
        *taken += bytes;
        struct path_move move = {old->id,
                                 to->id,
                                 bytes,
                                 (double)bytes / (double)old->bytes,
                                 identity_of(listing, old),
                                 identity_of(listing, to),
                                 keep(listing, frames_of(previous, old)),
                                 keep(listing, frames_of(sizes, to))};
        g_array_append_val(sizes->moves, move);
    }
}

/* Returns a container's gain since the previous scan, or its length if none of the path's is known. */
static int64_t gain_of(const struct container *container, const struct path_size *before)
{
    for (guint i = 0; before && before->containers && i < before->containers->len; i++) {
        const struct container *old = &g_array_index(before->containers, struct container, i);
        if (old->length_word.address == container->length_word.address)
            return container->length - old->length;
    }
    return container->length;
}

static int larger_gain_first(gconstpointer left, gconstpointer right, gpointer before)
{
    int64_t a = gain_of(left, before), b = gain_of(right, before);
    return (a < b) - (a > b);
}

/* Puts the container that has gained the most first, and names the path after it if the others gain little.
 */
static void choose_container(struct path_size *size, const struct path_size *before)
{
    g_array_sort_with_data(size->containers, larger_gain_first, (gpointer)before);
    if (!size->containers->len || !before || !before->containers)
        return;
    const struct container *first = &g_array_index(size->containers, struct container, 0);
    int64_t gain = gain_of(first, before);
    if (gain > 0 && gain >= (size->length - before->length) / 4 * 3)
        size->expression = first->expression;
}

struct ranked_path {
    int64_t weight;
    uint32_t index;
};

static int heavier_first(gconstpointer left, gconstpointer right)
{
    int64_t a = ((const struct ranked_path *)left)->weight, b = ((const struct ranked_path *)right)->weight;
    return (a < b) - (a > b);
}

/* Resolves the paths that have gained the most, or in a first scan the largest containers. */
static void resolve_paths(struct listing *listing)
{
    struct scan_stats stats = listing->walk->scan->stats;
    g_autoptr(GArray) ranked = g_array_new(FALSE, FALSE, sizeof(struct ranked_path));
    for (guint i = 0; i < listing->sizes->paths->len; i++) {
        const struct path_size *size = process_sizes_path(listing->sizes, i),
                               *before = process_sizes_find(listing->previous, size->id);
        int64_t gain = size->tree_bytes - (before ? before->tree_bytes : 0);
        if (size->is_native)
            continue;
        if (listing->previous ? gain > 0 || (before && size->length > before->length) : size->length > 0)
            g_array_append_vals(ranked, &(struct ranked_path){gain, i}, 1);
    }
    g_array_sort(ranked, heavier_first);
    for (guint i = 0; i < MIN(ranked->len, RESOLVED_MAX); i++) {
        uint32_t index = g_array_index(ranked, struct ranked_path, i).index;
        struct path_size *size = process_sizes_path(listing->sizes, index);
        mem_reader_refresh(listing->walk->scan->python.reader);
        expression_resolve(listing->walk, g_array_index(listing->walk_paths, uint32_t, index), size,
                           listing->sizes->texts);
        choose_container(size, process_sizes_find(listing->previous, size->id));
    }
    scan_forget_rereads(listing->walk->scan, &stats);
}

void sizes_list(struct walk *walk, const struct process_sizes *previous, struct process_sizes *sizes)
{
    g_autofree uint32_t *indexes = g_new0(uint32_t, path_tree_end(walk->paths));
    g_autoptr(GArray) walk_paths = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    struct listing listing = {walk, previous, sizes, indexes, walk_paths};
    list_paths(&listing);
    if (previous)
        list_moves(&listing);
    resolve_paths(&listing);
    for (guint i = 0; i < walk->descriptors->len; i++) {
        struct path_descriptor found = g_array_index(walk->descriptors, struct path_descriptor, i);
        if (indexes[found.path] != NO_PARENT)
            g_array_append_vals(sizes->descriptors, &(struct path_descriptor){found.fd, indexes[found.path]},
                                1);
    }
    g_autoptr(GList) matches = sample_lookup_matches(walk->lookup);
    for (const GList *link = matches; link; link = link->next) {
        const struct lookup_match *match = link->data;
        if (indexes[match->path] != NO_PARENT)
            g_array_append_vals(sizes->samples,
                                &(struct path_sample){match->key, indexes[match->path], match->bytes}, 1);
    }
}
