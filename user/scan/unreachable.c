#include "scan/unreachable.h"

#include <string.h>

#include "page_sampler.h"
#include "pymalloc.h"
#include "malloc/glibc_blocks.h"

#define POOL_BLOCKS_MAX (USUAL_POOL_BYTES / POOL_ALIGNMENT)
#define PREHEADER_BYTES_MAX (4 * WORD)
#define GC_FLAGS 3ULL

struct pool {
    uint64_t address;
    uint32_t block_bytes;
    uint64_t in_use[POOL_BLOCKS_MAX / 64];
};

struct strays {
    struct visitor counter;
    struct walk *walk;
    struct heap *heap;
    GArray *pools;
    GArray *large; /* the addresses of the objects that malloc has room for */
    uint32_t first_node, end_node;
};

/* All that have been handed out, less those on the free list. */
static bool read_pool(struct heap *heap, uint64_t address, struct pool *pool)
{
    uint32_t pool_bytes = heap->layout->frames.pool_bytes;
    struct pool_header header;
    if (!reader_peek(heap->python.reader, address, &header, sizeof(header)))
        return false;
    *pool = (struct pool){address, .block_bytes = pool_block_bytes(&header, pool_bytes)};
    if (!pool->block_bytes || !header.used_blocks || header.untouched_offset - sizeof(header) > pool_bytes)
        return false;
    uint64_t first = address + sizeof(header);
    uint32_t count = (MIN(header.untouched_offset, pool_bytes) - sizeof(header)) / pool->block_bytes;
    for (uint32_t i = 0; i < count; i++)
        pool->in_use[i / 64] |= 1ULL << i % 64;
    for (uint64_t block = header.free_list, i;
         (i = (block - first) / pool->block_bytes) < count && pool->in_use[i / 64] >> i % 64 & 1;
         block = heap_word(heap, block))
        pool->in_use[i / 64] &= ~(1ULL << i % 64);
    return true;
}

/* The list of arenas has no symbol in a stripped build, so each place is tried at which a pool can be. */
static void list_pools(struct strays *strays)
{
    struct heap *heap = strays->heap;
    uint32_t pool_bytes = heap->layout->frames.pool_bytes;
    g_autoptr(GArray) ranges = reader_ranges(heap->python.reader, MEMORY_ANONYMOUS);
    for (guint i = 0; pool_bytes && i < ranges->len; i++) {
        struct range rest = g_array_index(ranges, struct range, i);
        while ((rest.start = reader_next_resident(heap->python.reader, rest)) < rest.end &&
               heap_goes_on(heap)) {
            struct pool pool;
            if (rest.start % pool_bytes == 0 && read_pool(heap, rest.start, &pool))
                g_array_append_val(strays->pools, pool);
            rest.start = pool_of_block(rest.start, pool_bytes) + pool_bytes;
        }
    }
}

/* A block may be a bare buffer, or have up to four words before its object. The address is 0 if it has none.
 */
static struct instance object_in(struct heap *heap, struct range block)
{
    for (uint64_t offset = 0;
         offset <= PREHEADER_BYTES_MAX && offset + heap->header_bytes <= block.end - block.start;
         offset += 2 * WORD) {
        struct instance instance = {block.start + offset, .type = type_if_object(heap, block.start + offset)};
        if (instance.type && instance.type->preheader_bytes == offset &&
            instance_bytes(heap, instance) <= block.end - instance.address)
            return instance;
    }
    return (struct instance){0};
}

/* What realloc leaves behind still looks alive, but the collector's list no longer leads to it. */
static bool is_linked(struct heap *heap, uint64_t object)
{
    uint64_t links = object - 2 * WORD, next = heap_word(heap, links) & ~GC_FLAGS;
    return (heap_word(heap, next ? next + WORD : links + WORD) & ~GC_FLAGS) == (next ? links : 0);
}

static bool note_block(void *context, struct range block)
{
    struct strays *strays = context;
    struct instance instance = object_in(strays->heap, block);
    if (instance.address &&
        (!(instance.type->flags & TYPE_IS_COLLECTED) || is_linked(strays->heap, instance.address)))
        g_array_append_val(strays->large, instance.address);
    return heap_goes_on(strays->heap);
}

static void count_reference(struct visitor *visitor, uint64_t object, const char *name G_GNUC_UNUSED,
                            unsigned traits G_GNUC_UNUSED)
{
    struct node *node = walk_find(((struct strays *)visitor)->walk, object);
    if (node && node->state == NODE_STRAY && node->parent)
        node->parent--;
}

static void ignore_memory(struct visitor *visitor G_GNUC_UNUSED, struct range range G_GNUC_UNUSED)
{
}

static void ignore_buffer(struct visitor *visitor G_GNUC_UNUSED, struct range range G_GNUC_UNUSED,
                          const char *name G_GNUC_UNUSED)
{
}

struct strays *strays_new(struct walk *walk, struct main_arena main_arena)
{
    struct heap *heap = walk->heap;
    struct strays *strays = g_new(struct strays, 1);
    *strays = (struct strays){{heap, count_reference, ignore_memory, ignore_buffer},
                              walk,
                              heap,
                              g_array_new(FALSE, FALSE, sizeof(struct pool)),
                              .large = g_array_new(FALSE, FALSE, sizeof(uint64_t))};
    list_pools(strays);
    if (main_arena.address && !heap->layout->is_free_threaded)
        heap->facts.gaps[GAP_HEAPS] +=
            glibc_visit_blocks(heap->python.reader, main_arena, note_block, strays);
    /* With PYTHONMALLOC=malloc there are no pools, and thousands of objects in glibc's heaps. */
    heap->facts.gaps[GAP_NO_POOLS] +=
        !strays->pools->len && strays->large->len < POOL_BLOCKS_MAX && !heap->is_stopped;
    return strays;
}

void strays_free(struct strays *strays)
{
    if (!strays)
        return;
    g_array_unref(strays->large);
    g_array_unref(strays->pools);
    g_free(strays);
}

static void add_if_stray(struct strays *strays, uint64_t object)
{
    uint32_t count = object && !walk_find(strays->walk, object) ? reference_count(strays->heap, object) : 0;
    struct node *node = count ? walk_add(strays->walk, object) : NULL;
    if (node)
        node->parent = count;
}

static void add_from_pool(struct strays *strays, const struct pool *before)
{
    struct pool now;
    if (!read_pool(strays->heap, before->address, &now) || now.block_bytes != before->block_bytes)
        return;
    for (size_t word = 0; word < G_N_ELEMENTS(now.in_use); word++) {
        for (uint64_t bits = now.in_use[word] & before->in_use[word]; bits && heap_goes_on(strays->heap);
             bits &= bits - 1) {
            uint64_t block = now.address + sizeof(struct pool_header) +
                             (word * 64 + __builtin_ctzll(bits)) * now.block_bytes;
            add_if_stray(strays,
                         object_in(strays->heap, (struct range){block, block + now.block_bytes}).address);
        }
    }
}

/* Its address is 0 unless the node is still a stray, and still an object. */
static struct instance stray_at(struct strays *strays, uint32_t number)
{
    const struct node *node = walk_node(strays->walk, number);
    const struct type *type = node->state == NODE_STRAY ? type_of(strays->heap, node->address) : NULL;
    return (struct instance){type ? node->address : 0, .type = type};
}

void strays_count(struct strays *strays)
{
    struct heap *heap = strays->heap;
    strays->first_node = strays->walk->nodes->len;
    for (guint i = 0; i < strays->pools->len && heap_goes_on(heap); i++)
        add_from_pool(strays, &g_array_index(strays->pools, struct pool, i));
    for (guint i = 0; i < strays->large->len && heap_goes_on(heap); i++)
        add_if_stray(strays, g_array_index(strays->large, uint64_t, i));
    strays->end_node = strays->walk->nodes->len;

    /* These are counted when they are walked. */
    struct scan_facts facts = heap->facts;
    for (uint32_t i = strays->first_node; i < strays->end_node && heap_goes_on(heap); i++) {
        struct instance instance = stray_at(strays, i);
        if (instance.address)
            instance_explore(&strays->counter, instance);
    }
    heap->facts.inline_bytes = facts.inline_bytes;
    heap->facts.gaps[GAP_CHANGED] = facts.gaps[GAP_CHANGED];
    heap->facts.gaps[GAP_LAYOUT] = facts.gaps[GAP_LAYOUT];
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
    bool (*starts_chain)(const struct node *, const struct type *);
} rounds[] = {
    {HOLD_FOREIGN, has_reference_to_spare},
    {HOLD_CYCLE, is_of_a_class},
    {HOLD_CYCLE, is_container},
    {HOLD_CYCLE, is_anything},
};

void strays_walk(struct strays *strays)
{
    struct walk *walk = strays->walk;
    for (size_t round = 0; round < G_N_ELEMENTS(rounds); round++) {
        struct root root = {"[unreachable]", .hold = rounds[round].hold};
        struct visitor *visitor = walk_from(walk, routes_root(walk->routes, root, true));
        for (uint32_t i = strays->first_node; i < strays->end_node && heap_goes_on(strays->heap); i++) {
            struct instance instance = stray_at(strays, i);
            if (instance.address && rounds[round].starts_chain(walk_node(walk, i), instance.type))
                visit_reference(visitor, instance.address, NULL, 0);
        }
        walk_drain_all(walk);
    }
}
