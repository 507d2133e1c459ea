#include "scan/walk.h"

#include <assert.h>

#include "page_sampler.h"

/*
 * Each 1 MiB region of the address space has its own hash table. Its keys are offsets into the region, which
 * GLib can store in 32 bits.
 */
#define REGION_BITS 20
#define ADDRESS_BITS 47
/*
 * A long queue is sorted by page, in batches of up to 2^BATCH_BITS objects. Otherwise each object could cost
 * a separate read of the target.
 */
#define BATCH_BITS 20
#define SORTED_BATCH_MIN 2048
#define PROGRESS_STEP 1024

static_assert(offsetof(struct walk, visitor) == 0, "the callbacks cast the visitor to its walk");
static_assert(REFERENCE_IS_UNCHECKED < 1 << 6, "every reference_flag must fit in a node's flags");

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
    /* The table holds a node's number plus one, because a missing key reads as 0. */
    guint entry = region ? GPOINTER_TO_UINT(g_hash_table_lookup(region, key_of(address))) : 0;
    return entry ? walk_node(walk, entry - 1) : NULL;
}

struct node *walk_add(struct walk *walk, uint64_t address)
{
    if (walk->nodes->len >= walk->nodes_max) {
        scan_stop(walk->scan, GAP_SCAN_MEMORY);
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

/* Claims or postpones a node, and appends it to the matching queue. */
static void set_state(struct walk *walk, struct node *node, enum node_state state)
{
    assert(state == NODE_CLAIMED || state == NODE_POSTPONED);
    assert(node->state < state);
    uint32_t number = node - walk_node(walk, 0);
    node->state = state;
    g_array_append_val(state == NODE_CLAIMED ? walk->order : walk->postponed, number);
}

/* Returns the path of a reference from the current object, before the referent's type is added. */
static uint32_t path_of_reference(struct walk *walk, const char *name, unsigned flags)
{
    if (flags & REFERENCE_IS_DETAIL)
        return walk->path;
    if (flags & REFERENCE_IS_GUESSED)
        return path_tree_extend(walk->paths, walk->path, STEP_GUESS, "[guessed]");
    return name ? path_tree_extend(walk->paths, walk->path, STEP_NAME, name) : walk->path;
}

/*
 * Records the current path's holder as a second holder of a node that is already claimed. Two kinds of
 * reference would not keep the node alive for long, and are ignored. One comes from above or below the node's
 * own holder, such as a link back to a parent, and goes away with that holder. The other is from one running
 * frame to another's object, such as an argument, and goes away when the call returns.
 */
static void record_other_holder(struct walk *walk, struct node *node, const char *name)
{
    const struct path_tree *paths = walk->paths;
    if (!walk->tracks_other_holders || walk->is_current_detail || node->other || node->was_reserved ||
        (!name && node->path == walk->path) ||
        (path_tree_root_of(paths, node->path)->is_thread && path_tree_root_of(paths, walk->path)->is_thread))
        return;
    uint32_t path =
        path_tree_step(paths, walk->path)->is_dotted ? path_of_reference(walk, name, 0) : walk->path;
    uint32_t other = path_tree_step(paths, path)->holder;
    if (!path_tree_is_prefix(paths, path_tree_step(paths, node->path)->holder, other))
        node->other = other;
}

/*
 * Handles one reference from the current object. Returns the node if this reference has claimed or postponed
 * it, and otherwise NULL.
 */
static struct node *reach(struct walk *walk, uint64_t address, const char *name, unsigned flags)
{
    bool is_secondary = flags & REFERENCE_IS_SECONDARY;
    struct node *node = walk_find(walk, address);
    if (node && node->state > (is_secondary ? NODE_UNREACHED : NODE_POSTPONED)) {
        if (!is_secondary && node->state == NODE_CLAIMED)
            record_other_holder(walk, node, name);
        return NULL;
    }
    if (!node && flags & REFERENCE_IS_UNCHECKED && !type_if_object(walk->scan, address))
        return NULL;
    flags |= walk->is_current_detail ? REFERENCE_IS_DETAIL : 0;
    node = node ? node : walk_add(walk, address);
    if (!node)
        return NULL;
    node->path = path_of_reference(walk, name, flags);
    node->parent = walk->current;
    node->flags = flags;
    set_state(walk, node, is_secondary ? NODE_POSTPONED : NODE_CLAIMED);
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

/*
 * Adds memory to a node and to the statistics. A range that starts at 0 has no address to look up, so it
 * counts as inherited if the object itself is.
 */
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
        sample_lookup_match(walk->lookup, range, path_tree_step(walk->paths, node->path)->holder);
}

static void on_memory(struct visitor *visitor, struct range range)
{
    struct walk *walk = (struct walk *)visitor;
    assert(walk->current != NO_NODE);
    struct node *node = walk_node(walk, walk->current);
    charge(walk, node, range);
    walk->is_current_inherited = !node->bytes;
    node->is_object = true;
}

/*
 * A buffer gets a node of its own, so that it is charged once. Its key is its address with the low bit set.
 * No object has an odd address, so the key is distinct even if the data lies inside an object.
 */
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
        .postponed = g_array_new(FALSE, FALSE, sizeof(uint32_t)),
        .regions = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref),
        .nodes_max = nodes_max,
        .tracks_other_holders = true,
    };
    return walk;
}

void walk_free(struct walk *walk)
{
    if (!walk)
        return;
    g_hash_table_unref(walk->regions);
    g_array_unref(walk->postponed);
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
        *node = (struct node){object,       NODE_RESERVED,    flags, .was_reserved = true,
                              .path = path, .parent = NO_NODE};
    return node != NULL;
}

void walk_release(struct walk *walk, uint64_t object)
{
    struct node *node = walk_find(walk, object);
    assert(node && node->state == NODE_RESERVED);
    set_state(walk, node, NODE_CLAIMED);
}

static void traverse(struct walk *walk, uint32_t number)
{
    struct scan_context *scan = walk->scan;
    struct node *node = walk_node(walk, number);
    /* A buffer has no referents, and was charged when it was reached. */
    if (node->address % WORD)
        return;
    struct instance instance = {node->address, type_of(scan, node->address),
                                .has_names = node->flags & REFERENCE_HAS_NAMES};
    /* The object may have been created after its page was cached, so read the page again. */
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

static int compare_ascending(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/*
 * Sorts a batch of node numbers by the pages of their objects, and keeps the order within a page. A batch
 * that seldom changes page is left as it is.
 */
static void sort_by_page(const struct walk *walk, uint32_t *numbers, uint32_t count)
{
    assert(count <= 1U << BATCH_BITS);
    g_autofree uint64_t *keys = g_new(uint64_t, count);
    uint32_t page_changes = 0;
    for (uint32_t i = 0; i < count; i++) {
        keys[i] = walk_node(walk, numbers[i])->address / PAGE_BYTES << BATCH_BITS | i;
        page_changes += i && keys[i] >> BATCH_BITS != keys[i - 1] >> BATCH_BITS;
    }
    if (page_changes < count / 4)
        return;
    qsort(keys, count, sizeof(*keys), compare_ascending);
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
        for (; count && scan_should_continue(walk->scan); count--) {
            traverse(walk, g_array_index(walk->order, uint32_t, walk->traversed++));
            if (walk->traversed % PROGRESS_STEP == 0)
                walk->scan->progress->objects += PROGRESS_STEP;
        }
    }
}

void walk_drain_all(struct walk *walk)
{
    for (walk_drain(walk); walk->postponed->len && !walk->scan->is_stopped; walk_drain(walk)) {
        for (guint i = 0; i < walk->postponed->len; i++) {
            struct node *node = walk_node(walk, g_array_index(walk->postponed, uint32_t, i));
            if (node->state == NODE_POSTPONED)
                set_state(walk, node, NODE_CLAIMED);
        }
        g_array_set_size(walk->postponed, 0);
    }
}
