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
    struct page_table *table;
    uint32_t pool_thinning;
    GArray *charges; /* to be made once all releases are, or the total would pass through a false peak */
};

static void charge(struct census *census, struct page_record *record, struct touch touch, enum kind kind)
{
    const struct stack *stack = touch.stack ? touch.stack : census->table->no_fault_seen;
    struct charge due = {record, ledger_account(record->space->payer, stack, kind), touch.time_ns,
                         kind == KIND_COPY_ON_WRITE || !record->origin->was_charged};
    record->origin->was_charged |= kind != KIND_COPY_ON_WRITE;
    if (due.account == record->account)
        return;
    record_discharge(record);
    g_array_append_val(census->charges, due);
}

static void count_file_page(struct census *census, struct origin *origin)
{
    struct page_record *owner = origin->first;
    /* Less one, so that a time of 0, for no fault, comes last. */
    for (struct page_record *record = owner; record; record = record->next)
        owner = record->first.time_ns - 1 < owner->first.time_ns - 1 ? record : owner;
    for (struct page_record *record = origin->first; record; record = record->next) {
        if (record == owner && !origin->is_old)
            charge(census, record, record->first,
                   record->backing == PAGE_SHARED ? KIND_SHARED_MEMORY : KIND_MAPPED_FILE);
        else
            record_discharge(record);
    }
}

static void count_heap_page(const struct census *census, const struct page_record *record)
{
    struct heap_terms *terms = &record->space->terms;
    int64_t scale = 1LL << census->table->level;
    int64_t more_free = record->free_bytes - (record->is_prior ? record->old_free_bytes : 0);
    terms->kept += more_free * scale;
    terms->gain += ((record->is_prior ? 0 : (int64_t)PAGE_BYTES) - more_free) * scale;
    if (!record->is_prior)
        return;
    /* Which places in a pool were free is not known, so measure_block takes each new object for a
     * replacement. */
    int64_t freed = record->is_pool && record->space->samples_objects ? more_free : MAX(more_free, 0);
    /* A pool is opened only when it is empty, so all that it had before is gone. */
    if (holdings_has(record->space->pools, pool_of_block(record->address, record->space->pool_bytes)))
        freed += ((int64_t)PAGE_BYTES - record->old_free_bytes - freed) << census->pool_thinning;
    terms->older_freed += freed * scale;
}

/* The records of one origin that have the same physical page. */
struct copy {
    uint64_t frame;
    struct page_record *eldest, *holder; /* the holder is the last to have written, or else the eldest */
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

static void count_private_page(struct census *census, struct origin *origin, GArray *copies)
{
    gather_copies(copies, origin);
    bool is_accounted_for = origin->is_old;
    for (guint i = 0; i < copies->len; i++) {
        const struct page_record *eldest = g_array_index(copies, struct copy, i).eldest;
        if (eldest->is_heap)
            count_heap_page(census, eldest);
        is_accounted_for |= eldest->is_heap && !eldest->is_prior;
    }
    const struct copy *original = find_original(copies, origin);
    for (guint i = 0; i < copies->len; i++) {
        const struct copy *copy = &g_array_index(copies, struct copy, i);
        if (copy != original)
            charge(census, copy->holder, copy->holder->write, KIND_COPY_ON_WRITE);
        else if (!is_accounted_for)
            charge(census, copy->holder, copy->holder->first, KIND_OTHER_PAGES);
        else
            record_discharge(copy->holder);
    }
}

static gboolean list_under_origin(gpointer key G_GNUC_UNUSED, gpointer value, gpointer origins)
{
    struct page_record *record = value;
    if (!record->is_surveyed)
        return FALSE;
    if (!record->origin->first)
        g_ptr_array_add(origins, record->origin);
    record->next = record->origin->first;
    record->origin->first = record;
    return FALSE;
}

static void count_pages(struct census *census)
{
    g_autoptr(GPtrArray) origins = g_ptr_array_new();
    for (guint i = census->table->spaces->len; i > 0; i--) {
        struct space *space = census->table->spaces->pdata[i - 1];
        space->terms = (struct heap_terms){.kept = -space->old_free_gone};
        g_tree_foreach(space->records, list_under_origin, origins);
    }
    g_autoptr(GArray) copies = g_array_new(FALSE, FALSE, sizeof(struct copy));
    for (guint i = 0; i < origins->len; i++) {
        struct origin *origin = origins->pdata[i];
        if (origin->file_frame)
            count_file_page(census, origin);
        else
            count_private_page(census, origin, copies);
        origin->first = NULL;
    }
}

static uint64_t sampled_pages_below(uint64_t page, uint32_t level)
{
    return (page >> level) + (sampled_page_near(page, level) < page);
}

/* How much of a block has no pages yet, and how much took the place of older blocks. */
static void measure_block(struct space *space, const struct holding *block)
{
    uint32_t level = space->table->level;
    uint64_t run_bytes = page_weight(space->table);
    struct range extent = {block->address, block->address + block->unit_bytes};
    uint64_t first_page = (extent.start + PAGE_BYTES - 1) / PAGE_BYTES;
    uint64_t end_page = MAX(extent.end / PAGE_BYTES, first_page);
    uint64_t absent = sampled_pages_below(end_page, level) - sampled_pages_below(first_page, level);
    uint64_t replaced_bytes = 0;
    for (GTreeNode *node = g_tree_lower_bound(space->records, address_key(extent.start & -run_bytes)); node;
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
            replaced_bytes += part.end - part.start - ranges_overlap(space->old_free_chunks, part);
    }
    double stands_for = (double)block->bytes / (double)block->unit_bytes;
    space->terms.untouched += (int64_t)((double)(absent * run_bytes) * stands_for);
    space->terms.older_freed += (int64_t)((double)replaced_bytes * stands_for);
}

static void measure_blocks(struct space *space)
{
    g_autoptr(GPtrArray) blocks = holdings_list(space->blocks);
    for (guint i = 0; i < blocks->len; i++)
        measure_block(space, blocks->pdata[i]);
}

static void set_stackless(struct space *space, enum kind kind, uint64_t *charged, int64_t bytes)
{
    uint64_t due = MAX(bytes, 0);
    if (due != *charged)
        (due > *charged ? ledger_allocate : ledger_release)(
            space->table->ledger, ledger_account(space->payer, NULL, kind),
            pages_amount(MAX(due, *charged) - MIN(due, *charged), space->table->level));
    *charged = due;
}

/* Without probes the blocks stand as they were, and what the heap has done since is known only as a sum. */
static void add_heap(struct balance *balance, struct space *space)
{
    if (space->is_watched) {
        measure_blocks(space);
        space->at_watch = space->terms;
    }
    int64_t unwatched = space->terms.gain - space->at_watch.gain;
    set_stackless(space, KIND_UNWATCHED, &space->unwatched_charged, unwatched);
    set_stackless(space, KIND_KEPT, &space->kept_charged, space->terms.kept);
    balance->untouched += space->at_watch.untouched;
    balance->older_freed += MAX(space->at_watch.older_freed, 0) + MAX(-unwatched, 0);
    balance->kept += space->terms.kept;
}

struct balance census_take(struct page_table *table, uint32_t pool_thinning)
{
    g_autoptr(GArray) charges = g_array_new(FALSE, FALSE, sizeof(struct charge));
    count_pages(&(struct census){table, pool_thinning, charges});
    struct balance balance = {.older_freed = table->old_used_gone, .kept = -table->old_free_gone};
    for (guint i = 0; i < table->spaces->len; i++)
        add_heap(&balance, table->spaces->pdata[i]);
    for (guint i = 0; i < charges->len; i++) {
        const struct charge *due = &g_array_index(charges, struct charge, i);
        due->record->account = due->account;
        struct amount amount = page_amount(table);
        amount.since_ns = due->is_new ? due->touched_ns : 0;
        (due->is_new ? ledger_allocate : ledger_transfer_in)(table->ledger, due->account, amount);
        table->samples += due->is_new;
    }
    balance.held = (int64_t)ledger_held(table->ledger);
    return balance;
}

struct ended_memory census_ended_memory(const struct page_table *table)
{
    return (struct ended_memory){table->old_ended, table->old_free_gone};
}
