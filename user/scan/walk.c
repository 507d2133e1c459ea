#include "scan/walk.h"

#include "page_sampler.h"

/* Each region has a table of its own, whose keys GLib can then keep in 32 bits. */
#define REGION_BITS 20
#define ADDRESS_BITS 47
/* A long queue is taken in the order of its pages, so many at a time, or each object would cost a read. */
#define BATCH_BITS 20
#define SORTED_BATCH_MIN 2048
#define PROGRESS_STEP 1024

static GHashTable *region_of(struct walk *walk, uint64_t address)
{
    if (!walk->region || walk->region_number != address >> REGION_BITS) {
        walk->region_number = address >> REGION_BITS;
        walk->region = g_hash_table_lookup(walk->regions, GSIZE_TO_POINTER(walk->region_number));
    }
    return walk->region;
}

static gpointer key_of(uint64_t address)
{
    return GUINT_TO_POINTER(address % (1U << REGION_BITS));
}

struct node *walk_find(struct walk *walk, uint64_t address)
{
    GHashTable *region = region_of(walk, address);
    guint place = region ? GPOINTER_TO_UINT(g_hash_table_lookup(region, key_of(address))) : 0;
    return place ? walk_node(walk, place - 1) : NULL;
}

struct node *walk_add(struct walk *walk, uint64_t address)
{
    if (walk->nodes->len >= walk->nodes_max) {
        scan_stop(walk->scan, GAP_ROOM);
        return NULL;
    }
    if (!region_of(walk, address)) {
        walk->region = g_hash_table_new(NULL, NULL);
        g_hash_table_insert(walk->regions, GSIZE_TO_POINTER(walk->region_number), walk->region);
    }
    g_array_append_vals(walk->nodes, &(struct node){.address = address}, 1);
    g_hash_table_insert(walk->region, key_of(address), GUINT_TO_POINTER(walk->nodes->len));
    return walk_node(walk, walk->nodes->len - 1);
}

static void set_state(struct walk *walk, struct node *node, enum node_state state)
{
    uint32_t number = node - walk_node(walk, 0);
    node->state = state;
    g_array_append_val(state == NODE_CLAIMED ? walk->order : walk->offered, number);
}

static uint32_t path_by(struct walk *walk, const char *name, unsigned flags)
{
    if (flags & REFERENCE_IS_DETAIL)
        return walk->path;
    if (flags & REFERENCE_IS_GUESSED)
        return path_tree_extend(walk->paths, walk->path, STEP_GUESS, "[guessed]");
    return name ? path_tree_extend(walk->paths, walk->path, STEP_NAME, name) : walk->path;
}

/* Links back to a parent go when their holder does, and a callee's arguments when it returns. */
static void note_other(struct walk *walk, struct node *node, const char *name)
{
    const struct path_tree *paths = walk->paths;
    if (!walk->notes_others || walk->is_current_detail || node->other || node->is_pinned ||
        (!name && node->path == walk->path) ||
        (path_tree_root_of(paths, node->path)->is_thread && path_tree_root_of(paths, walk->path)->is_thread))
        return;
    uint32_t path = path_tree_step(paths, walk->path)->is_dotted ? path_by(walk, name, 0) : walk->path;
    uint32_t other = path_tree_step(paths, path)->holder;
    if (!path_tree_is_prefix(paths, path_tree_step(paths, node->path)->holder, other))
        node->other = other;
}

/* Returns the node if this reference has got it. */
static struct node *reach(struct walk *walk, uint64_t address, const char *name, unsigned flags)
{
    bool is_minor = flags & REFERENCE_IS_MINOR;
    struct node *node = walk_find(walk, address);
    if (node && node->state > (is_minor ? NODE_UNREACHED : NODE_OFFERED)) {
        if (!is_minor && node->state == NODE_CLAIMED)
            note_other(walk, node, name);
        return NULL;
    }
    if (!node && flags & REFERENCE_IS_UNCHECKED && !type_if_object(walk->scan, address))
        return NULL;
    flags |= walk->is_current_detail ? REFERENCE_IS_DETAIL : 0;
    node = node ? node : walk_add(walk, address);
    if (!node)
        return NULL;
    node->path = path_by(walk, name, flags);
    node->parent = walk->current;
    node->flags = flags;
    set_state(walk, node, is_minor ? NODE_OFFERED : NODE_CLAIMED);
    return node;
}

static void on_reference(struct visitor *visitor, uint64_t object, const char *name, unsigned flags)
{
    struct walk *walk = (struct walk *)visitor;
    if (object % WORD || object >> ADDRESS_BITS)
        walk->scan->stats.gaps[GAP_CHANGED] += !(flags & REFERENCE_IS_UNCHECKED);
    else
        reach(walk, object, name, flags);
}

static void charge(struct walk *walk, struct node *node, struct range range)
{
    struct scan_stats *stats = &walk->scan->stats;
    uint64_t bytes = range.end - range.start, own_bytes = walk->is_current_inherited ? 0 : bytes;
    struct footprint footprint = range.start ? mem_reader_measure(walk->scan->python.reader, range)
                                             : (struct footprint){own_bytes, own_bytes};
    node->bytes += footprint.own_bytes;
    stats->explained_bytes += (int64_t)footprint.resident_bytes;
    stats->inherited_bytes += (int64_t)(bytes - footprint.own_bytes);
    if (range.start)
        sample_lookup_note(walk->lookup, range, path_tree_step(walk->paths, node->path)->holder);
}

static void on_memory(struct visitor *visitor, struct range range)
{
    struct walk *walk = (struct walk *)visitor;
    struct node *node = walk_node(walk, walk->current);
    charge(walk, node, range);
    walk->is_current_inherited = !node->bytes;
    node->is_object = true;
}

/* No object is at an odd address, so this key is the buffer's alone even if the data is part of one. */
static void on_buffer(struct visitor *visitor, struct range range, const char *name)
{
    struct walk *walk = (struct walk *)visitor;
    struct node *node = range.start >> ADDRESS_BITS ? NULL : reach(walk, range.start | 1, name, 0);
    if (node)
        charge(walk, node, range);
}

struct walk *walk_new(struct scan_context *scan, struct sample_lookup *lookup, uint32_t nodes_max)
{
    struct walk *walk = g_new(struct walk, 1);
    *walk = (struct walk){
        .visitor = {scan, on_reference, on_memory, on_buffer},
        .scan = scan,
        .paths = path_tree_new(),
        .lookup = lookup,
        .nodes = g_array_new(FALSE, FALSE, sizeof(struct node)),
        .order = g_array_new(FALSE, FALSE, sizeof(uint32_t)),
        .offered = g_array_new(FALSE, FALSE, sizeof(uint32_t)),
        .regions = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref),
        .nodes_max = nodes_max,
        .notes_others = true,
    };
    return walk;
}

void walk_free(struct walk *walk)
{
    if (!walk)
        return;
    g_hash_table_unref(walk->regions);
    g_array_unref(walk->offered);
    g_array_unref(walk->order);
    g_array_unref(walk->nodes);
    path_tree_free(walk->paths);
    g_free(walk);
}

struct visitor *walk_from(struct walk *walk, uint32_t path)
{
    walk->current = NO_NODE;
    walk->is_current_detail = false;
    walk->path = path;
    return &walk->visitor;
}

bool walk_reserve(struct walk *walk, uint64_t object, uint32_t path, unsigned flags)
{
    struct node *node = walk_find(walk, object) ? NULL : walk_add(walk, object);
    if (node)
        *node =
            (struct node){object, NODE_RESERVED, flags, .is_pinned = true, .path = path, .parent = NO_NODE};
    return node != NULL;
}

void walk_release(struct walk *walk, uint64_t object)
{
    set_state(walk, walk_find(walk, object), NODE_CLAIMED);
}

static void traverse(struct walk *walk, uint32_t number)
{
    struct scan_context *scan = walk->scan;
    struct node *node = walk_node(walk, number);
    if (node->address % WORD)
        return;
    struct instance instance = {node->address, type_of(scan, node->address),
                                .has_names = node->flags & REFERENCE_HAS_NAMES};
    /* It may be newer than the copy of its page. */
    if (!instance.type) {
        mem_reader_forget(scan->python.reader, instance.address);
        instance.type = type_of(scan, instance.address);
    }
    if (!instance.type) {
        scan->stats.gaps[GAP_CHANGED]++;
        return;
    }
    uint32_t first_new_path = path_tree_end(walk->paths);
    if (!(node->flags & (REFERENCE_IS_INNER | REFERENCE_IS_DETAIL)) && instance.type->shape != SHAPE_CELL)
        node->path = path_tree_extend(walk->paths, node->path, STEP_TYPE, instance_label(scan, instance));
    instance.is_named = node->path == first_new_path && path_tree_step(walk->paths, node->path)->is_dotted;
    walk->is_current_detail = node->flags & REFERENCE_IS_DETAIL;
    walk->current = number;
    walk->path = node->path;
    traverse_instance(&walk->visitor, instance);
}

static int lower_first(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void sort_by_page(const struct walk *walk, uint32_t *numbers, uint32_t count)
{
    g_autofree uint64_t *keys = g_new(uint64_t, count);
    uint32_t turns = 0;
    for (uint32_t i = 0; i < count; i++) {
        keys[i] = walk_node(walk, numbers[i])->address / PAGE_BYTES << BATCH_BITS | i;
        turns += i && keys[i] >> BATCH_BITS != keys[i - 1] >> BATCH_BITS;
    }
    if (turns < count / 4)
        return;
    qsort(keys, count, sizeof(*keys), lower_first);
    for (uint32_t i = 0; i < count; i++)
        keys[i] = numbers[keys[i] % (1U << BATCH_BITS)];
    for (uint32_t i = 0; i < count; i++)
        numbers[i] = keys[i];
}

void walk_drain(struct walk *walk)
{
    while (walk->traversed < walk->order->len && !walk->scan->is_stopped) {
        uint32_t count = MIN(walk->order->len - walk->traversed, 1U << BATCH_BITS);
        if (count >= SORTED_BATCH_MIN)
            sort_by_page(walk, &g_array_index(walk->order, uint32_t, walk->traversed), count);
        for (; count && scan_goes_on(walk->scan); count--) {
            traverse(walk, g_array_index(walk->order, uint32_t, walk->traversed++));
            if (walk->traversed % PROGRESS_STEP == 0)
                walk->scan->progress->objects += PROGRESS_STEP;
        }
    }
}

void walk_drain_all(struct walk *walk)
{
    for (walk_drain(walk); walk->offered->len && !walk->scan->is_stopped; walk_drain(walk)) {
        for (guint i = 0; i < walk->offered->len; i++) {
            struct node *node = walk_node(walk, g_array_index(walk->offered, uint32_t, i));
            if (node->state == NODE_OFFERED)
                set_state(walk, node, NODE_CLAIMED);
        }
        g_array_set_size(walk->offered, 0);
    }
}
