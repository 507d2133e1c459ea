#include "scan/unreachable.h"

#include <assert.h>
#include <string.h>

#include "base/log.h"
#include "page_sampler.h"
#include "pymalloc.h"

#define POOL_BLOCKS_MAX (USUAL_POOL_BYTES / POOL_ALIGNMENT)
#define PREHEADER_BYTES_MAX (4 * WORD)
/* The low bits of the links in a PyGC_Head, which hold flags. */
#define GC_FLAGS 3ULL

struct pool {
    uint64_t address;
    uint32_t block_bytes;
    uint16_t used_bytes, touched_bytes;    /* of its blocks in use, and of all that have ever been */
    uint64_t in_use[POOL_BLOCKS_MAX / 64]; /* a bit for each block */
};

struct unreachable {
    struct visitor counter; /* subtracts each reference from its referent's `other` */
    struct walk *walk;
    struct scan_context *scan;
    GArray *pools;          /* of struct pool, as they were before the walk */
    GArray *malloc_objects; /* the addresses of the objects in malloc's heaps before the walk */
};

static_assert(offsetof(struct unreachable, counter) == 0, "count_reference() casts the visitor");

/*
 * Reads which blocks of a pool are in use: all that have ever been handed out, except those on the free list.
 * Returns false if the address does not hold a pool.
 */
static bool read_pool(struct scan_context *scan, uint64_t address, struct pool *pool)
{
    uint32_t pool_bytes = scan->layout->frames.pool_bytes;
    struct pool_header header;
    if (!mem_reader_peek(scan->python.reader, address, &header, sizeof(header)))
        return false;
    *pool = (struct pool){address, .block_bytes = pool_block_bytes(&header, pool_bytes)};
    if (!pool->block_bytes || header.unused_offset - sizeof(header) > pool_bytes)
        return false;
    pool->used_bytes = header.used_blocks * pool->block_bytes;
    pool->touched_bytes = header.unused_offset;
    if (!header.used_blocks)
        return true;
    uint64_t first = address + sizeof(header);
    uint32_t count = (MIN(header.unused_offset, pool_bytes) - sizeof(header)) / pool->block_bytes;
    for (uint32_t i = 0; i < count; i++)
        pool->in_use[i / 64] |= 1ULL << i % 64;
    for (uint64_t block = header.free_list, i;
         (i = (block - first) / pool->block_bytes) < count && pool->in_use[i / 64] >> i % 64 & 1;
         block = scan_word(scan, block))
        pool->in_use[i / 64] &= ~(1ULL << i % 64);
    return true;
}

/* If only some of a pool's pages are the process's own, they are taken to have their share of its free
 * blocks. */
static void add_pool(struct unreachable *unreachable, const struct pool *pool, uint32_t pool_bytes)
{
    struct scan_context *scan = unreachable->scan;
    uint64_t resident =
        mem_reader_measure(scan->python.reader, (struct range){pool->address, pool->address + pool_bytes})
            .resident_bytes;
    scan->stats.free_heap_bytes +=
        (int64_t)(resident - MIN(resident * pool->used_bytes / MAX(resident, pool->touched_bytes), resident));
    if (pool->used_bytes)
        g_array_append_vals(unreachable->pools, pool, 1);
}

/*
 * A stripped build has no symbol for pymalloc's list of arenas, so every resident, pool-aligned address of
 * anonymous memory is tried as a pool.
 */
static void list_pools(struct unreachable *unreachable)
{
    struct scan_context *scan = unreachable->scan;
    uint32_t pool_bytes = scan->layout->frames.pool_bytes;
    g_autoptr(GArray) ranges = mem_reader_ranges(scan->python.reader, MEMORY_ANONYMOUS);
    for (guint i = 0; pool_bytes && i < ranges->len; i++) {
        struct range remaining = g_array_index(ranges, struct range, i);
        while ((remaining.start = mem_reader_next_resident(scan->python.reader, remaining)) < remaining.end &&
               scan_should_continue(scan)) {
            struct pool pool;
            if (remaining.start % pool_bytes == 0 && read_pool(scan, remaining.start, &pool))
                add_pool(unreachable, &pool, pool_bytes);
            remaining.start = pool_of_block(remaining.start, pool_bytes) + pool_bytes;
        }
    }
}

/*
 * Returns the object in an allocated block, which may start after a pre-header of up to four words. Its
 * address is 0 if the block holds no object, but a plain buffer for example.
 */
static struct instance object_in(struct scan_context *scan, struct range block)
{
    for (uint64_t offset = 0;
         offset <= PREHEADER_BYTES_MAX && offset + scan->header_bytes <= block.end - block.start;
         offset += 2 * WORD) {
        struct instance instance = {block.start + offset, .type = type_if_object(scan, block.start + offset)};
        if (instance.type && instance.type->preheader_bytes == offset &&
            instance_bytes(scan, instance) <= block.end - instance.address)
            return instance;
    }
    return (struct instance){0};
}

/*
 * Returns whether the object's GC header is consistent: it is untracked, or the next object in its list links
 * back to it. The old copy that realloc leaves behind still looks alive, but fails this check.
 */
static bool is_linked(struct scan_context *scan, uint64_t object)
{
    uint64_t links = object - 2 * WORD, next = scan_word(scan, links) & ~GC_FLAGS;
    return (scan_word(scan, next ? next + WORD : links + WORD) & ~GC_FLAGS) == (next ? links : 0);
}

void unreachable_add_block(void *context, struct range block)
{
    struct unreachable *unreachable = context;
    if (unreachable->scan->layout->is_free_threaded)
        return;
    struct instance instance = object_in(unreachable->scan, block);
    if (instance.address &&
        (!(instance.type->flags & TYPE_HAS_GC) || is_linked(unreachable->scan, instance.address)))
        g_array_append_val(unreachable->malloc_objects, instance.address);
}

static void count_reference(struct visitor *visitor, uint64_t object, const char *name G_GNUC_UNUSED,
                            unsigned flags G_GNUC_UNUSED)
{
    struct node *node = walk_find(((struct unreachable *)visitor)->walk, object);
    if (node && node->state == NODE_UNREACHED && node->other && node->other < NODE_COUNT_MAX)
        node->other--;
}

struct unreachable *unreachable_new(struct walk *walk)
{
    struct scan_context *scan = walk->scan;
    struct unreachable *unreachable = g_new(struct unreachable, 1);
    *unreachable = (struct unreachable){{scan, count_reference, ignore_memory, .buffer = ignore_buffer},
                                        walk,
                                        scan,
                                        g_array_new(FALSE, FALSE, sizeof(struct pool)),
                                        .malloc_objects = g_array_new(FALSE, FALSE, sizeof(uint64_t))};
    list_pools(unreachable);
    return unreachable;
}

void unreachable_free(struct unreachable *unreachable)
{
    if (!unreachable)
        return;
    g_array_unref(unreachable->malloc_objects);
    g_array_unref(unreachable->pools);
    g_free(unreachable);
}

static void add_if_unreachable(struct unreachable *unreachable, uint64_t object)
{
    uint32_t count =
        object && !walk_find(unreachable->walk, object) ? reference_count(unreachable->scan, object) : 0;
    struct node *node = count ? walk_add(unreachable->walk, object) : NULL;
    if (node)
        node->other = MIN(count, NODE_COUNT_MAX);
}

/* Returns whether the walk has found an object in the block, which then need not be read. */
static bool has_node(struct unreachable *unreachable, struct range block)
{
    for (uint64_t at = block.start; at <= block.start + PREHEADER_BYTES_MAX && at < block.end;
         at += 2 * WORD) {
        if (walk_find(unreachable->walk, at))
            return true;
    }
    return false;
}

/* Considers only the blocks that were in use before the walk and still are. */
static void add_from_pool(struct unreachable *unreachable, const struct pool *before)
{
    struct pool now;
    if (!read_pool(unreachable->scan, before->address, &now) || now.block_bytes != before->block_bytes)
        return;
    for (size_t word = 0; word < G_N_ELEMENTS(now.in_use); word++) {
        for (uint64_t bits = now.in_use[word] & before->in_use[word];
             bits && scan_should_continue(unreachable->scan); bits &= bits - 1) {
            uint64_t block = now.address + sizeof(struct pool_header) +
                             (word * 64 + __builtin_ctzll(bits)) * now.block_bytes;
            if (!has_node(unreachable, (struct range){block, block + now.block_bytes}))
                add_if_unreachable(
                    unreachable,
                    object_in(unreachable->scan, (struct range){block, block + now.block_bytes}).address);
        }
    }
}

/*
 * Moves the cursor to the next node that has not been reached and whose object is still alive, and returns
 * that node. Returns NULL after the last, or if the scan has stopped.
 */
static const struct node *next_unreached(struct unreachable *unreachable, struct node_cursor *cursor,
                                         struct instance *instance)
{
    for (const struct node *node; (node = node_table_next(unreachable->walk->nodes, cursor));) {
        if (node->state != NODE_UNREACHED || node->was_replaced)
            continue;
        if (!scan_should_continue(unreachable->scan))
            break;
        *instance = (struct instance){cursor->key, .type = type_of(unreachable->scan, cursor->key)};
        if (instance->type)
            return node;
    }
    return NULL;
}

void unreachable_count(struct unreachable *unreachable)
{
    struct scan_context *scan = unreachable->scan;
    /*
     * Finding no pools is a gap, except under PYTHONMALLOC=malloc, which shows as thousands of objects in
     * malloc's heaps.
     */
    scan->stats.gaps[GAP_NO_POOLS] +=
        !unreachable->pools->len && unreachable->malloc_objects->len < POOL_BLOCKS_MAX && !scan->is_stopped;
    log_debug("scan of process %d: found %u pools, and %u objects in malloc's heaps",
              scan->python.process->pid, unreachable->pools->len, unreachable->malloc_objects->len);
    for (guint i = 0; i < unreachable->pools->len && scan_should_continue(scan); i++)
        add_from_pool(unreachable, &g_array_index(unreachable->pools, struct pool, i));
    for (guint i = 0; i < unreachable->malloc_objects->len && scan_should_continue(scan); i++)
        add_if_unreachable(unreachable, g_array_index(unreachable->malloc_objects, uint64_t, i));

    /*
     * These objects are traversed again when they are charged, so this pass must not add to the statistics.
     */
    struct scan_stats stats = scan->stats;
    struct node_cursor cursor = {0};
    for (struct instance instance; next_unreached(unreachable, &cursor, &instance);)
        traverse_instance(&unreachable->counter, instance);
    scan_forget_rereads(scan, &stats);
}

static bool has_unexplained_reference(const struct node *node, const struct type *type G_GNUC_UNUSED)
{
    return node->other;
}

static bool is_class_instance(const struct node *node G_GNUC_UNUSED, const struct type *type)
{
    return type->flags & TYPE_IS_HEAP_TYPE && type->flags & TYPE_HAS_GC;
}

static bool is_container(const struct node *node G_GNUC_UNUSED, const struct type *type)
{
    return type->flags & TYPE_HAS_GC;
}

static bool is_anything(const struct node *node G_GNUC_UNUSED, const struct type *type G_GNUC_UNUSED)
{
    return true;
}

/*
 * Each pass starts paths at the objects that match and are still unreached. A cycle has no first object, so
 * instances of classes go before other containers: their type makes the most useful name.
 */
static const struct {
    enum hold hold;
    bool (*starts_path)(const struct node *, const struct type *);
} passes[] = {
    {HOLD_FOREIGN, has_unexplained_reference},
    {HOLD_CYCLE, is_class_instance},
    {HOLD_CYCLE, is_container},
    {HOLD_CYCLE, is_anything},
};

void unreachable_walk(struct unreachable *unreachable)
{
    struct walk *walk = unreachable->walk;
    for (size_t pass = 0; pass < G_N_ELEMENTS(passes); pass++) {
        struct root root = {"[unreachable]", .hold = passes[pass].hold};
        struct visitor *visitor = walk_from(walk, path_tree_add_root(walk->paths, root, true));
        struct node_cursor cursor = {0};
        struct instance instance;
        bool has_any = false;
        for (const struct node *node; (node = next_unreached(unreachable, &cursor, &instance));) {
            has_any = true;
            if (passes[pass].starts_path(node, instance.type))
                visit_reference(visitor, instance.address, NULL, 0);
        }
        walk_drain_all(walk);
        if (!has_any)
            break;
    }
}
