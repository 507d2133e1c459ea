#include "malloc/glibc_heap.h"

#include <stddef.h>

#include "malloc/glibc_layout.h"
#include "page_sampler.h"
#include "proc/pagemap.h"

#define MAIN_HEAP_GROWTH_BYTES (1ULL << 30)
#define CHUNKS_READ_MAX 200000
#define TRIES_PER_BIN 32

struct glibc_heap_walk {
    const struct process *process;
    struct residency *found;
    const GArray *bounds; /* ranges that a chunk may be in */
    unsigned reads_left;
};

struct main_arena glibc_main_arena(const struct module *libc)
{
    for (int has_fast_bins = true; has_fast_bins >= 0; has_fast_bins--) {
        uint64_t address =
            binary_self_pointer(libc->binary, head_bytes(has_fast_bins) + offsetof(struct glibc_arena, next));
        if (address)
            return (struct main_arena){address + libc->bias, has_fast_bins};
    }
    return (struct main_arena){0};
}

/* The lists change under the reader, so any pointer may be wild. */
static bool read_chunk(struct glibc_heap_walk *walk, uint64_t address, struct glibc_chunk *chunk)
{
    if (!walk->reads_left || address % CHUNK_ALIGNMENT ||
        !ranges_overlap(walk->bounds, (struct range){address, address + 1}))
        return false;
    walk->reads_left--;
    if (!page_poll_may_read(walk->process, walk->found) ||
        (walk->found->has_swap && !pagemap_is_in_memory(walk->process, address)) ||
        !process_read(walk->process, address, chunk, sizeof(*chunk)))
        return false;
    chunk->size &= ~CHUNK_FLAGS_MASK;
    return chunk->size >= sizeof(*chunk) &&
           ranges_overlap(walk->bounds, (struct range){address, address + chunk->size}) == chunk->size;
}

static void add_chunk(struct glibc_heap_walk *walk, uint64_t address, const struct glibc_chunk *chunk)
{
    g_array_append_vals(walk->found->free_chunks, &(struct range){address, address + chunk->size}, 1);
}

/* A chunk that is taken meanwhile breaks the trail. The walk then backs up, further each time. */
static void walk_bin(struct glibc_heap_walk *walk, uint64_t head)
{
    g_autoptr(GArray) trail = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_array_append_val(trail, head);
    guint steps_back = 0, furthest = 0;
    for (int tries = 0; tries < TRIES_PER_BIN && page_poll_may_read(walk->process, walk->found); tries++) {
        uint64_t previous = g_array_index(trail, uint64_t, trail->len - 1);
        uint64_t address =
            process_read_word(walk->process, previous + offsetof(struct glibc_chunk, links.backward));
        struct glibc_chunk chunk;
        while (address != head && read_chunk(walk, address, &chunk) && chunk.links.forward == previous) {
            add_chunk(walk, address, &chunk);
            g_array_append_val(trail, address);
            previous = address;
            address = chunk.links.backward;
        }
        if (address == head)
            return;
        steps_back = trail->len > furthest ? 0 : 2 * steps_back + 1;
        furthest = MAX(furthest, trail->len);
        g_array_set_size(trail, trail->len - MIN(steps_back, trail->len - 1));
    }
}

/* A bin poses as a chunk that has nothing but links. */
static uint64_t bin_head(uint64_t arena, unsigned bin)
{
    return arena + offsetof(struct glibc_arena, bins) + bin * sizeof(struct glibc_links) -
           offsetof(struct glibc_chunk, links);
}

static void walk_fast_bin(struct glibc_heap_walk *walk, uint64_t address, uint64_t chunk_bytes)
{
    for (struct glibc_chunk chunk; read_chunk(walk, address, &chunk) && chunk.size == chunk_bytes;) {
        add_chunk(walk, address, &chunk);
        /* From glibc 2.32 a link is stored mixed with its own address. */
        uint64_t unmixed = chunk.links.forward ^ (address + offsetof(struct glibc_chunk, links)) / PAGE_BYTES;
        bool is_plain =
            chunk.links.forward % CHUNK_ALIGNMENT == 0 &&
            (unmixed % CHUNK_ALIGNMENT ||
             ranges_overlap(walk->bounds, (struct range){chunk.links.forward, chunk.links.forward + 1}));
        address = is_plain ? chunk.links.forward : unmixed;
    }
}

/* The largest chunks first, so that a walk that is cut short has most of the bytes. */
static void walk_arena(struct glibc_heap_walk *walk, uint64_t start, bool has_fast_bins)
{
    uint64_t address = start + head_bytes(has_fast_bins);
    struct glibc_arena arena;
    struct glibc_chunk top;
    if (!process_read(walk->process, address, &arena, sizeof(arena)))
        return;
    if (read_chunk(walk, arena.top, &top))
        add_chunk(walk, arena.top, &top);
    /* The unsorted bin comes first and last: chunks pass through it on their way between the others. */
    walk_bin(walk, bin_head(address, 0));
    for (unsigned bin = BINS; bin-- > 0;)
        walk_bin(walk, bin_head(address, bin));
    struct old_arena_head head;
    if (!has_fast_bins || !process_read(walk->process, start, &head, sizeof(head)))
        return;
    for (unsigned bin = FAST_BINS; bin-- > 0;)
        walk_fast_bin(walk, head.fast_bins[bin], (bin + 2ULL) * CHUNK_ALIGNMENT);
}

static void find_thread_heaps(const struct process *process, struct residency *found, GArray *arenas)
{
    for (guint i = 0; i < found->anonymous->len; i++) {
        struct range mapping = g_array_index(found->anonymous, struct range, i);
        for (uint64_t heap = (mapping.start + THREAD_HEAP_BYTES - 1) & -THREAD_HEAP_BYTES; heap < mapping.end;
             heap += THREAD_HEAP_BYTES) {
            struct heap_header header;
            if (!page_poll_may_read(process, found) || !pagemap_is_in_memory(process, heap) ||
                !process_read(process, heap, &header, sizeof(header)) || !is_thread_heap(heap, &header))
                continue;
            ranges_add(found->heap, (struct range){heap, heap + THREAD_HEAP_BYTES});
            if (!header.previous)
                g_array_append_val(arenas, header.arena);
        }
    }
}

bool glibc_heap_poll(const struct process *process, struct main_arena main_arena, struct residency *found)
{
    g_autoptr(GArray) arenas = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_array_append_val(arenas, main_arena.address);
    /* The main heap may have grown since its mapping was listed. */
    g_autoptr(GArray) bounds = g_array_copy(found->heap);
    if (bounds->len)
        g_array_index(bounds, struct range, bounds->len - 1).end += MAIN_HEAP_GROWTH_BYTES;
    find_thread_heaps(process, found, arenas);
    g_array_append_vals(bounds, found->heap->data, found->heap->len);
    ranges_normalize(bounds);
    struct glibc_heap_walk walk = {process, found, bounds, CHUNKS_READ_MAX};
    for (guint i = 0; main_arena.address && i < arenas->len; i++)
        walk_arena(&walk, g_array_index(arenas, uint64_t, i), main_arena.has_fast_bins);
    ranges_normalize(found->free_chunks);

    for (guint i = 0; i < found->pages->len; i++) {
        struct resident_page *page = &g_array_index(found->pages, struct resident_page, i);
        struct range extent = {page->address, page->address + PAGE_BYTES};
        page->is_heap = ranges_overlap(found->heap, extent);
        page->free_bytes = ranges_overlap(found->free_chunks, extent);
    }
    return walk.reads_left > 0;
}
