#include "proc/bulk_copy.h"

#include <sys/mman.h>

#include "page_sampler.h"
#include "proc/pagemap.h"

#define SPAN_BYTES ((uint64_t)SPAN_PAGES * PAGE_BYTES)

struct copied_span {
    bool has_page[SPAN_PAGES];
    uint8_t (*contents)[PAGE_BYTES];
};

struct bulk_copy {
    const struct process *process;
    uint64_t spans_max;
    GHashTable *spans; /* struct copied_span, by its address divided by SPAN_BYTES */
};

static void span_free(gpointer pointer)
{
    struct copied_span *span = pointer;
    g_aligned_free(span->contents);
    g_free(span);
}

struct bulk_copy *bulk_copy_new(const struct process *process, uint64_t bytes_max)
{
    struct bulk_copy copy = {process, bytes_max / SPAN_BYTES,
                             g_hash_table_new_full(NULL, NULL, NULL, span_free)};
    return g_memdup2(&copy, sizeof(copy));
}

void bulk_copy_free(struct bulk_copy *copy)
{
    if (!copy)
        return;
    g_hash_table_unref(copy->spans);
    g_free(copy);
}

static struct copied_span *read_span(const struct process *process, uint64_t start)
{
    const uint8_t wanted = PAGE_IS_RESIDENT | PAGE_IS_ANONYMOUS;
    uint8_t flags[SPAN_PAGES];
    pagemap_flags(process, NULL, start, SPAN_PAGES, flags);
    struct copied_span *span = g_new0(struct copied_span, 1);
    /* With small pages, nearly every read of the copy would miss the TLB. */
    span->contents = g_aligned_alloc(1, SPAN_BYTES, SPAN_BYTES);
    madvise(span->contents, SPAN_BYTES, MADV_HUGEPAGE);
    for (unsigned first = 0, end; first < SPAN_PAGES; first = end + 1) {
        for (end = first; end < SPAN_PAGES && (flags[end] & wanted) == wanted;)
            end++;
        bool is_read = end > first && process_read(process, start + first * PAGE_BYTES, span->contents[first],
                                                   (end - first) * PAGE_BYTES);
        for (unsigned page = first; page < end; page++)
            span->has_page[page] = is_read;
    }
    return span;
}

const uint8_t *bulk_copy_page(struct bulk_copy *copy, uint64_t page)
{
    struct copied_span *span = g_hash_table_lookup(copy->spans, GSIZE_TO_POINTER(page / SPAN_BYTES));
    if (!span && g_hash_table_size(copy->spans) < copy->spans_max &&
        process_await_safe_reading(copy->process, 0)) {
        span = read_span(copy->process, page & -SPAN_BYTES);
        g_hash_table_insert(copy->spans, GSIZE_TO_POINTER(page / SPAN_BYTES), span);
    }
    size_t index = page / PAGE_BYTES % SPAN_PAGES;
    return span && span->has_page[index] ? span->contents[index] : NULL;
}

void bulk_copy_forget(struct bulk_copy *copy, uint64_t address)
{
    struct copied_span *span = g_hash_table_lookup(copy->spans, GSIZE_TO_POINTER(address / SPAN_BYTES));
    if (span)
        span->has_page[address / PAGE_BYTES % SPAN_PAGES] = false;
}
