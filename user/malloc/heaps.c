#include "malloc/heaps.h"

#include "malloc/glibc_blocks.h"
#include "malloc/jemalloc_blocks.h"
#include "malloc/mimalloc_arenas.h"
#include "malloc/tcmalloc_blocks.h"

struct heaps {
    struct mem_reader *reader;
    const GArray *libraries;
    struct main_arena main_arena;
    /* Each of these is NULL if the process does not have that allocator. */
    GArray *glibc;
    struct page_map *jemalloc;
    struct tcmalloc *tcmalloc;
};

struct heaps *heaps_new(struct mem_reader *reader, const GArray *libraries, struct main_arena main_arena)
{
    struct heaps heaps = {reader,
                          libraries,
                          main_arena,
                          main_arena.address ? glibc_find_heaps(reader) : NULL,
                          jemalloc_find(reader, libraries),
                          main_arena.address ? NULL : tcmalloc_find(reader, libraries)};
    return g_memdup2(&heaps, sizeof(heaps));
}

static void forget_allocators(struct heaps *heaps)
{
    tcmalloc_free(heaps->tcmalloc);
    page_map_free(heaps->jemalloc);
    g_clear_pointer(&heaps->glibc, g_array_unref);
}

void heaps_free(struct heaps *heaps)
{
    if (heaps)
        forget_allocators(heaps);
    g_free(heaps);
}

void heaps_update(struct heaps *heaps)
{
    mem_reader_list_mappings(heaps->reader);
    forget_allocators(heaps);
    heaps->glibc = heaps->main_arena.address ? glibc_find_heaps(heaps->reader) : NULL;
    heaps->jemalloc = heaps->jemalloc ? jemalloc_find(heaps->reader, heaps->libraries) : NULL;
    heaps->tcmalloc = heaps->tcmalloc ? tcmalloc_find(heaps->reader, heaps->libraries) : NULL;
}

bool heaps_are_known(const struct heaps *heaps)
{
    return heaps->glibc || heaps->jemalloc || heaps->tcmalloc;
}

bool heaps_contain(const struct heaps *heaps, uint64_t address)
{
    struct range extent;
    return (heaps->glibc && ranges_find(heaps->glibc, address)) ||
           (heaps->jemalloc && page_map_entry(heaps->jemalloc, address, &extent)) ||
           (heaps->tcmalloc && page_map_entry(heaps->tcmalloc->map, address, &extent));
}

struct range heaps_block_at(const struct heaps *heaps, uint64_t address)
{
    struct range block = heaps->jemalloc ? jemalloc_block_at(heaps->jemalloc, address) : (struct range){0};
    if (!block.start && heaps->tcmalloc)
        return tcmalloc_block_at(heaps->tcmalloc, address);
    return !block.start && heaps->glibc ? glibc_block_at(heaps->reader, heaps->glibc, address) : block;
}

/* Only glibc keeps its records among the blocks, where old ones can be left behind. */
bool heaps_block_is_inside(const struct heaps *heaps, uint64_t address, uint64_t outer)
{
    return heaps->glibc && ranges_find(heaps->glibc, address) &&
           glibc_chunk_contains(heaps->reader, outer, address);
}

void heaps_visit(const struct heaps *heaps, struct block_visitor *visitor)
{
    if (heaps->glibc)
        glibc_visit_blocks(heaps->reader, heaps->main_arena, visitor);
    if (heaps->jemalloc)
        jemalloc_visit_blocks(heaps->jemalloc, visitor);
    if (heaps->tcmalloc)
        tcmalloc_visit_blocks(heaps->tcmalloc, visitor);
    mimalloc_visit_free_slices(heaps->reader, visitor);
}
