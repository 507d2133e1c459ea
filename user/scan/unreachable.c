#include "scan/unreachable.h"

#include <string.h>

#include "malloc/glibc_blocks.h"
#include "page_sampler.h"
#include "pymalloc.h"

#define POOL_BLOCKS_MAX (USUAL_POOL_BYTES / POOL_ALIGNMENT)
#define PREHEADER_BYTES_MAX (4 * WORD)
#define GC_FLAGS 3ULL

struct pool {
    uint64_t address;
    uint32_t block_bytes;
    uint64_t in_use[POOL_BLOCKS_MAX / 64];
};

struct unreachable {
    struct visitor counter;
    struct walk *walk;
    struct scan_context *scan;
    GArray *pools;
    GArray *large; /* the addresses of the objects that malloc has room for */
    uint32_t first_node, end_node;
};

/* All that have been handed out, less those on the free list. */
static bool read_pool(struct scan_context *scan, uint64_t address, struct pool *pool)
{
    uint32_t pool_bytes = scan->layout->frames.pool_bytes;
    struct pool_header header;
    if (!mem_reader_peek(scan->python.reader, address, &header, sizeof(header)))
        return false;
    *pool = (struct pool){address, .block_bytes = pool_block_bytes(&header, pool_bytes)};
    if (!pool->block_bytes || !header.used_blocks || header.unused_offset - sizeof(header) > pool_bytes)
        return false;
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

/* The list of arenas has no symbol in a stripped build, so each place is tried at which a pool can be. */
static void list_pools(struct unreachable *unreachable)
{
    struct scan_context *scan = unreachable->scan;
    uint32_t pool_bytes = scan->layout->frames.pool_bytes;
    g_autoptr(GArray) ranges = mem_reader_ranges(scan->python.reader, MEMORY_ANONYMOUS);
    for (guint i = 0; pool_bytes && i < ranges->len; i++) {
        struct range rest = g_array_index(ranges, struct range, i);
        while ((rest.start = mem_reader_next_resident(scan->python.reader, rest)) < rest.end &&
               scan_goes_on(scan)) {
            struct pool pool;
            if (rest.start % pool_bytes == 0 && read_pool(scan, rest.start, &pool))
                g_array_append_val(unreachable->pools, pool);
            rest.start = pool_of_block(rest.start, pool_bytes) + pool_bytes;
        }
    }
}

/* A block may be a bare buffer, or have up to four words before its object. The address is 0 if it has none.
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

/* What realloc leaves behind still looks alive, but the collector's list no longer leads to it. */
static bool is_linked(struct scan_context *scan, uint64_t object)
{
    uint64_t links = object - 2 * WORD, next = scan_word(scan, links) & ~GC_FLAGS;
    return (scan_word(scan, next ? next + WORD : links + WORD) & ~GC_FLAGS) == (next ? links : 0);
}

static bool note_block(void *context, struct range block)
{
    struct unreachable *unreachable = context;
    struct instance instance = object_in(unreachable->scan, block);
    if (instance.address &&
        (!(instance.type->flags & TYPE_IS_COLLECTED) || is_linked(unreachable->scan, instance.address)))
        g_array_append_val(unreachable->large, instance.address);
    return scan_goes_on(unreachable->scan);
}

static void count_reference(struct visitor *visitor, uint64_t object, const char *name G_GNUC_UNUSED,
                            unsigned flags G_GNUC_UNUSED)
{
    struct node *node = walk_find(((struct unreachable *)visitor)->walk, object);
    if (node && node->state == NODE_UNREACHED && node->parent)
        node->parent--;
}

static void ignore_memory(struct visitor *visitor G_GNUC_UNUSED, struct range range G_GNUC_UNUSED)
{
}

static void ignore_buffer(struct visitor *visitor G_GNUC_UNUSED, struct range range G_GNUC_UNUSED,
                          const char *name G_GNUC_UNUSED)
{
}

struct unreachable *unreachable_new(struct walk *walk, struct main_arena main_arena)
{
    struct scan_context *scan = walk->scan;
    struct unreachable *unreachable = g_new(struct unreachable, 1);
    *unreachable = (struct unreachable){{scan, count_reference, ignore_memory, ignore_buffer},
                                        walk,
                                        scan,
                                        g_array_new(FALSE, FALSE, sizeof(struct pool)),
                                        .large = g_array_new(FALSE, FALSE, sizeof(uint64_t))};
    list_pools(unreachable);
    if (main_arena.address && !scan->layout->is_free_threaded)
        scan->stats.gaps[GAP_HEAPS] +=
            glibc_visit_blocks(scan->python.reader, main_arena, note_block, unreachable);
    /* With PYTHONMALLOC=malloc there are no pools, and thousands of objects in glibc's heaps. */
    scan->stats.gaps[GAP_NO_POOLS] +=
        !unreachable->pools->len && unreachable->large->len < POOL_BLOCKS_MAX && !scan->is_stopped;
    return unreachable;
}

void unreachable_free(struct unreachable *unreachable)
{
    if (!unreachable)
        return;
    g_array_unref(unreachable->large);
    g_array_unref(unreachable->pools);
    g_free(unreachable);
}

static void add_if_unreachable(struct unreachable *unreachable, uint64_t object)
{
    uint32_t count =
        object && !walk_find(unreachable->walk, object) ? reference_count(unreachable->scan, object) : 0;
    struct node *node = count ? walk_add(unreachable->walk, object) : NULL;
    if (node)
        node->parent = count;
}

static void add_from_pool(struct unreachable *unreachable, const struct pool *before)
{
    struct pool now;
    if (!read_pool(unreachable->scan, before->address, &now) || now.block_bytes != before->block_bytes)
        return;
    for (size_t word = 0; word < G_N_ELEMENTS(now.in_use); word++) {
        for (uint64_t bits = now.in_use[word] & before->in_use[word]; bits && scan_goes_on(unreachable->scan);
             bits &= bits - 1) {
            uint64_t block = now.address + sizeof(struct pool_header) +
                             (word * 64 + __builtin_ctzll(bits)) * now.block_bytes;
            add_if_unreachable(
                unreachable,
                object_in(unreachable->scan, (struct range){block, block + now.block_bytes}).address);
        }
    }
}

/* Its address is 0 unless the node is still a stray, and still an object. */
static struct instance unreachable_at(struct unreachable *unreachable, uint32_t number)
{
    const struct node *node = walk_node(unreachable->walk, number);
    const struct type *type =
        node->state == NODE_UNREACHED ? type_of(unreachable->scan, node->address) : NULL;
    return (struct instance){type ? node->address : 0, .type = type};
}

void unreachable_count(struct unreachable *unreachable)
{
    struct scan_context *scan = unreachable->scan;
    unreachable->first_node = unreachable->walk->nodes->len;
    for (guint i = 0; i < unreachable->pools->len && scan_goes_on(scan); i++)
        add_from_pool(unreachable, &g_array_index(unreachable->pools, struct pool, i));
    for (guint i = 0; i < unreachable->large->len && scan_goes_on(scan); i++)
        add_if_unreachable(unreachable, g_array_index(unreachable->large, uint64_t, i));
    unreachable->end_node = unreachable->walk->nodes->len;

    /* These are counted when they are walked. */
    struct scan_stats stats = scan->stats;
    for (uint32_t i = unreachable->first_node; i < unreachable->end_node && scan_goes_on(scan); i++) {
        struct instance instance = unreachable_at(unreachable, i);
        if (instance.address)
            traverse_instance(&unreachable->counter, instance);
    }
    scan->stats.inline_bytes = stats.inline_bytes;
    scan->stats.gaps[GAP_CHANGED] = stats.gaps[GAP_CHANGED];
    scan->stats.gaps[GAP_LAYOUT] = stats.gaps[GAP_LAYOUT];
}

static bool has_reference_to_spare(const struct node *node, const struct type *type G_GNUC_UNUSED)
{
    return node->parent;
}

static bool is_of_a_class(const struct node *node G_GNUC_UNUSED, const struct type *type)
{
    return type->flags & TYPE_IS_ON_HEAP && type->flags & TYPE_IS_COLLECTED;
}

static bool is_container(const struct node *node G_GNUC_UNUSED, const struct type *type)
{
    return type->flags & TYPE_IS_COLLECTED;
}

static bool is_anything(const struct node *node G_GNUC_UNUSED, const struct type *type G_GNUC_UNUSED)
{
    return true;
}

/* A cycle has no head, so it is named for the instances in it. */
static const struct {
    enum hold hold;
    bool (*starts_path)(const struct node *, const struct type *);
} rounds[] = {
    {HOLD_FOREIGN, has_reference_to_spare},
    {HOLD_CYCLE, is_of_a_class},
    {HOLD_CYCLE, is_container},
    {HOLD_CYCLE, is_anything},
};

void unreachable_walk(struct unreachable *unreachable)
{
    struct walk *walk = unreachable->walk;
    for (size_t round = 0; round < G_N_ELEMENTS(rounds); round++) {
        struct root root = {"[unreachable]", .hold = rounds[round].hold};
        struct visitor *visitor = walk_from(walk, path_tree_root(walk->paths, root, true));
        for (uint32_t i = unreachable->first_node;
             i < unreachable->end_node && scan_goes_on(unreachable->scan); i++) {
            struct instance instance = unreachable_at(unreachable, i);
            if (instance.address && rounds[round].starts_path(walk_node(walk, i), instance.type))
                visit_reference(visitor, instance.address, NULL, 0);
        }
        walk_drain_all(walk);
    }
}
