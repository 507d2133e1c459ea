#include "ledger/job_size.h"

#include <assert.h>
#include <math.h>

#include "page_sampler.h"

/* The low bit of a value in count_sharers(): a process from before the attach has the page. */
#define IN_OLD_PROCESS 1

/* Returns a key that is equal in all processes that share the page. */
static gpointer key_of(const struct resident_page *page)
{
    return GSIZE_TO_POINTER(
        hash_mix(hash_mix(page->frame, 0), page->backing == PAGE_PRIVATE ? page->address : 0));
}

/* Maps each sampled page to twice the number of processes that have it, plus IN_OLD_PROCESS if it applies. */
static GHashTable *count_sharers(const GArray *processes)
{
    GHashTable *sharers = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < processes->len; i++) {
        const struct process_size *process = &g_array_index(processes, struct process_size, i);
        for (guint j = 0; j < process->found->pages->len; j++) {
            gpointer key = key_of(&g_array_index(process->found->pages, struct resident_page, j));
            guint value = GPOINTER_TO_UINT(g_hash_table_lookup(sharers, key)) + 2;
            g_hash_table_insert(sharers, key,
                                GUINT_TO_POINTER(value | (process->is_new ? 0 : IN_OLD_PROCESS)));
        }
    }
    return sharers;
}

struct job_size job_size_measure(GArray *processes, struct page_set *file_pages, struct page_set *other_pages,
                                 uint32_t level)
{
    int64_t file_bytes = (int64_t)(page_set_count(file_pages) * PAGE_BYTES);
    struct job_size size = {file_bytes + (int64_t)(page_set_count(other_pages) * PAGE_BYTES), file_bytes, 0};
    g_autoptr(GHashTable) sharers = count_sharers(processes);
    double new_samples = 0;
    for (guint i = 0; i < processes->len; i++) {
        struct process_size *process = &g_array_index(processes, struct process_size, i);
        double samples = 0;
        for (guint j = 0; j < process->found->pages->len; j++) {
            const struct resident_page *page = &g_array_index(process->found->pages, struct resident_page, j);
            guint value = GPOINTER_TO_UINT(g_hash_table_lookup(sharers, key_of(page)));
            assert(value >> 1 > 0);
            double share = 1.0 / (value >> 1);
            samples += share;
            new_samples += value & IN_OLD_PROCESS || page->backing == PAGE_FILE ? 0 : share;
        }
        process->share_bytes = llround((double)size.bytes * samples / MAX(g_hash_table_size(sharers), 1));
    }
    size.new_process_bytes = llround(new_samples * (double)(PAGE_BYTES << level));
    return size;
}

void job_size_compare(struct growth_breakdown *breakdown, struct job_size now, struct job_size at_attach,
                      struct ended_memory ended)
{
    breakdown->ended = MAX(ended.bytes - now.new_process_bytes, 0);
    breakdown->files_released = MAX(at_attach.file_bytes - now.file_bytes, 0);
    breakdown->file_growth = MAX(now.file_bytes - at_attach.file_bytes, 0);
    breakdown->total_growth = now.bytes - at_attach.bytes + breakdown->ended + breakdown->files_released;

    /*
     * page_attribution_run() has counted the same pages as freed, or as no longer kept by an allocator. Take
     * them out of those terms, so that they are not counted twice.
     */
    int64_t was_free =
        breakdown->ended ? llround((double)breakdown->ended * (double)ended.free_bytes / (double)ended.bytes)
                         : 0;
    breakdown->kept += was_free;
    breakdown->pre_attach_freed =
        MAX(breakdown->pre_attach_freed - (breakdown->ended - was_free) - breakdown->files_released, 0);
}
