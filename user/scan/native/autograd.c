#include "scan/native/autograd.h"

#include "hash.h"
#include "page_sampler.h"

/* The flag of a struct node that stands for a node of a graph. */
#define IS_GRAPH_NODE 1
/* A node has its vector of edges within this many words. */
#define EDGES_OFFSET_WORDS_MAX 16
#define NODE_BYTES_MAX 4096
/*
 * This many nodes of one graph are read in a row. The nodes of a graph are close together in memory, so
 * strict turns among thousands of graphs would read each page many times.
 */
#define NODES_IN_A_ROW 256

/* The first words of a node, apart from its reference counts, never change and include its sequence number.
 */
static uint32_t fingerprint_of(struct scan_context *scan, uint64_t node)
{
    uint64_t hash = hash_mix(scan_word(scan, node),
                             hash_mix(scan_word(scan, node + 2 * WORD), scan_word(scan, node + 3 * WORD)));
    return hash & ((1U << POINTER_NOTE_BITS) - 1);
}

void autograd_on_tensor(struct visitor *visitor, const struct tensor *tensor, const char *name,
                        bool is_new_storage)
{
    struct walk *walk = (struct walk *)visitor;
    struct native_walk *native = walk->native;
    struct tensor_details details = tensor_details(native->scan, tensor);
    uint32_t path = walk_path_of(walk, name);
    struct path_contents *contents = walk_contents(walk, path);
    contents->viewed_bytes += details.viewed_bytes;
    if (is_new_storage) {
        contents->storage_bytes += details.data.end - details.data.start;
        contents->has_shared_storage |=
            mem_reader_is_shared_memory(native->scan->python.reader, details.data.start);
    }
    bool is_native = step_is_native(path_tree_step(walk->paths, path));
    uint32_t parts = is_native ? path : path_tree_extend(walk->paths, path, STEP_CLASS, native->tensor_label);
    if (native_charge_object(native, tensor->storage_implementation, parts, false))
        native_add_pointer(native, details.deleter_context, path, false);
    if (native_charge_object(native, tensor->implementation, parts, !(walk->flags & REFERENCE_IS_DETAIL))) {
        native_charge_object(native, details.version_counter, parts, false);
        native_add_pointer(native, details.extra_metadata, path, false);
        /* An AutogradMeta leads to hooks, and to the tensor that this one is a view of. */
        if (native_charge_object(native, tensor->autograd, parts, false))
            address_queue_push(&native->queues[QUEUE_OF_BLOCKS], tensor->autograd);
        if (is_native && has_shape(native->scan, details.python_object, SHAPE_TENSOR))
            visit_reference(visitor, details.python_object, NULL, REFERENCE_IS_DETAIL);
    }
    if (tensor->graph)
        native_push(native, QUEUE_OF_GRAPHS,
                    (struct pointer){tensor->graph, path, fingerprint_of(native->scan, tensor->graph)});
}

/*
 * Charges a node of a graph, and returns whether it is new. Only another graph can have taken it: any other
 * claim is on a block that has since been freed, and must not cut off all the nodes behind this one.
 */
static bool charge_node(struct native_walk *native, uint64_t object, uint32_t path)
{
    const struct native_class *class = class_of(native->scan, object);
    if (!is_graph_class(class))
        return false;
    struct range block = native_block_of(native, object);
    const struct node *known = block.start ? walk_find(native->walk, buffer_key(block.start)) : NULL;
    native->scan->stats.gaps[GAP_LAYOUT] += !block.start;
    if (!block.start || (known && known->flags & IS_GRAPH_NODE))
        return false;
    path = path_tree_extend(native->walk->paths, native_group_of(native, path, STEP_GRAPH), STEP_CLASS,
                            class->name);
    struct node *node = native_charge(native, block, path, true);
    if (node)
        node->flags = IS_GRAPH_NODE;
    return node != NULL;
}

/* A node that has been charged. */
struct graph_node {
    uint64_t object;
    struct range block; /* it starts at 0 if the node has been freed since */
    uint32_t path;
    uint64_t edges_field; /* the address of its std::vector of edges, or 0 if it has none */
};

static struct graph_node read_node(struct native_walk *native, uint64_t object)
{
    struct scan_context *scan = native->scan;
    struct range block = native_block_of(native, object);
    const struct node *node = block.start ? walk_find(native->walk, buffer_key(block.start)) : NULL;
    if (!node || !is_graph_class(class_of(scan, object))) {
        scan->stats.gaps[GAP_CHANGED]++;
        return (struct graph_node){0};
    }
    struct graph_node found = {
        object, {block.start, MIN(block.end, object + NODE_BYTES_MAX)}, .path = node->path};
    for (uint64_t at = object + 3 * WORD; at < object + EDGES_OFFSET_WORDS_MAX * WORD && !found.edges_field;
         at += WORD) {
        uint64_t start = scan_word(scan, at), end = scan_word(scan, at + WORD);
        if (start >= PAGE_BYTES && start < end && end <= scan_word(scan, at + 2 * WORD) &&
            end <= heaps_block_at(scan->heaps, start).end)
            found.edges_field = at;
    }
    return found;
}

/* An AccumulateGrad has one member of its own, the weight. So its last pointer to a tensor is where Node
 * ends. */
static void learn_base_size(struct native_walk *native, const struct graph_node *leaf)
{
    for (uint64_t at = leaf->block.end - WORD; at > leaf->object; at -= WORD) {
        if (has_class(native->scan, scan_word(native->scan, at), CLASS_TENSOR)) {
            uint64_t bytes = at - leaf->object;
            native->node_base_bytes = native->node_base_bytes ? MIN(native->node_base_bytes, bytes) : bytes;
            return;
        }
    }
}

/* The size of an edge depends on the version, so each word of the vector is tried as a pointer to a node. */
static void follow_edges(struct native_walk *native, uint64_t object, struct address_queue *found)
{
    struct scan_context *scan = native->scan;
    struct graph_node node = read_node(native, object);
    if (!node.block.start)
        return;
    address_queue_push(&native->queues[QUEUE_OF_SAVING_NODES], object);
    if (has_class(scan, object, CLASS_GRAPH_LEAF))
        learn_base_size(native, &node);
    if (!node.edges_field)
        return;
    uint64_t start = scan_word(scan, node.edges_field), end = scan_word(scan, node.edges_field + WORD);
    native_charge_object(native, start, node.path, false);
    for (uint64_t at = start; at < end && scan_should_continue(scan); at += WORD) {
        uint64_t word = scan_word(scan, at);
        if (native_may_be_pointer(native, word) && charge_node(native, word, node.path))
            address_queue_push(found, word);
    }
}

static void follow_graph(struct native_walk *native, uint64_t first)
{
    struct address_queue nearby = {0};
    address_queue_push(&nearby, first);
    for (int i = 0; i < NODES_IN_A_ROW && nearby.length && scan_should_continue(native->scan); i++)
        follow_edges(native, address_queue_pop(&nearby), &nearby);
    address_queue_move(&native->queues[QUEUE_OF_NODES], &nearby);
    address_queue_clear(&nearby);
}

static bool charge_tensor(struct native_walk *native, struct tensor tensor, uint32_t path)
{
    if (!tensor.storage)
        return false;
    visit_tensor(walk_from(native->walk, path), &tensor);
    return true;
}

/* A SavedVariable starts with its tensor, and then a shared_ptr that only forward-mode differentiation sets.
 */
static bool charge_if_saved(struct native_walk *native, const struct graph_node *node, uint64_t field)
{
    struct scan_context *scan = native->scan;
    uint64_t word = scan_word(scan, field);
    bool is_weight =
        field == node->object + native->node_base_bytes && has_class(scan, node->object, CLASS_GRAPH_LEAF);
    if (!is_weight && (scan_word(scan, field + WORD) || scan_word(scan, field + 2 * WORD)))
        return false;
    return has_class(scan, word, CLASS_TENSOR) &&
           charge_tensor(native, tensor_of_implementation(scan, word),
                         path_tree_extend(native->walk->paths, node->path, STEP_CLASS, native->saved_label));
}

/*
 * Node ends with a SmallVector, whose first word points just past its header. The rest of that has room that
 * is never initialized, so it is passed over. The Python object of a custom function follows the edges, or is
 * the first member after Node.
 */
static void read_members(struct native_walk *native, uint64_t object)
{
    struct scan_context *scan = native->scan;
    struct graph_node node = read_node(native, object);
    uint64_t members = native->node_base_bytes ? object + native->node_base_bytes : node.block.end;
    for (uint64_t at = object + WORD; at < node.block.end; at += WORD) {
        uint64_t word = scan_word(scan, at);
        if (word == at + 2 * WORD && at < members && native->node_base_bytes)
            at = members - WORD;
        else if (at == node.edges_field)
            at += 2 * WORD;
        else if ((at == members || at == node.edges_field + 3 * WORD) && type_if_object(scan, word))
            visit_reference(walk_from(native->walk, node.path), word, NULL, REFERENCE_IS_DETAIL);
        else if (word - node.block.start >= node.block.end - node.block.start &&
                 native_may_be_pointer(native, word) && !walk_find(native->walk, buffer_key(word)) &&
                 (at < members || !charge_if_saved(native, &node, at)))
            native_add_pointer(native, word, node.path, false);
    }
}

bool autograd_charge(struct native_walk *native, uint64_t object, const struct native_class *class,
                     uint32_t path)
{
    struct scan_context *scan = native->scan;
    if (class->kind == CLASS_TENSOR || class->kind == CLASS_STORAGE)
        return charge_tensor(native,
                             class->kind == CLASS_TENSOR ? tensor_of_implementation(scan, object)
                                                         : tensor_of_storage(scan, object),
                             path);
    /* A weight has a weak pointer to its AccumulateGrad, of which only the base class is left after a step.
     */
    if (class->kind != CLASS_GRAPH_NODE || !class->is_derived)
        return false;
    if (charge_node(native, object, path))
        address_queue_push(&native->queues[QUEUE_OF_NODES], object);
    return true;
}

void autograd_drain(struct native_walk *native)
{
    struct address_queue *queues = native->queues;
    while (scan_should_continue(native->scan)) {
        if (queues[QUEUE_OF_GRAPHS].length) {
            /* A node that has been freed since its tensor was read can be part of another graph by now. */
            struct pointer graph = native_pop(native, QUEUE_OF_GRAPHS);
            if (fingerprint_of(native->scan, graph.address) != graph.note)
                native->scan->stats.gaps[GAP_CHANGED]++;
            else if (charge_node(native, graph.address, graph.path))
                address_queue_push(&queues[QUEUE_OF_NODES], graph.address);
        } else if (queues[QUEUE_OF_NODES].length) {
            follow_graph(native, address_queue_pop(&queues[QUEUE_OF_NODES]));
        } else if (queues[QUEUE_OF_SAVING_NODES].length) {
            read_members(native, address_queue_pop(&queues[QUEUE_OF_SAVING_NODES]));
        } else {
            return;
        }
    }
}
