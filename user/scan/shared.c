#include "scan/shared.h"

#include <assert.h>

struct measurement {
    struct visitor visitor;
    struct walk *walk;
    const bool *is_wanted;
    shared_memory_fn *report;
    void *context;
    struct address_queue queue;
    struct node current;
    uint64_t bytes; /* of the current object */
};

static_assert(offsetof(struct measurement, visitor) == 0, "the callbacks cast the visitor");

/*
 * Passes the current object's second holder on to a referent, since whatever keeps an object alive also keeps
 * its referents alive. Returns the referent's node if it has taken that holder, and otherwise NULL.
 *
 * The exception is an attribute that is a holder itself, when the second holder is a running frame. That
 * frame is usually just a method of the object, which says nothing about its attributes.
 */
static struct node *pass_on(struct measurement *measurement, uint64_t key, unsigned flags)
{
    const struct path_tree *paths = measurement->walk->paths;
    const struct node *current = &measurement->current;
    struct node *node = walk_find(measurement->walk, key);
    if (!node || node->state != NODE_CLAIMED || node->other || node->was_reserved ||
        !measurement->is_wanted[node->path] || flags & ~node->flags & REFERENCE_IS_SECONDARY)
        return NULL;
    uint32_t holder = path_tree_step(paths, node->path)->holder;
    if (holder != path_tree_step(paths, current->path)->holder &&
        (node->path < current->path || !path_tree_is_prefix(paths, current->path, node->path) ||
         path_tree_root_of(paths, current->other)->is_thread))
        return NULL;
    node->other = current->other;
    node->is_shared = true;
    return node;
}

static void on_reference(struct visitor *visitor, uint64_t object, const char *name G_GNUC_UNUSED,
                         unsigned flags)
{
    struct measurement *measurement = (struct measurement *)visitor;
    if (object % WORD == 0 && pass_on(measurement, object, flags))
        address_queue_push(&measurement->queue, object);
}

static void on_memory(struct visitor *visitor, struct range range)
{
    struct measurement *measurement = (struct measurement *)visitor;
    if (range.start)
        measurement->bytes += mem_reader_measure(visitor->scan->python.reader, range).own_bytes;
    else if (measurement->bytes)
        measurement->bytes += range.end;
}

static bool on_buffer(struct visitor *visitor, struct range range, const char *name G_GNUC_UNUSED)
{
    struct measurement *measurement = (struct measurement *)visitor;
    const struct node *node = pass_on(measurement, buffer_key(range.start), 0);
    if (node)
        measurement->report(measurement->context, node->path, node->other,
                            mem_reader_measure(visitor->scan->python.reader, range).own_bytes, 0);
    return false;
}

static void measure_object(struct measurement *measurement, uint64_t address)
{
    struct instance instance = {address, .type = type_of(measurement->visitor.scan, address)};
    measurement->current = *walk_find(measurement->walk, address);
    measurement->bytes = 0;
    instance.has_names = measurement->current.flags & REFERENCE_HAS_NAMES;
    if (instance.type && traverse_instance(&measurement->visitor, instance) && measurement->bytes)
        measurement->report(measurement->context, measurement->current.path, measurement->current.other,
                            measurement->bytes, 1);
}

void shared_measure(struct walk *walk, const bool *is_wanted, shared_memory_fn *report, void *context)
{
    struct scan_context *scan = walk->scan;
    struct measurement measurement = {
        {scan, on_reference, on_memory, .buffer = on_buffer}, walk, is_wanted, report, .context = context};
    for (guint i = 0; i < walk->shared_buffers->len; i++) {
        struct shared_buffer buffer = g_array_index(walk->shared_buffers, struct shared_buffer, i);
        if (is_wanted[buffer.path])
            report(context, buffer.path, buffer.other, buffer.bytes, 0);
    }
    struct node_cursor cursor = {0};
    for (struct node *node; (node = node_table_next(walk->nodes, &cursor));) {
        if (node->state == NODE_CLAIMED && node->other && !node->is_shared && is_wanted[node->path] &&
            cursor.key % WORD == 0)
            address_queue_push(&measurement.queue, cursor.key);
    }
    struct scan_stats stats = scan->stats;
    g_autoptr(GArray) batch = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    while (measurement.queue.length && !scan->is_stopped) {
        address_queue_take_batch(&measurement.queue, batch);
        for (guint i = 0; i < batch->len && scan_should_continue(scan); i++)
            measure_object(&measurement, g_array_index(batch, uint64_t, i));
    }
    scan_forget_rereads(scan, &stats);
    address_queue_clear(&measurement.queue);
}
