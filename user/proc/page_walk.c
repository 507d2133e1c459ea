#include "proc/page_walk.h"

#include "page_sampler.h"
#include "pymalloc.h"

#define POOL_PAGES_MAX (USUAL_POOL_BYTES / PAGE_BYTES)
/*
 * Reading the entries of unused addresses takes about a second for each TiB, and some programs reserve many
 * TiB.
 */
#define VAST_MAPPING_BYTES (64ULL << 30)
/* The kernel's RSS counters lag behind the page tables, so a shortfall of this size is ignored. */
#define COUNT_ERROR_BYTES (2U << 20)

struct page_walk_state {
    const struct process *process;
    gint64 timeout_us;
    batch_visitor *visit;
    void *context;
    GArray *visited; /* a range set */
    uint64_t found_bytes;
    bool stopped_near_oom;
    uint64_t entries[BATCH_PAGES];
};

static uint64_t rss_and_swap_bytes(const struct process *process)
{
    g_autoptr(GString) status = process_entry(process, "status");
    return status_bytes(status, "VmRSS") + status_bytes(status, "VmSwap");
}

static bool has_pages(const struct page_batch *batch)
{
    const uint64_t *entries = &batch->entries[batch->pages.start % BATCH_PAGES];
    uint64_t all = 0;
    for (uint64_t i = 0; i < batch->pages.end - batch->pages.start; i++)
        all |= entries[i];
    return all & (ENTRY_PRESENT | ENTRY_SWAPPED);
}

static void walk_range(struct page_walk_state *walk, const struct mapping *mapping, struct range range)
{
    for (uint64_t page = range.start / PAGE_BYTES, end = range.end / PAGE_BYTES; page < end;) {
        struct page_batch batch = {
            mapping, {page, MIN(end, (page / BATCH_PAGES + 1) * BATCH_PAGES)}, walk->entries};
        uint64_t first = page & -POOL_PAGES_MAX;
        size_t count = ((batch.pages.end + POOL_PAGES_MAX - 1) & -POOL_PAGES_MAX) - first;
        walk->stopped_near_oom =
            walk->stopped_near_oom || !process_await_safe_reading(walk->process, walk->timeout_us);
        if (walk->stopped_near_oom ||
            process_read_pagemap(walk->process, first, &walk->entries[first % BATCH_PAGES], count) != count)
            return;
        if (has_pages(&batch) || (mapping->is_accessible && page == range.start / PAGE_BYTES))
            walk->found_bytes += PAGE_BYTES * walk->visit(walk->context, &batch);
        page = batch.pages.end;
    }
}

/*
 * Walks the parts of a mapping that have not been visited. If the process changes its mappings while they are
 * being listed, one can appear twice or overlap another.
 */
static void walk_mapping(struct page_walk_state *walk, const struct mapping *mapping)
{
    g_autoptr(GArray) parts = ranges_new();
    ranges_add(parts, mapping->range);
    for (guint i = 0; ranges_overlap(walk->visited, mapping->range) && i < walk->visited->len; i++)
        ranges_remove(parts, g_array_index(walk->visited, struct range, i));
    for (guint i = 0; i < parts->len; i++)
        walk_range(walk, mapping, g_array_index(parts, struct range, i));
    ranges_add(walk->visited, mapping->range);
}

static uint64_t size_of(const struct mapping *mapping)
{
    return mapping->range.end - mapping->range.start;
}

/* Puts the mappings that are likelier to have pages first: accessible ones, and among equals the smaller. */
static int compare_likelihood(gconstpointer left, gconstpointer right)
{
    const struct mapping *a = left, *b = right;
    if (a->is_accessible != b->is_accessible)
        return a->is_accessible ? -1 : 1;
    return (size_of(a) > size_of(b)) - (size_of(a) < size_of(b));
}

/*
 * Lists the mappings and walks the ordinary ones. Then it walks vast or inaccessible ones until it has found
 * `wanted_bytes` in all.
 */
static void walk_listing(struct page_walk_state *walk, uint64_t wanted_bytes)
{
    g_autoptr(GString) maps = process_entry(walk->process, "maps");
    g_autoptr(GArray) unlikely = g_array_new(FALSE, FALSE, sizeof(struct mapping));
    char *rest = maps->str;
    for (struct mapping mapping; mappings_next(&rest, &mapping);) {
        /* [vsyscall] belongs to the kernel, and is so near 2^64 that rounding its address up would wrap. */
        if (mapping.range.start >= mapping.range.end || mapping.range.end > INT64_MAX)
            continue;
        bool is_vast = size_of(&mapping) >= VAST_MAPPING_BYTES;
        if (mapping.is_accessible && !is_vast)
            walk_mapping(walk, &mapping);
        else if (mapping.is_accessible || !is_vast)
            g_array_append_val(unlikely, mapping);
    }
    g_array_sort(unlikely, compare_likelihood);
    for (guint i = 0; i < unlikely->len && walk->found_bytes + COUNT_ERROR_BYTES < wanted_bytes; i++)
        walk_mapping(walk, &g_array_index(unlikely, struct mapping, i));
}

enum walk_end page_walk(const struct process *process, gint64 timeout_us, batch_visitor *visit, void *context)
{
    if (!process_await_safe_reading(process, timeout_us))
        return WALK_NEAR_OOM;
    g_autofree struct page_walk_state *walk = g_new0(struct page_walk_state, 1);
    g_autoptr(GArray) visited = walk->visited = ranges_new();
    walk->process = process;
    walk->timeout_us = timeout_us;
    walk->visit = visit;
    walk->context = context;
    uint64_t before_bytes = rss_and_swap_bytes(process);
    walk_listing(walk, 0);
    /*
     * If pages are missing, they are in a vast or inaccessible mapping, or mremap() has moved them since the
     * listing. A second pass finds both.
     */
    uint64_t wanted_bytes = walk->stopped_near_oom ? 0 : rss_and_swap_bytes(process);
    wanted_bytes = MIN(wanted_bytes, before_bytes);
    if (walk->found_bytes + COUNT_ERROR_BYTES < wanted_bytes)
        walk_listing(walk, wanted_bytes);
    return walk->stopped_near_oom ? WALK_NEAR_OOM : visited->len ? WALK_COMPLETE : WALK_PROCESS_GONE;
}
