#include "ledger/page_attribution.h"

#include <assert.h>

#include "ledger/heap_charges.h"
#include "ledger/pages.h"
#include "pymalloc.h"

/* A page that is about to be charged to an account. */
struct pending_charge {
    struct page_record *record;
    struct account *account;
    uint64_t touched_ns;
    bool is_new; /* false if the page only moves from another account */
};

/* The state of one page_attribution_run(). */
struct attribution_pass {
    struct sampled_pages *table;
    /* Of struct pending_charge. They are applied after all releases, or the total would show a false peak. */
    GArray *charges;
};

/* Arranges for the page to be charged to the stack of this touch, unless it already is. */
static void charge(struct attribution_pass *pass, struct page_record *record, struct page_touch touch,
                   enum kind kind)
{
    const struct stack *stack = touch.stack ? touch.stack : pass->table->no_fault_seen;
    struct pending_charge pending = {record, ledger_account(record->tracker->owner, stack, kind),
                                     touch.time_ns,
                                     kind == KIND_COPY_ON_WRITE || !record->origin->was_charged};
    record->origin->was_charged |= kind != KIND_COPY_ON_WRITE;
    if (pending.account == record->account)
        return;
    page_record_uncharge(record);
    g_array_append_val(pass->charges, pending);
}

/*
 * Charges a page of a file or of shared memory to the process that touched it first, among those that still
 * map it. A page from before the attach is not charged.
 */
static void count_file_page(struct attribution_pass *pass, struct page_origin *origin)
{
    struct page_record *owner = origin->first_record;
    /*
     * Subtracting 1 wraps a time of 0, which means that no fault was seen, so that it compares as the latest.
     */
    for (struct page_record *record = owner; record; record = record->next)
        owner = record->first.time_ns - 1 < owner->first.time_ns - 1 ? record : owner;
    for (struct page_record *record = origin->first_record; record; record = record->next) {
        if (record == owner && !origin->is_pre_attach)
            charge(pass, record, record->first,
                   record->backing == PAGE_SHARED ? KIND_SHARED_MEMORY : KIND_MAPPED_FILE);
        else
            page_record_uncharge(record);
    }
}

/* Adds one page of a glibc heap or a pymalloc pool to its process's heap terms. */
static void count_heap_page(const struct attribution_pass *pass, const struct page_record *record)
{
    struct heap_terms *terms = &record->tracker->terms;
    int64_t scale = 1LL << pass->table->level;
    int64_t more_free = record->free_bytes - (record->is_preexisting ? record->initial_free_bytes : 0);
    terms->kept += more_free * scale;
    terms->gain += ((record->is_preexisting ? 0 : (int64_t)PAGE_BYTES) - more_free) * scale;
    if (!record->is_preexisting)
        return;
    /*
     * Which blocks of a pool were free at first is not known, so measure_block() counts every new object in
     * it as replacing an old one. A decrease in free space is kept here, as a negative amount, to offset
     * that.
     */
    int64_t freed = record->is_pool && record->tracker->samples_objects ? more_free : MAX(more_free, 0);
    /* pymalloc opens a pool only when it is empty, so all that a recorded pool held before has been freed. */
    const struct live_alloc *pool =
        live_allocs_at(record->tracker->pools, pool_of_block(record->address, record->tracker->pool_bytes));
    if (pool)
        freed += ((int64_t)PAGE_BYTES - record->initial_free_bytes - freed) << pool->halvings;
    terms->pre_attach_freed += freed * scale;
}

/* One physical copy of a private page: the records of one origin that have the same page frame. */
struct page_copy {
    uint64_t frame;
    struct page_record *oldest, *owner; /* the owner is the last to write, or else the oldest process */
};

/* Groups an origin's records by page frame into `copies`, and uncharges all but the owner of each. */
static void gather_copies(GArray *copies, const struct page_origin *origin)
{
    g_array_set_size(copies, 0);
    for (struct page_record *record = origin->first_record; record; record = record->next) {
        struct page_copy *copy = (struct page_copy *)copies->data, *end = copy + copies->len;
        while (copy < end && copy->frame != record->frame)
            copy++;
        if (copy == end) {
            g_array_append_vals(copies, &(struct page_copy){record->frame, record, record}, 1);
        } else if (record->write.time_ns > copy->owner->write.time_ns) {
            page_record_uncharge(copy->owner);
            copy->owner = record;
        } else {
            page_record_uncharge(record);
        }
    }
}

/*
 * Returns the copy that counts as the original page. All others count as copy-on-write. In order of
 * preference it is:
 * - a copy that no process has written to;
 * - the copy whose last write came before the fork that shared it;
 * - the copy that was written last, because the last process to write to a shared page keeps that page.
 */
static const struct page_copy *find_original(const GArray *copies, const struct page_origin *origin)
{
    uint64_t inherited_ns = 0, best_rank = 0;
    for (const struct page_record *record = origin->first_record; record; record = record->next)
        inherited_ns = MAX(inherited_ns, record->inherited_write_ns);
    const struct page_copy *original = NULL;
    for (guint i = 0; i < copies->len; i++) {
        const struct page_copy *copy = &g_array_index(copies, struct page_copy, i);
        uint64_t written_ns = copy->owner->write.time_ns;
        uint64_t rank = !written_ns ? UINT64_MAX : written_ns == inherited_ns ? UINT64_MAX - 1 : written_ns;
        if (rank > best_rank) {
            best_rank = rank;
            original = copy;
        }
    }
    return original;
}

/*
 * Charges each copy-on-write copy of a private page to the stack that wrote to it. The original is charged to
 * the stack that first touched it, unless it is from before the attach, or is a heap page that the sampled
 * blocks and pools account for.
 */
static void count_private_page(struct attribution_pass *pass, struct page_origin *origin, GArray *copies)
{
    gather_copies(copies, origin);
    bool is_accounted_for = origin->is_pre_attach;
    for (guint i = 0; i < copies->len; i++) {
        const struct page_record *oldest = g_array_index(copies, struct page_copy, i).oldest;
        if (oldest->is_heap)
            count_heap_page(pass, oldest);
        is_accounted_for |= oldest->is_heap && !oldest->is_preexisting;
    }
    const struct page_copy *original = find_original(copies, origin);
    assert(original);
    for (guint i = 0; i < copies->len; i++) {
        const struct page_copy *copy = &g_array_index(copies, struct page_copy, i);
        if (copy != original)
            charge(pass, copy->owner, copy->owner->write, KIND_COPY_ON_WRITE);
        else if (!is_accounted_for)
            charge(pass, copy->owner, copy->owner->first, KIND_OTHER_PAGES);
        else
            page_record_uncharge(copy->owner);
    }
}

/* Puts a record that a poll has found at the head of its origin's list, and collects the origins. */
static gboolean list_under_origin(gpointer key G_GNUC_UNUSED, gpointer value, gpointer origins)
{
    struct page_record *record = value;
    if (!record->is_polled)
        return FALSE;
    assert(record->origin);
    if (!record->origin->first_record)
        g_ptr_array_add(origins, record->origin);
    record->next = record->origin->first_record;
    record->origin->first_record = record;
    return FALSE;
}

static void count_pages(struct attribution_pass *pass)
{
    g_autoptr(GPtrArray) origins = g_ptr_array_new();
    /* Go from the newest process to the oldest, so that each origin's list starts with the oldest. */
    for (guint i = pass->table->trackers->len; i > 0; i--) {
        struct page_tracker *tracker = pass->table->trackers->pdata[i - 1];
        tracker->terms = (struct heap_terms){.kept = -tracker->pre_attach_free_gone};
        g_tree_foreach(tracker->records, list_under_origin, origins);
    }
    g_autoptr(GArray) copies = g_array_new(FALSE, FALSE, sizeof(struct page_copy));
    for (guint i = 0; i < origins->len; i++) {
        struct page_origin *origin = origins->pdata[i];
        if (origin->file_frame)
            count_file_page(pass, origin);
        else
            count_private_page(pass, origin, copies);
        origin->first_record = NULL;
    }
}

/* Returns how many sampled pages have a lower number than this page. */
static uint64_t sampled_pages_below(uint64_t page, uint32_t level)
{
    return (page >> level) + (sampled_page_near(page, level) < page);
}

/*
 * Estimates how much of a block is not resident, and how much of it reuses heap memory that was in use before
 * the attach or fork, and adds both to the heap terms.
 */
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
        if (record->is_preexisting && record->is_heap)
            replaced_bytes += part.end - part.start - ranges_overlap(tracker->initial_free_chunks, part);
    }
    double weight = (double)block->bytes / (double)block->unit_bytes;
    tracker->terms.non_resident += (int64_t)((double)(absent * run_bytes) * weight);
    tracker->terms.pre_attach_freed += (int64_t)((double)replaced_bytes * weight);
}

static void measure_blocks(struct page_tracker *tracker)
{
    g_autoptr(GPtrArray) blocks = live_allocs_list(tracker->blocks);
    for (guint i = 0; i < blocks->len; i++)
        measure_block(tracker, blocks->pdata[i]);
}

struct growth_breakdown page_attribution_run(struct sampled_pages *table)
{
    g_autoptr(GArray) charges = g_array_new(FALSE, FALSE, sizeof(struct pending_charge));
    count_pages(&(struct attribution_pass){table, charges});
    struct growth_breakdown breakdown = {.pre_attach_freed = table->pre_attach_used_gone,
                                         .kept = -table->pre_attach_free_gone};
    for (guint i = 0; i < table->trackers->len; i++) {
        measure_blocks(table->trackers->pdata[i]);
        heap_charges_apply_terms(table->trackers->pdata[i], &breakdown);
    }
    for (guint i = 0; i < charges->len; i++) {
        const struct pending_charge *pending = &g_array_index(charges, struct pending_charge, i);
        assert(!pending->record->account);
        pending->record->account = pending->account;
        struct amount amount = page_amount(table);
        amount.since_ns = pending->is_new ? pending->touched_ns : 0;
        (pending->is_new ? ledger_allocate : ledger_transfer_in)(table->ledger, pending->account, amount);
        table->samples += pending->is_new;
    }
    breakdown.held = (int64_t)ledger_held(table->ledger);
    return breakdown;
}

struct ended_memory page_attribution_ended_memory(const struct sampled_pages *table)
{
    return (struct ended_memory){table->pre_attach_ended, table->pre_attach_free_gone};
}
