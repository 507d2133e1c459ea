#include "ledger/page_attribution.h"

#include "ledger/pages.h"
#include "pymalloc.h"

struct charge {
    struct page_record *record;
    struct account *account;
    uint64_t touched_ns;
    bool is_new; /* else it only changes hands */
};

struct census {
    struct sampled_pages *table;
    uint32_t pool_downsampling;
    GArray *charges; /* to be made once all releases are, or the total would pass through a false peak */
};

static void charge(struct census *counts, struct page_record *record, struct touch touch, enum kind kind)
{
    const struct stack *stack = touch.stack ? touch.stack : counts->table->no_fault_seen;
    struct charge due = {record, ledger_account(record->tracker->owner, stack, kind), touch.time_ns,
                         kind == KIND_COPY_ON_WRITE || !record->origin->was_charged};
    record->origin->was_charged |= kind != KIND_COPY_ON_WRITE;
    if (due.account == record->account)
        return;
    record_discharge(record);
    g_array_append_val(counts->charges, due);
}

static void count_file_page(struct census *counts, struct origin *origin)
{
    struct page_record *owner = origin->first;
    /* Less one, so that a time of 0, for no fault, comes last. */
    for (struct page_record *record = owner; record; record = record->next)
        owner = record->first.time_ns - 1 < owner->first.time_ns - 1 ? record : owner;
    for (struct page_record *record = origin->first; record; record = record->next) {
        if (record == owner && !origin->is_old)
            charge(counts, record, record->first,
                   record->backing == PAGE_SHARED ? KIND_SHARED_MEMORY : KIND_MAPPED_FILE);
        else
            record_discharge(record);
    }
}

static void count_heap_page(const struct census *counts, const struct page_record *record)
{
    struct heap_terms *terms = &record->tracker->terms;
    int64_t scale = 1LL << counts->table->level;
    int64_t more_free = record->free_bytes - (record->is_prior ? record->old_free_bytes : 0);
    terms->kept += more_free * scale;
    terms->gain += ((record->is_prior ? 0 : (int64_t)PAGE_BYTES) - more_free) * scale;
    if (!record->is_prior)
        return;
    /* Which places in a pool were free is not known, so measure_block takes each new object for a
     * replacement. */
    int64_t freed = record->is_pool && record->tracker->samples_objects ? more_free : MAX(more_free, 0);
    /* A pool is opened only when it is empty, so all that it had before is gone. */
    if (live_allocs_has(record->tracker->pools, pool_of_block(record->address, record->tracker->pool_bytes)))
        freed += ((int64_t)PAGE_BYTES - record->old_free_bytes - freed) << counts->pool_downsampling;
    terms->pre_attach_freed += freed * scale;
}

/* The records of one origin that have the same physical page. */
struct copy {
    uint64_t frame;
    struct page_record *oldest, *holder; /* the holder is the last to have written, or else the eldest */
};

static void gather_copies(GArray *copies, const struct origin *origin)
{
    g_array_set_size(copies, 0);
    for (struct page_record *record = origin->first; record; record = record->next) {
        struct copy *copy = (struct copy *)copies->data, *end = copy + copies->len;
        while (copy < end && copy->frame != record->frame)
            copy++;
        if (copy == end) {
            g_array_append_vals(copies, &(struct copy){record->frame, record, record}, 1);
        } else if (record->write.time_ns > copy->holder->write.time_ns) {
            record_discharge(copy->holder);
            copy->holder = record;
        } else {
            record_discharge(record);
        }
    }
}

/*
 * One of the copies is no copy. It is one that nobody wrote to; or one that was last written before it was
 * handed down by a fork; or else the last written, since the last sharer to write gets the page as it is.
 */
static const struct copy *find_original(const GArray *copies, const struct origin *origin)
{
    uint64_t handed_down_ns = 0, best_rank = 0;
    for (const struct page_record *record = origin->first; record; record = record->next)
        handed_down_ns = MAX(handed_down_ns, record->inherited_write_ns);
    const struct copy *original = NULL;
    for (guint i = 0; i < copies->len; i++) {
        const struct copy *copy = &g_array_index(copies, struct copy, i);
        uint64_t written_ns = copy->holder->write.time_ns;
        uint64_t rank = !written_ns ? UINT64_MAX : written_ns == handed_down_ns ? UINT64_MAX - 1 : written_ns;
        if (rank > best_rank) {
            best_rank = rank;
            original = copy;
        }
    }
    return original;
}

static void count_private_page(struct census *counts, struct origin *origin, GArray *copies)
{
    gather_copies(copies, origin);
    bool is_accounted_for = origin->is_old;
    for (guint i = 0; i < copies->len; i++) {
        const struct page_record *oldest = g_array_index(copies, struct copy, i).oldest;
        if (oldest->is_heap)
            count_heap_page(counts, oldest);
        is_accounted_for |= oldest->is_heap && !oldest->is_prior;
    }
    const struct copy *original = find_original(copies, origin);
    for (guint i = 0; i < copies->len; i++) {
        const struct copy *copy = &g_array_index(copies, struct copy, i);
        if (copy != original)
            charge(counts, copy->holder, copy->holder->write, KIND_COPY_ON_WRITE);
        else if (!is_accounted_for)
            charge(counts, copy->holder, copy->holder->first, KIND_OTHER_PAGES);
        else
            record_discharge(copy->holder);
    }
}

static gboolean list_under_origin(gpointer key G_GNUC_UNUSED, gpointer value, gpointer origins)
{
    struct page_record *record = value;
    if (!record->is_polled)
        return FALSE;
    if (!record->origin->first)
        g_ptr_array_add(origins, record->origin);
    record->next = record->origin->first;
    record->origin->first = record;
    return FALSE;
}

static void count_pages(struct census *counts)
{
    g_autoptr(GPtrArray) origins = g_ptr_array_new();
    for (guint i = counts->table->trackers->len; i > 0; i--) {
        struct page_tracker *tracker = counts->table->trackers->pdata[i - 1];
        tracker->terms = (struct heap_terms){.kept = -tracker->old_free_gone};
        g_tree_foreach(tracker->records, list_under_origin, origins);
    }
    g_autoptr(GArray) copies = g_array_new(FALSE, FALSE, sizeof(struct copy));
    for (guint i = 0; i < origins->len; i++) {
        struct origin *origin = origins->pdata[i];
        if (origin->file_frame)
            count_file_page(counts, origin);
        else
            count_private_page(counts, origin, copies);
        origin->first = NULL;
    }
}

static uint64_t sampled_pages_below(uint64_t page, uint32_t level)
{
    return (page >> level) + (sampled_page_near(page, level) < page);
}

/* How much of a block has no pages yet, and how much took the place of older blocks. */
static void measure_block(struct page_tracker *tracker, const struct live_alloc *block)
{
    uint32_t level = tracker->table->level;
    uint64_t run_bytes = page_weight(tracker->table);
    struct range extent = {block->address, block->address + block->unit_bytes};
    uint64_t first_page = (extent.start + PAGE_BYTES - 1) / PAGE_BYTES;
    uint64_t end_page = MAX(extent.end / PAGE_BYTES, first_page);
    uint64_t absent = sampled_pages_below(end_page, level) - sampled_pages_below(first_page, level);
    uint64_t replaced_bytes = 0;
    for (GTreeNode *node = g_tree_lower_bound(tracker->records, address_key(extent.start & -run_bytes)); node;
         node = g_tree_node_next(node)) {
        const struct page_record *record = g_tree_node_value(node);
        uint64_t run = record->address & -run_bytes, page = record->address / PAGE_BYTES;
        if (run >= extent.end)
            break;
        if (record->backing != PAGE_PRIVATE)
            continue;
        absent -= page >= first_page && page < end_page;
        struct range part = {MAX(run, extent.start), MIN(run + run_bytes, extent.end)};
        if (record->is_prior && record->is_heap)
            replaced_bytes += part.end - part.start - ranges_overlap(tracker->old_free_chunks, part);
    }
    double stands_for = (double)block->bytes / (double)block->unit_bytes;
    tracker->terms.non_resident += (int64_t)((double)(absent * run_bytes) * stands_for);
    tracker->terms.pre_attach_freed += (int64_t)((double)replaced_bytes * stands_for);
}

static void measure_blocks(struct page_tracker *tracker)
{
    g_autoptr(GPtrArray) blocks = live_allocs_list(tracker->blocks);
    for (guint i = 0; i < blocks->len; i++)
        measure_block(tracker, blocks->pdata[i]);
}

static void set_stackless(struct page_tracker *tracker, enum kind kind, uint64_t *charged, int64_t bytes)
{
    uint64_t due = MAX(bytes, 0);
    if (due != *charged)
        (due > *charged ? ledger_allocate : ledger_release)(
            tracker->table->ledger, ledger_account(tracker->owner, NULL, kind),
            pages_amount(MAX(due, *charged) - MIN(due, *charged), tracker->table->level));
    *charged = due;
}

/* Without probes the blocks stand as they were, and what the heap has done since is known only as a sum. */
static void add_heap(struct growth_breakdown *breakdown, struct page_tracker *tracker)
{
    if (tracker->is_heap_tracked) {
        measure_blocks(tracker);
        tracker->while_tracked = tracker->terms;
    }
    int64_t unwatched = tracker->terms.gain - tracker->while_tracked.gain;
    set_stackless(tracker, KIND_UNTRACKED_HEAP, &tracker->untracked_charged, unwatched);
    set_stackless(tracker, KIND_KEPT, &tracker->kept_charged, tracker->terms.kept);
    breakdown->non_resident += tracker->while_tracked.non_resident;
    breakdown->pre_attach_freed += MAX(tracker->while_tracked.pre_attach_freed, 0) + MAX(-unwatched, 0);
    breakdown->kept += tracker->terms.kept;
}

struct growth_breakdown page_attribution_run(struct sampled_pages *table, uint32_t pool_downsampling)
{
    g_autoptr(GArray) charges = g_array_new(FALSE, FALSE, sizeof(struct charge));
    count_pages(&(struct census){table, pool_downsampling, charges});
    struct growth_breakdown breakdown = {.pre_attach_freed = table->old_used_gone,
                                         .kept = -table->old_free_gone};
    for (guint i = 0; i < table->trackers->len; i++)
        add_heap(&breakdown, table->trackers->pdata[i]);
    for (guint i = 0; i < charges->len; i++) {
        const struct charge *due = &g_array_index(charges, struct charge, i);
        due->record->account = due->account;
        struct amount amount = page_amount(table);
        amount.since_ns = due->is_new ? due->touched_ns : 0;
        (due->is_new ? ledger_allocate : ledger_transfer_in)(table->ledger, due->account, amount);
        table->samples += due->is_new;
    }
    breakdown.held = (int64_t)ledger_held(table->ledger);
    return breakdown;
}

struct ended_memory page_attribution_ended_memory(const struct sampled_pages *table)
{
    return (struct ended_memory){table->old_ended, table->old_free_gone};
}
