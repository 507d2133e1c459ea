#include "ledger/heap_charges.h"

#include "ledger/pages.h"

/* Sets the charge for a kind that has no stack to `bytes`, or to 0 if that is negative. */
static void set_stackless_charge(struct page_tracker *tracker, enum kind kind, int64_t bytes)
{
    uint64_t wanted = MAX(bytes, 0), charged = tracker->stackless_bytes[kind];
    /* KIND_STEADY_HEAP swings with every step, and its rises are no measure of what is allocated. */
    if (wanted != charged)
        (wanted < charged           ? ledger_release
         : kind == KIND_STEADY_HEAP ? ledger_transfer_in
                                    : ledger_allocate)(
            tracker->table->ledger, ledger_account(tracker->owner, NULL, kind),
            pages_amount(MAX(wanted, charged) - MIN(wanted, charged), tracker->table->level));
    tracker->stackless_bytes[kind] = wanted;
}

/* Returns the heap in use at the last page poll that no sample stands for now. */
static int64_t unsampled_bytes(const struct page_tracker *tracker)
{
    const struct heap_terms *terms = &tracker->terms;
    uint64_t sampled = live_allocs_total(tracker->blocks) + live_allocs_total(tracker->pools);
    return terms->gain + terms->pre_attach_freed + terms->non_resident - (int64_t)sampled;
}

static void charge_growth(struct page_tracker *tracker)
{
    set_stackless_charge(tracker, KIND_UNTRACKED_HEAP, heap_estimate_unexplained(tracker->estimate));
}

void heap_charges_read(struct page_tracker *tracker, const struct residency *found)
{
    if (!tracker->is_heap_tracked)
        return;
    int64_t used_bytes = 0;
    for (guint i = 0; i < found->pages->len; i++) {
        const struct resident_page *page = &g_array_index(found->pages, struct resident_page, i);
        used_bytes += page_is_heap(tracker, page) ? (int64_t)PAGE_BYTES - page->free_bytes : 0;
    }
    heap_estimate_update(tracker->estimate, found->started_ns, used_bytes << tracker->table->level);
    charge_growth(tracker);
}

void heap_charges_pause(struct page_tracker *tracker, uint64_t now_ns, double slowdown, bool has_other_malloc)
{
    struct history *history = ledger_history(tracker->table->ledger);
    tracker->claims_whole_mappings = has_other_malloc;
    history_start_revision(history);
    uint64_t since_ns = heap_estimate_pause(tracker->estimate, now_ns, slowdown,
                                            has_other_malloc ? NULL : tracker->block_pages);
    charge_growth(tracker);
    if (since_ns)
        history_end_revision(history, since_ns);
}

/*
 * If the allocators have never been probed, the heap's change is known only as a total: growth is
 * KIND_UNTRACKED_HEAP, and shrinkage counts as freed.
 */
void heap_charges_apply_terms(struct page_tracker *tracker, struct growth_breakdown *breakdown)
{
    const struct heap_terms *terms = &tracker->terms;
    set_stackless_charge(tracker, KIND_KEPT, terms->kept);
    breakdown->kept += terms->kept;
    if (!tracker->is_heap_tracked) {
        set_stackless_charge(tracker, KIND_UNTRACKED_HEAP, terms->gain);
        breakdown->pre_attach_freed += MAX(-terms->gain, 0);
        return;
    }
    breakdown->non_resident += terms->non_resident;
    breakdown->pre_attach_freed += MAX(terms->pre_attach_freed, 0);
    if (!heap_estimate_has_gaps(tracker->estimate))
        return;
    int64_t unsampled = unsampled_bytes(tracker);
    heap_estimate_limit_unexplained(tracker->estimate, unsampled);
    charge_growth(tracker);
    set_stackless_charge(tracker, KIND_STEADY_HEAP,
                         unsampled - (int64_t)tracker->stackless_bytes[KIND_UNTRACKED_HEAP]);
}
