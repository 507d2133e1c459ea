#include "malloc/glibc_heap.h"

#include <stddef.h>

#include "malloc/glibc_layout.h"
#include "page_sampler.h"
#include "proc/pagemap.h"

#define CHUNKS_READ_MAX 200000
#define TRIES_PER_BIN 32

struct glibc_heap_walk {
    const struct process *process;
    struct residency *found;
    const GArray *bounds; /* range set: the addresses at which a chunk can be */
    unsigned reads_left;
};

struct main_arena glibc_main_arena(const struct module *libc)
{
    for (int has_fast_bins = true; has_fast_bins >= 0; has_fast_bins--) {
        uint64_t address = binary_self_pointer(libc->binary, arena_head_bytes(has_fast_bins) +
                                                                 offsetof(struct glibc_arena, next));
        if (address)
            return (struct main_arena){address + libc->bias, has_fast_bins};
    }
    return (struct main_arena){0};
}

/*
 * Reads a chunk's header, and clears the flags in its size. Returns false unless the whole chunk lies in a
 * heap: the process changes its lists during the walk, so any pointer may be invalid.
 */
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

/*
 * Follows one bin's list backwards. If the process allocates a chunk meanwhile, the links no longer agree.
 * The walk then resumes from an earlier chunk on its path, and goes further back each time that it makes no
 * progress.
 */
static void walk_bin(struct glibc_heap_walk *walk, uint64_t head)
{
    g_autoptr(GArray) path = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_array_append_val(path, head);
    guint steps_back = 0, furthest = 0;
    for (int tries = 0; tries < TRIES_PER_BIN && page_poll_may_read(walk->process, walk->found); tries++) {
        uint64_t previous = g_array_index(path, uint64_t, path->len - 1);
        uint64_t address =
            process_read_word(walk->process, previous + offsetof(struct glibc_chunk, links.backward));
        struct glibc_chunk chunk;
        while (address != head && read_chunk(walk, address, &chunk) && chunk.links.forward == previous) {
            add_chunk(walk, address, &chunk);
            g_array_append_val(path, address);
            previous = address;
            address = chunk.links.backward;
        }
        if (address == head)
            return;
        steps_back = path->len > furthest ? 0 : 2 * steps_back + 1;
        furthest = MAX(furthest, path->len);
        g_array_set_size(path, path->len - MIN(steps_back, path->len - 1));
    }
}

/*
 * Returns the address by which chunks link to a bin. As in glibc's bin_at(), a bin is treated as a chunk of
 * which only the links exist.
 */
static uint64_t bin_head(uint64_t arena, unsigned bin)
{
    return arena + offsetof(struct glibc_arena, bins) + bin * sizeof(struct glibc_links) -
           offsetof(struct glibc_chunk, links);
}

static void walk_fast_bin(struct glibc_heap_walk *walk, uint64_t address, uint64_t chunk_bytes)
{
    for (struct glibc_chunk chunk; read_chunk(walk, address, &chunk) && chunk.size == chunk_bytes;) {
        add_chunk(walk, address, &chunk);
        /*
         * From glibc 2.32, safe-linking stores each link XORed with its own shifted address. The version is
         * not known here, so use whichever form is plausible.
         */
        uint64_t revealed =
            chunk.links.forward ^ (address + offsetof(struct glibc_chunk, links)) >> SAFE_LINKING_SHIFT;
        bool is_plain =
            chunk.links.forward % CHUNK_ALIGNMENT == 0 &&
            (revealed % CHUNK_ALIGNMENT ||
             ranges_overlap(walk->bounds, (struct range){chunk.links.forward, chunk.links.forward + 1}));
        address = is_plain ? chunk.links.forward : revealed;
    }
}

/*
 * Walks the bins of the largest chunks first, so that a walk that is cut short has still found most of the
 * bytes.
 */
static void walk_arena(struct glibc_heap_walk *walk, uint64_t start, bool has_fast_bins)
{
    uint64_t address = start + arena_head_bytes(has_fast_bins);
    struct glibc_arena arena;
    struct glibc_chunk top;
    if (!process_read(walk->process, address, &arena, sizeof(arena)))
        return;
    if (read_chunk(walk, arena.top, &top))
        add_chunk(walk, arena.top, &top);
    /*
     * The unsorted bin is walked both first and last, because chunks pass through it on their way to the
     * other bins.
     */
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
