#include "profile/snapshot.h"

const char *const kind_names[KINDS] = {
    [KIND_MALLOC] = "malloc",
    [KIND_POOLED_OBJECTS] = "objects, by pool",
    [KIND_COPY_ON_WRITE] = "copy-on-write",
    [KIND_SHARED_MEMORY] = "shared memory",
    [KIND_MAPPED_FILE] = "mapped file",
    [KIND_OTHER_PAGES] = "other pages",
    [KIND_KEPT] = "freed, kept by allocator",
    [KIND_UNWATCHED] = "heap, unwatched",
};

const char *const view_names[VIEWS] = {
    [VIEW_LIVE] = "live",
    [VIEW_ALLOC] = "alloc",
    [VIEW_PEAK] = "peak",
};

uint64_t totals_lost(const struct totals *totals)
{
    uint64_t lost = 0;
    for (enum loss loss = 0; loss < LOSSES; loss++)
        lost += totals->losses[loss];
    return lost;
}

int64_t balance_unexplained(const struct balance *balance)
{
    return balance->kernel_growth -
           (balance->held - balance->untouched - balance->older_freed + balance->kept);
}

void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot)
        return;
    g_array_unref(snapshot->entries);
    g_string_chunk_free(snapshot->labels);
    g_free(snapshot);
}

static int larger_first(gconstpointer left, gconstpointer right, gpointer view)
{
    uint64_t a = (*(const struct entry *const *)left)->bytes[*(enum view *)view];
    uint64_t b = (*(const struct entry *const *)right)->bytes[*(enum view *)view];
    return (a < b) - (a > b);
}

GPtrArray *snapshot_ranked(const struct snapshot *snapshot, enum view view)
{
    GPtrArray *ranked = g_ptr_array_new();
    for (guint i = 0; i < snapshot->entries->len; i++) {
        struct entry *entry = &g_array_index(snapshot->entries, struct entry, i);
        if (entry->bytes[view])
            g_ptr_array_add(ranked, entry);
    }
    g_ptr_array_sort_with_data(ranked, larger_first, &view);
    return ranked;
}
