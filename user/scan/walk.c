#include "scan/walk.h"

#include <assert.h>

#include "proc/chain.h"
#include "pymalloc.h"
#include "scan/containers.h"
#include "scan/conventions.h"

#define PROGRESS_STEP 1024
/* The profiler's memory for one path, in the tree, in the walk and in the aggregation. */
#define PATH_BYTES 288
/* How often a variable is read again if it is rebound while its value is being read. */
#define REBINDINGS_MAX 8
/* At most this many variables are read again at the end of a drain, in at most this many rounds. */
#define DESCRIPTORS_MAX (1 << 18)
#define CONTESTED_MAX 4096
#define CONTESTED_ROUNDS 3
/* All the links of a linked list can share one variable's path, and each slot costs a system call. */
#define SLOTS_PER_PATH_MAX 16
/* This many parts of a short-lived value are read at once, before the target can free them. */
#define URGENT_OBJECTS_MAX 1024
/* The depth of the path of a global variable's value: the module, the name and the type. */
#define SHALLOW_DEPTH 2
/* An instance's dict counts as a container only from this many attributes. */
#define NAMESPACE_LENGTH_MIN 1024
/* pymalloc and malloc round every block up to a multiple of this. */
#define BLOCK_ALIGNMENT 16
/* With more objects than this in the queue, the walk is not following a linked list. */
#define CHAIN_WIDTH_MAX 64
#define POOLED_BYTES_MAX (POOL_SIZE_CLASSES * POOL_ALIGNMENT)

static_assert(offsetof(struct walk, visitor) == 0, "the callbacks cast the visitor to its walk");
static_assert(REFERENCE_HAS_MEMBERS < 1 << 7, "every reference_flag must fit in a node's flags");

struct path_contents *walk_contents(struct walk *walk, uint32_t path)
{
    if (walk->contents->len <= path)
        g_array_set_size(walk->contents, path_tree_end(walk->paths));
    return &g_array_index(walk->contents, struct path_contents, path);
}

uint64_t walk_bytes(const struct walk *walk)
{
    uint64_t queued = walk->queue.length + walk->postponed.length + walk->held.length;
    return node_table_bytes(walk->nodes) + queued * QUEUED_ADDRESS_BYTES +
           (uint64_t)path_tree_end(walk->paths) * PATH_BYTES + walk->native_bytes;
}

struct node *walk_add(struct walk *walk, uint64_t address)
{
    if (walk_bytes(walk) < walk->bytes_max)
        return node_table_add(walk->nodes, address);
    scan_stop(walk->scan, GAP_SCAN_MEMORY);
    return NULL;
}

/* Claims or postpones a node. An object joins the matching queue; a buffer has no referents to wait for. */
static void set_state(struct walk *walk, struct node *node, uint64_t key, enum node_state state)
{
    assert(state == NODE_CLAIMED || state == NODE_POSTPONED);
    assert(node->state < state);
    node->state = state;
    if (key % WORD)
        return;
    bool is_urgent = state == NODE_CLAIMED && walk->urgent_left;
    walk->urgent_left -= is_urgent;
    address_queue_push(is_urgent               ? &walk->urgent
                       : state == NODE_CLAIMED ? &walk->queue
                                               : &walk->postponed,
                       key);
}

/* Returns the path of a reference from the current object, before the referent's type is added. */
static uint32_t path_of_reference(struct walk *walk, const char *name, unsigned flags)
{
    if (flags & REFERENCE_IS_DETAIL)
        return walk->path;
    if (flags & REFERENCE_IS_GUESSED)
        return path_tree_extend(walk->paths, walk->path, STEP_GUESS, "[guessed]");
    if (!name)
        return walk->path;
    const struct step *step = path_tree_step(walk->paths, walk->path);
    bool is_member =
        walk->flags & REFERENCE_HAS_MEMBERS ||
        (step->is_dotted && step->kind == STEP_TYPE && step->is_user_code && is_table_type(step->label));
    return path_tree_extend(walk->paths, walk->path, is_member ? STEP_MEMBER : STEP_NAME, name);
}

uint32_t walk_path_of(struct walk *walk, const char *name)
{
    return path_of_reference(walk, name, walk->flags & REFERENCE_IS_DETAIL);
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
    if (!walk->tracks_other_holders || walk->flags & REFERENCE_IS_DETAIL || node->other ||
        node->was_reserved || (!name && node->path == walk->path) ||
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
static struct node *reach(struct walk *walk, uint64_t key, const char *name, unsigned flags)
{
    bool is_secondary = flags & REFERENCE_IS_SECONDARY;
    struct node *node = walk_find(walk, key);
    if (node && node->state > (is_secondary ? NODE_UNREACHED : NODE_POSTPONED)) {
        if (!is_secondary && node->state == NODE_CLAIMED)
            record_other_holder(walk, node, name);
        return NULL;
    }
    if (!node && flags & REFERENCE_IS_UNCHECKED && !type_if_object(walk->scan, key))
        return NULL;
    flags |= walk->flags & REFERENCE_IS_DETAIL;
    node = node ? node : walk_add(walk, key);
    if (!node)
        return NULL;
    node->path = path_of_reference(walk, name, flags);
    node->other = NO_PATH;
    node->flags = flags;
    set_state(walk, node, key, is_secondary ? NODE_POSTPONED : NODE_CLAIMED);
    return node;
}

static bool can_be_object(uint64_t address)
{
    return address % WORD == 0 && !(address >> USER_ADDRESS_BITS);
}

static bool is_users_variable(const struct walk *walk, uint32_t path)
{
    const struct step *step = path_tree_step(walk->paths, path);
    return step->is_user_code && step->is_variable && (step->kind == STEP_NAME || step->kind == STEP_MEMBER);
}

static void add_contested(struct walk *walk, struct contested_variable variable)
{
    if (walk->contested->len < CONTESTED_MAX)
        g_array_append_val(walk->contested, variable);
}

/* Returns whether a variable of the current object is worth reading again, when its value has a holder. */
static bool may_be_contested(struct walk *walk, uint64_t value)
{
    const struct node *node = walk_find(walk, value);
    return node && !node->was_reserved &&
           (path_tree_step(walk->paths, walk->path)->is_dotted ||
            g_hash_table_contains(walk->slots, GSIZE_TO_POINTER(value)) ||
            g_hash_table_contains(walk->read_slots, GSIZE_TO_POINTER(value)));
}

static void on_reference(struct visitor *visitor, uint64_t object, const char *name, unsigned flags)
{
    struct walk *walk = (struct walk *)visitor;
    if (!can_be_object(object)) {
        walk->scan->stats.gaps[GAP_CHANGED] += !(flags & REFERENCE_IS_UNCHECKED);
        return;
    }
    /* pandas' tables are made of Cython's objects, whose fields cannot wait: the table may be replaced soon.
     */
    if (walk->is_in_table && flags & REFERENCE_IS_GUESSED)
        flags &= ~REFERENCE_IS_SECONDARY;
    /* The value of a variable may have been freed already. It is checked when the slot is read again. */
    bool has_slot = visitor->slot.address && !(flags & (REFERENCE_IS_SECONDARY | REFERENCE_IS_INNER));
    if (has_slot && name && flags & REFERENCE_IS_UNCHECKED && !walk_find(walk, object) &&
        !type_if_object(walk->scan, object) && slot_read(walk->scan, visitor->slot) != object)
        flags &= ~REFERENCE_IS_UNCHECKED;
    uint32_t first_new_path = path_tree_end(walk->paths);
    const struct node *node = reach(walk, object, name, flags);
    if (!has_slot || !path_tree_step(walk->paths, walk->path)->is_user_code)
        return;
    if (!node && !may_be_contested(walk, object))
        return;
    /* Where many objects share a path, as in `callbacks[*].log`, only the first one's slot is kept. */
    uint32_t path = node ? node->path : path_of_reference(walk, name, flags);
    if ((path != first_new_path && !is_users_variable(walk, path)) ||
        walk_contents(walk, path)->slots == SLOTS_PER_PATH_MAX)
        return;
    walk_contents(walk, path)->slots++;
    walk->slots_added++;
    walk->may_have_slot[object / BLOCK_ALIGNMENT % SLOT_FILTER_ENTRIES] = true;
    if (node)
        g_hash_table_insert(walk->slots, GSIZE_TO_POINTER(object),
                            g_memdup2(&visitor->slot, sizeof(visitor->slot)));
    else
        add_contested(walk, (struct contested_variable){visitor->slot, path, flags});
}

/* A range that starts at 0 has no address to look up, so it counts as inherited if the current object is. */
uint64_t walk_charge(struct walk *walk, uint32_t path, struct range range)
{
    struct scan_stats *stats = &walk->scan->stats;
    struct mem_reader *reader = walk->scan->python.reader;
    uint64_t bytes = range.end - range.start, own_bytes = walk->is_current_inherited ? 0 : bytes;
    struct footprint footprint =
        range.start ? mem_reader_measure(reader, range) : (struct footprint){own_bytes, own_bytes, 0};
    uint64_t rounding = -bytes % BLOCK_ALIGNMENT;
    struct path_contents *contents = walk_contents(walk, path);
    contents->bytes += footprint.own_bytes;
    contents->full_bytes += bytes + rounding;
    stats->bytes += (int64_t)footprint.own_bytes;
    stats->explained_bytes += (int64_t)footprint.resident_bytes;
    stats->inherited_bytes += (int64_t)(bytes - footprint.own_bytes);
    stats->overhead_bytes += footprint.resident_bytes ? (int64_t)rounding : 0;
    if (footprint.mapped_bytes && mem_reader_is_shared_memory(reader, range.start))
        stats->held_shared_bytes += (int64_t)footprint.mapped_bytes;
    else
        stats->held_file_bytes += (int64_t)footprint.mapped_bytes;
    if (path_tree_root_of(walk->paths, path)->hold == HOLD_LOST)
        stats->lost_bytes += (int64_t)footprint.resident_bytes;
    if (range.start)
        sample_lookup_match(walk->lookup, range, path);
    return footprint.own_bytes;
}

/* Gives a node to a part of the current object that is in one of malloc's blocks, to show that it is taken.
 */
static void mark_block(struct walk *walk, struct range range)
{
    if (!walk->native || !range.start || range.start >> USER_ADDRESS_BITS ||
        (range.end - range.start <= POOLED_BYTES_MAX && !heaps_contain(walk->scan->heaps, range.start)) ||
        node_table_has_any(walk->nodes,
                           (struct range){range.start, MIN(range.end, range.start + POOLED_BYTES_MAX)}))
        return;
    struct node *node = walk_add(walk, buffer_key(range.start));
    if (node)
        *node = (struct node){node->place, NODE_CLAIMED, .was_reserved = true, .path = walk->path};
}

static void on_memory(struct visitor *visitor, struct range range)
{
    struct walk *walk = (struct walk *)visitor;
    if (walk->has_charged_object)
        mark_block(walk, range);
    walk->has_charged_object = true;
    walk->own_bytes += walk_charge(walk, walk->path, range);
    walk->is_current_inherited = !walk->own_bytes;
}

static void on_overhead(struct visitor *visitor, struct range range)
{
    struct walk *walk = (struct walk *)visitor;
    walk_contents(walk, walk->path)->full_bytes += range.end - range.start;
    sample_lookup_match(walk->lookup, range, walk->path);
    mark_block(walk, range);
}

/* A buffer gets a node of its own, so that it is charged once, even if its data lies inside an object. */
static bool on_buffer(struct visitor *visitor, struct range range, const char *name)
{
    struct walk *walk = (struct walk *)visitor;
    if (range.start >> USER_ADDRESS_BITS)
        return false;
    struct node *node = reach(walk, buffer_key(range.start), name, 0);
    if (node) {
        walk_charge(walk, node->path, range);
        return true;
    }
    node = walk_find(walk, buffer_key(range.start));
    if (node && node->other && !node->is_shared) {
        node->is_shared = true;
        struct shared_buffer buffer = {node->path, node->other,
                                       mem_reader_measure(walk->scan->python.reader, range).own_bytes};
        g_array_append_val(walk->shared_buffers, buffer);
    }
    return false;
}

struct walk *walk_new(struct scan_context *scan, struct sample_lookup *lookup, uint64_t bytes_max)
{
    struct walk *walk = g_new(struct walk, 1);
    *walk = (struct walk){
        .visitor = {scan, on_reference, on_memory, on_buffer, .overhead = on_overhead},
        .scan = scan,
        .paths = path_tree_new(),
        .lookup = lookup,
        .nodes = node_table_new(),
        .contents = g_array_new(FALSE, TRUE, sizeof(struct path_contents)),
        .descriptors = g_array_new(FALSE, FALSE, sizeof(struct path_descriptor)),
        .shared_buffers = g_array_new(FALSE, FALSE, sizeof(struct shared_buffer)),
        .slots = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .read_slots = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .contested = g_array_new(FALSE, FALSE, sizeof(struct contested_variable)),
        .bytes_max = bytes_max,
        .tracks_other_holders = true,
    };
    return walk;
}

void walk_free(struct walk *walk)
{
    if (!walk)
        return;
    address_queue_clear(&walk->urgent);
    address_queue_clear(&walk->held);
    address_queue_clear(&walk->postponed);
    address_queue_clear(&walk->queue);
    g_array_unref(walk->contested);
    g_hash_table_unref(walk->read_slots);
    g_hash_table_unref(walk->slots);
    g_array_unref(walk->descriptors);
    g_array_unref(walk->shared_buffers);
    g_array_unref(walk->contents);
    node_table_free(walk->nodes);
    path_tree_free(walk->paths);
    g_free(walk);
}

struct visitor *walk_from(struct walk *walk, uint32_t path)
{
    walk->path = path;
    walk->flags = 0;
    walk->own_bytes = 0;
    walk->has_charged_object = false;
    walk->is_current_inherited = false;
    return &walk->visitor;
}

bool walk_reserve(struct walk *walk, uint64_t object, uint32_t path, unsigned flags)
{
    struct node *node = !can_be_object(object) || walk_find(walk, object) ? NULL : walk_add(walk, object);
    if (node)
        *node = (struct node){node->place, NODE_RESERVED, flags, .was_reserved = true, .path = path};
    return node != NULL;
}

void walk_release(struct walk *walk, uint64_t object)
{
    struct node *node = walk_find(walk, object);
    assert(node && node->state == NODE_RESERVED);
    set_state(walk, node, object, NODE_CLAIMED);
}

/* Adds the object that has just been traversed to the counts of its path. */
static void count_instance(struct walk *walk, struct instance instance)
{
    struct path_contents *contents = walk_contents(walk, walk->path);
    bool is_part = walk->flags & (REFERENCE_IS_INNER | REFERENCE_IS_DETAIL);
    contents->objects += walk->own_bytes != 0;
    contents->step_objects += walk->own_bytes && !is_part;
    contents->inherited_objects += !walk->own_bytes;
    contents->count += !is_part;
    contents->time_us = contents->time_us ? contents->time_us : walk->scan->refreshed_us;
    if (!contents->first && !(walk->flags & REFERENCE_IS_DETAIL))
        contents->first = instance.address;
    if (++walk->scan->stats.objects % PROGRESS_STEP == 0)
        walk->scan->progress->objects += PROGRESS_STEP;

    int32_t fd = instance.type->has_descriptor ? (int32_t)scan_field(walk->scan, instance.address, 0) : -1;
    if (fd >= 0 && walk->descriptors->len < DESCRIPTORS_MAX)
        g_array_append_vals(walk->descriptors, &(struct path_descriptor){fd, walk->path}, 1);

    uint64_t address = length_address_of(walk->scan, instance);
    uint64_t length = address ? scan_word(walk->scan, address) : 0;
    if (length >> USER_ADDRESS_BITS || walk->flags & REFERENCE_IS_DETAIL ||
        (is_part && length < NAMESPACE_LENGTH_MIN))
        return;
    contents->length += length;
    if (length > contents->longest_length) {
        contents->longest = instance.address;
        contents->longest_length = length;
    }
}

/* Returns false if the object has been freed. */
static bool traverse_object(struct walk *walk, uint64_t address)
{
    struct scan_context *scan = walk->scan;
    struct node *node = walk_find(walk, address);
    struct instance instance = {address, type_of(scan, address),
                                .has_names = node->flags & REFERENCE_HAS_NAMES};
    /* The object may have been created after its page was cached, so read the page again. */
    if (!instance.type) {
        mem_reader_forget(scan->python.reader, address);
        instance.type = type_of(scan, address);
    }
    if (!instance.type) {
        scan->stats.gaps[GAP_CHANGED]++;
        return false;
    }
    uint32_t first_new_path = path_tree_end(walk->paths);
    if (!(node->flags & (REFERENCE_IS_INNER | REFERENCE_IS_DETAIL)) && instance.type->shape != SHAPE_CELL)
        node->path = path_tree_extend(walk->paths, node->path, STEP_TYPE, instance_label(scan, instance));
    instance.is_named = node->path == first_new_path && path_tree_step(walk->paths, node->path)->is_dotted;
    walk_from(walk, node->path);
    walk->flags = node->flags;
    if (!traverse_instance(&walk->visitor, instance))
        return false;
    count_instance(walk, instance);
    return true;
}

/*
 * Moves a variable's claim from its old value to `value`, and returns the new node. Returns NULL if `value`
 * has a holder already. The old value can still be claimed, if anything else refers to it.
 */
static struct node *move_claim(struct walk *walk, uint64_t old_value, uint64_t value, struct node claim)
{
    struct node *node = walk_find(walk, old_value);
    *node = (struct node){node->place, NODE_UNREACHED, .was_replaced = true};
    if (!can_be_object(value) || scan_is_static(walk->scan, value))
        return NULL;
    node = walk_find(walk, value);
    node = node ? node : walk_add(walk, value);
    if (!node || node->state > NODE_POSTPONED)
        return NULL;
    *node = (struct node){node->place, NODE_CLAIMED, claim.flags, .path = claim.path};
    return node;
}

/*
 * Traverses the value that a variable has now. A variable such as `text += line` can be rebound many times
 * between the reading of its slot and the reading of its value, and its memory would then be missed.
 */
static void traverse_variable(struct walk *walk, uint64_t address, struct slot slot)
{
    struct scan_context *scan = walk->scan;
    struct node claim = *walk_find(walk, address);
    for (int tries = 0; tries < REBINDINGS_MAX; tries++) {
        uint64_t value = slot_read(scan, slot);
        bool is_rebound = value && value != address;
        if (is_rebound || tries) {
            mem_reader_refresh(scan->python.reader);
            if (!value)
                return;
            if (!move_claim(walk, address, value, claim)) {
                add_contested(walk, (struct contested_variable){slot, claim.path, claim.flags});
                return;
            }
            address = value;
        }
        const struct type *type = type_of(scan, address);
        /* A tensor is a chain of small blocks, and an old copy of any of them would lead to another tensor.
         */
        if (type && type->shape == SHAPE_TENSOR)
            mem_reader_refresh(scan->python.reader);
        bool is_table = type && is_table_type(type->name);
        if (!walk->urgent.length && (is_rebound || tries || is_table))
            walk->urgent_left = URGENT_OBJECTS_MAX;
        walk->is_in_table |= is_table;
        int64_t failures = scan->stats.gaps[GAP_CHANGED] + scan->stats.gaps[GAP_LAYOUT];
        bool is_whole = traverse_object(walk, address) &&
                        failures == scan->stats.gaps[GAP_CHANGED] + scan->stats.gaps[GAP_LAYOUT];
        if (is_whole || (walk->own_bytes && slot_read(scan, slot) == address)) {
            g_hash_table_insert(walk->read_slots, GSIZE_TO_POINTER(address), g_memdup2(&slot, sizeof(slot)));
            return;
        }
    }
}

static void traverse(struct walk *walk, uint64_t address)
{
    g_autofree struct slot *slot = NULL;
    if (walk->may_have_slot[address / BLOCK_ALIGNMENT % SLOT_FILTER_ENTRIES])
        g_hash_table_steal_extended(walk->slots, GSIZE_TO_POINTER(address), NULL, (gpointer *)&slot);
    walk->own_bytes = 0;
    if (slot)
        traverse_variable(walk, address, *slot);
    else
        traverse_object(walk, address);
}

static void traverse_urgent(struct walk *walk)
{
    while (walk->urgent.length)
        traverse(walk, address_queue_pop(&walk->urgent));
    walk->urgent_left = 0;
    walk->is_in_table = false;
}

static bool is_shallow(struct walk *walk, uint64_t address)
{
    const struct node *node = walk_find(walk, address);
    const struct type *type = type_of(walk->scan, address);
    bool is_container = type && type->shape >= SHAPE_TUPLE && type->shape <= SHAPE_LRU_CACHE;
    return path_tree_step(walk->paths, node->path)->depth <= SHALLOW_DEPTH &&
           (!is_container || node->flags & REFERENCE_HAS_NAMES);
}

static void drain(struct walk *walk, bool only_shallow)
{
    g_autoptr(GArray) batch = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    struct chain chain = {.reader = walk->scan->python.reader};
    uint64_t slots_added = walk->slots_added;
    while (walk->queue.length && !walk->scan->is_stopped) {
        /* A variable's slot is read for its present value, which a copy would hide. */
        if (walk->queue.length > CHAIN_WIDTH_MAX || walk->slots_added != slots_added)
            chain_end(&chain), slots_added = walk->slots_added;
        else
            chain_step(&chain, walk->bytes_max - MIN(walk_bytes(walk), walk->bytes_max));
        address_queue_take_batch(&walk->queue, batch);
        for (guint i = 0; i < batch->len && scan_should_continue(walk->scan); i++) {
            uint64_t address = g_array_index(batch, uint64_t, i);
            if (only_shallow && !is_shallow(walk, address))
                address_queue_push(&walk->held, address);
            else
                traverse(walk, address);
            traverse_urgent(walk);
        }
    }
    chain_end(&chain);
}

/*
 * Claims the value that a contested variable has now, if that has no holder. A freed address is soon reused,
 * so the claim of another variable that has since been rebound does not count.
 */
static void claim_contested(struct walk *walk, struct contested_variable variable)
{
    uint64_t value = slot_read(walk->scan, variable.slot);
    if (!value || !can_be_object(value) || scan_is_static(walk->scan, value))
        return;
    struct node *node = walk_find(walk, value);
    if (node && node->state > NODE_POSTPONED) {
        const struct slot *claimant = g_hash_table_lookup(walk->read_slots, GSIZE_TO_POINTER(value));
        uint64_t newer = claimant ? slot_read(walk->scan, *claimant) : 0;
        if (!newer || newer == value || claimant->address == variable.slot.address)
            return;
        g_hash_table_remove(walk->read_slots, GSIZE_TO_POINTER(value));
    }
    node = node ? node : walk_add(walk, value);
    if (!node)
        return;
    *node = (struct node){node->place, NODE_CLAIMED, variable.flags, .path = variable.path};
    mem_reader_refresh(walk->scan->python.reader);
    walk->own_bytes = 0;
    traverse_variable(walk, value, variable.slot);
    traverse_urgent(walk);
}

void walk_drain(struct walk *walk)
{
    drain(walk, false);
    for (int round = 0; round < CONTESTED_ROUNDS && walk->contested->len; round++) {
        guint count = walk->contested->len;
        for (guint i = 0; i < count && scan_should_continue(walk->scan); i++)
            claim_contested(walk, g_array_index(walk->contested, struct contested_variable, i));
        g_array_remove_range(walk->contested, 0, count);
        drain(walk, false);
    }
}

void walk_drain_shallow(struct walk *walk)
{
    drain(walk, true);
}

void walk_resume(struct walk *walk)
{
    address_queue_move(&walk->queue, &walk->held);
}

void walk_drain_all(struct walk *walk)
{
    for (walk_drain(walk); walk->postponed.length && !walk->scan->is_stopped; walk_drain(walk)) {
        while (walk->postponed.length) {
            uint64_t address = address_queue_pop(&walk->postponed);
            struct node *node = walk_find(walk, address);
            if (node->state == NODE_POSTPONED)
                set_state(walk, node, address, NODE_CLAIMED);
        }
    }
}
