#include "scan/native/native_walk.h"

#include "page_sampler.h"

/* One part in this many of the walk's memory is left for Python objects. */
#define RESERVED_PARTS 8

bool native_has_room(struct native_walk *native)
{
    struct walk *walk = native->walk;
    walk->native_bytes = block_index_bytes(native->index);
    for (enum native_queue queue = 0; queue < NATIVE_QUEUES; queue++)
        walk->native_bytes += native->queues[queue].length * QUEUED_ADDRESS_BYTES;
    bool has_room = walk_bytes(walk) < walk->bytes_max - walk->bytes_max / RESERVED_PARTS;
    native->scan->stats.gaps[GAP_NATIVE_ROOM] |= !has_room;
    return has_room;
}

void native_push(struct native_walk *native, enum native_queue queue, struct pointer pointer)
{
    if (pointer.address >= USER_ADDRESS_END || !native_has_room(native))
        return;
    address_queue_push(&native->queues[queue], pointer.address);
    address_queue_push(&native->queues[queue], pointer.path | (uint64_t)pointer.note << PATH_BITS);
}

struct pointer native_pop(struct native_walk *native, enum native_queue queue)
{
    uint64_t address = address_queue_pop(&native->queues[queue]),
             rest = address_queue_pop(&native->queues[queue]);
    return (struct pointer){address, rest & NODE_COUNT_MAX, rest >> PATH_BITS};
}

bool native_may_be_pointer(struct native_walk *native, uint64_t word)
{
    if (word % WORD || word < PAGE_BYTES || word >= USER_ADDRESS_END)
        return false;
    /* A block with a mapping of its own starts after a header, or where its alignment puts it. */
    uint64_t offset = word % PAGE_BYTES;
    return heaps_contain(native->scan->heaps, word) ||
           (mem_reader_is_anonymous(native->scan->python.reader, word) &&
            (!(offset & (offset - 1)) || block_index_find(native->index, word).range.start));
}

void native_add_pointer(struct native_walk *native, uint64_t word, uint32_t path, bool is_exact)
{
    if (native_may_be_pointer(native, word) && !native_is_taken(native, (struct range){word, word + WORD}))
        native_push(native, QUEUE_OF_POINTERS, (struct pointer){word, path, is_exact});
}

struct range native_block_of(struct native_walk *native, uint64_t object)
{
    struct range block = has_class(native->scan, object - SHARED_COUNT_BYTES, CLASS_SHARED_COUNT)
                             ? heaps_block_at(native->scan->heaps, object - SHARED_COUNT_BYTES)
                             : (struct range){0};
    return block.end > object ? block : heaps_block_at(native->scan->heaps, object);
}

struct node *native_charge(struct native_walk *native, struct range block, uint32_t path, bool is_counted)
{
    struct walk *walk = native->walk;
    struct node *node = walk_find(walk, buffer_key(block.start));
    if (!node && (!native_has_room(native) || !(node = walk_add(walk, buffer_key(block.start)))))
        return NULL;
    *node = (struct node){node->place, NODE_CLAIMED, .was_reserved = true, .is_shared = true, .path = path};
    bool is_own = walk_charge(walk, path, block) > 0;
    native->scan->stats.native_blocks += is_own;
    struct path_contents *contents = walk_contents(walk, path);
    if (is_counted && step_is_native(path_tree_step(walk->paths, path))) {
        contents->count++;
        contents->step_objects += is_own;
        contents->first = contents->first ? contents->first : buffer_key(block.start);
    }
    return node;
}

struct node *native_charge_object(struct native_walk *native, uint64_t object, uint32_t path, bool is_counted)
{
    if (!object || object >= USER_ADDRESS_END || walk_find(native->walk, buffer_key(object)))
        return NULL;
    struct range block = native_block_of(native, object);
    return block.start && !native_is_taken(native, block) ? native_charge(native, block, path, is_counted)
                                                          : NULL;
}

uint32_t native_group_of(struct native_walk *native, uint32_t path, enum step_kind kind)
{
    struct path_tree *paths = native->walk->paths;
    uint32_t parent = path;
    for (uint32_t at = path; step_is_native(path_tree_step(paths, at));
         at = path_tree_step(paths, at)->parent) {
        if (path_tree_step(paths, at)->kind == kind)
            return at;
        parent = path_tree_step(paths, at)->kind == STEP_CLASS && parent == at
                     ? path_tree_step(paths, at)->parent
                     : parent;
    }
    return path_tree_extend(paths, parent, kind,
                            kind == STEP_GRAPH ? native->graph_label : native->native_label);
}
