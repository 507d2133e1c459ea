#include "ledger/page_tracker.h"

#include "ledger/pages.h"

#define TOUCHES_MAX 65536

static int lower_first(gconstpointer left, gconstpointer right, gpointer unused G_GNUC_UNUSED)
{
    return ((uintptr_t)left > (uintptr_t)right) - ((uintptr_t)left < (uintptr_t)right);
}

static uint64_t node_address(GTreeNode *node)
{
    return GPOINTER_TO_SIZE(g_tree_node_key(node));
}

static struct origin *origin_share(struct origin *origin)
{
    origin->records++;
    return origin;
}

static struct origin *origin_new(void)
{
    return origin_share(g_new0(struct origin, 1));
}

void record_discharge(struct page_record *record)
{
    const struct sampled_pages *table = record->tracker->table;
    if (record->account)
        ledger_release(table->ledger, record->account, page_amount(table));
    record->account = NULL;
}

static void leave_origin(struct page_record *record)
{
    struct sampled_pages *table = record->tracker->table;
    struct origin *origin = g_steal_pointer(&record->origin);
    if (!origin || --origin->records)
        return;
    if (origin->is_old) {
        table->old_used_gone += (int64_t)(PAGE_BYTES - origin->old_free_bytes) << table->level;
        record->tracker->old_free_gone += (int64_t)origin->old_free_bytes << table->level;
        record->tracker->old_gone += record->backing == PAGE_FILE ? 0 : (int64_t)page_weight(table);
    }
    if (origin->file_frame)
        g_hash_table_remove(table->file_origins, &origin->file_frame);
    g_free(origin);
}

static void record_free(gpointer record)
{
    record_discharge(record);
    leave_origin(record);
    g_free(record);
}

static struct page_record *add_record(struct page_tracker *tracker, uint64_t address)
{
    struct page_record *record = g_new(struct page_record, 1);
    *record =
        (struct page_record){.address = address, .tracker = tracker, .old_free_bytes = FREE_BYTES_UNKNOWN};
    g_tree_insert(tracker->records, address_key(address), record);
    return record;
}

typedef bool node_test(gpointer value, gconstpointer context);

/* Removes the nodes in the range that pass the test, or all of them if there is none. */
static void prune(GTree *tree, struct range range, node_test *is_doomed, gconstpointer context)
{
    GTreeNode *node = g_tree_lower_bound(tree, address_key(range.start));
    while (node && node_address(node) < range.end) {
        gpointer key = g_tree_node_key(node);
        if (is_doomed && !is_doomed(g_tree_node_value(node), context)) {
            node = g_tree_node_next(node);
        } else {
            g_tree_remove(tree, key);
            node = g_tree_upper_bound(tree, key);
        }
    }
}

static const struct range everywhere = {0, UINT64_MAX};

struct sampled_pages *sampled_pages_new(struct ledger *ledger, const struct stack *no_fault_seen,
                                        uint32_t level)
{
    struct sampled_pages *table = g_new(struct sampled_pages, 1);
    *table = (struct sampled_pages){
        .ledger = ledger,
        .no_fault_seen = no_fault_seen,
        .level = level,
        .trackers = g_ptr_array_new(),
        .file_origins = g_hash_table_new(g_int64_hash, g_int64_equal),
    };
    return table;
}

void sampled_pages_free(struct sampled_pages *table)
{
    if (!table)
        return;
    g_hash_table_unref(table->file_origins);
    g_ptr_array_unref(table->trackers);
    g_free(table);
}

uint32_t sampled_pages_level(const struct sampled_pages *table)
{
    return table->level;
}

uint64_t sampled_pages_records(const struct sampled_pages *table)
{
    uint64_t count = 0;
    for (guint i = 0; i < table->trackers->len; i++)
        count += g_tree_nnodes(((struct page_tracker *)table->trackers->pdata[i])->records);
    return count;
}

uint64_t sampled_pages_samples(const struct sampled_pages *table)
{
    return table->samples;
}

static bool is_downsampled_out(gpointer value, gconstpointer unused G_GNUC_UNUSED)
{
    struct page_record *record = value;
    uint64_t number = record->backing == PAGE_PRIVATE ? record->address / PAGE_BYTES : record->frame;
    if (page_is_sampled(number, record->tracker->table->level + 1))
        return false;
    /* It has not left the job. */
    if (record->origin)
        record->origin->is_old = false;
    return true;
}

static gboolean double_charge(gpointer key G_GNUC_UNUSED, gpointer value, gpointer context)
{
    const struct sampled_pages *table = context;
    const struct page_record *record = value;
    struct amount more = page_amount(table);
    more.variance = pages_amount(2 * more.bytes, table->level + 1).variance - more.variance;
    if (record->account)
        ledger_transfer_in(table->ledger, record->account, more);
    return FALSE;
}

void sampled_pages_downsample(struct sampled_pages *table)
{
    for (guint i = 0; i < table->trackers->len; i++)
        prune(((struct page_tracker *)table->trackers->pdata[i])->records, everywhere, is_downsampled_out,
              NULL);
    for (guint i = 0; i < table->trackers->len; i++)
        g_tree_foreach(((struct page_tracker *)table->trackers->pdata[i])->records, double_charge, table);
    table->level++;
}

struct page_tracker *page_tracker_new(struct sampled_pages *table, struct ledger_owner *owner,
                                      struct live_allocs *blocks, struct live_allocs *pools)
{
    struct page_tracker *tracker = g_new(struct page_tracker, 1);
    *tracker = (struct page_tracker){
        .table = table,
        .owner = owner,
        .blocks = blocks,
        .pools = pools,
        .records = g_tree_new_full(lower_first, NULL, NULL, record_free),
        .touches = g_tree_new_full(lower_first, NULL, NULL, g_free),
        .fills = fills_new(),
        .block_pages = ranges_new(),
        .free_chunks = ranges_new(),
        .old_free_chunks = ranges_new(),
    };
    g_ptr_array_add(table->trackers, tracker);
    return tracker;
}

void page_tracker_free(struct page_tracker *tracker)
{
    if (!tracker)
        return;
    struct sampled_pages *table = tracker->table;
    g_ptr_array_remove(table->trackers, tracker);
    for (guint i = 0; i < table->trackers->len; i++) {
        struct page_tracker *other = table->trackers->pdata[i];
        other->parent = other->parent == tracker ? NULL : other->parent;
    }
    g_tree_unref(tracker->records);
    table->old_free_gone += tracker->old_free_gone;
    table->old_ended += tracker->old_gone;
    if (tracker->kept_charged)
        ledger_release(table->ledger, ledger_account(tracker->owner, NULL, KIND_KEPT),
                       pages_amount(tracker->kept_charged, table->level));
    if (tracker->untracked_charged)
        ledger_release(table->ledger, ledger_account(tracker->owner, NULL, KIND_UNTRACKED_HEAP),
                       pages_amount(tracker->untracked_charged, table->level));
    g_tree_unref(tracker->touches);
    fills_free(tracker->fills);
    g_array_unref(tracker->block_pages);
    g_clear_pointer(&tracker->dropped, g_array_unref);
    g_array_unref(tracker->free_chunks);
    g_array_unref(tracker->old_free_chunks);
    g_free(tracker);
}

static void inherit_from(struct page_record *record, const struct page_record *source)
{
    record->origin = origin_share(source->origin);
    record->first = source->first;
    record->inherited_write_ns = source->write.time_ns;
    record->is_prior = true;
    record->moved_ns = source->moved_ns;
    record->frame = source->frame;
}

/* A fork leaves out the page tables of most mappings of files. */
static gboolean inherit_record(gpointer key G_GNUC_UNUSED, gpointer value, gpointer tracker)
{
    const struct page_record *source = value;
    if (source->backing != PAGE_PRIVATE || !source->origin)
        return FALSE;
    struct page_record *record = add_record(tracker, source->address);
    inherit_from(record, source);
    if (source->is_polled)
        record->old_free_bytes = source->free_bytes;
    return FALSE;
}

void page_tracker_inherit(struct page_tracker *tracker, struct page_tracker *parent, uint64_t forked_ns)
{
    tracker->parent = parent;
    tracker->forked_ns = forked_ns;
    g_tree_foreach(parent->records, inherit_record, tracker);
    g_array_unref(tracker->old_free_chunks);
    tracker->old_free_chunks = g_array_ref(parent->free_chunks);
}

void page_tracker_set_heap_tracked(struct page_tracker *tracker, bool is_heap_tracked)
{
    tracker->is_heap_tracked = is_heap_tracked;
    if (!is_heap_tracked)
        ledger_pause_heap(tracker->owner);
}

void page_tracker_sample_objects(struct page_tracker *tracker)
{
    tracker->samples_objects = true;
}

/* Once there are many, a touch that its neighbour can stand for is left out. */
static void remember_touch(struct page_tracker *tracker, uint64_t address, struct touch touch)
{
    int count = g_tree_nnodes(tracker->touches);
    if (count >= TOUCHES_MAX || g_tree_lookup(tracker->touches, address_key(address)))
        return;
    GTreeNode *near = count < TOUCHES_MAX / 2
                          ? NULL
                          : g_tree_lower_bound(tracker->touches, address_key(address & -HUGE_PAGE_BYTES));
    if (near && (node_address(near) ^ address) < HUGE_PAGE_BYTES &&
        ((struct touch *)g_tree_node_value(near))->stack == touch.stack)
        return;
    g_tree_insert(tracker->touches, address_key(address), g_memdup2(&touch, sizeof(touch)));
}

void page_tracker_fault(struct page_tracker *tracker, struct fault fault)
{
    uint64_t address = fault.address & -PAGE_BYTES;
    struct touch touch = {fault.stack, fault.time_ns, false};
    if (!fault.was_present && fault.stack)
        remember_touch(tracker, address, touch);
    /* A read maps no private page but the shared one of zeros. */
    if (!fault.is_write || !page_is_sampled(address / PAGE_BYTES, tracker->table->level))
        return;
    struct page_record *record = g_tree_lookup(tracker->records, address_key(address));
    if (fault.was_present) {
        (record ? record : add_record(tracker, address))->write = touch;
    } else if (!record) {
        record = add_record(tracker, address);
        record->origin = origin_new();
        record->first = touch;
    }
}

static struct range whole_pages(struct range range)
{
    return (struct range){range.start & -PAGE_BYTES, (range.end + PAGE_BYTES - 1) & -PAGE_BYTES};
}

void page_tracker_fill(struct page_tracker *tracker, struct fill fill, bool is_new_mapping)
{
    fill.range = whole_pages(fill.range);
    if (is_new_mapping)
        fills_remove(tracker->fills, fill.range);
    fills_add(tracker->fills, fill);
}

void page_tracker_add_block_pages(struct page_tracker *tracker, struct range range)
{
    ranges_add(tracker->block_pages, whole_pages(range));
}

void page_tracker_give_back(struct page_tracker *tracker, struct range range, bool is_unmapped)
{
    /* The call will fail. */
    if (range.start % PAGE_BYTES || range.start == range.end)
        return;
    range = whole_pages(range);
    prune(tracker->records, range, NULL, NULL);
    prune(tracker->touches, range, NULL, NULL);
    fills_remove(tracker->fills, range);
    if (tracker->dropped)
        ranges_add(tracker->dropped, range);
    if (is_unmapped)
        ranges_remove(tracker->block_pages, range);
}

bool page_tracker_has_block_pages(const struct page_tracker *tracker)
{
    return tracker->block_pages->len;
}

void page_tracker_recover(struct page_tracker *tracker, const GArray *block_ranges, bool complete,
                          const struct stack *lost)
{
    g_autoptr(GArray) stale = g_array_copy(tracker->block_pages);
    for (guint i = 0; i < block_ranges->len; i++) {
        struct range range = whole_pages(g_array_index(block_ranges, struct range, i));
        ranges_remove(stale, range);
        ranges_add(tracker->block_pages, range);
    }
    for (guint i = 0; complete && i < stale->len; i++)
        page_tracker_give_back(tracker, g_array_index(stale, struct range, i), true);
    tracker->lost = (struct touch){lost, g_get_monotonic_time() * 1000, false};
}

/*
 * Private pages are sampled by address, so a moved page is mostly no sample at its new address. Each run of
 * pages hands its record to the sample of the run that it has mostly moved into.
 */
static uint64_t address_after_move(const struct page_record *record, int64_t distance)
{
    if (record->backing != PAGE_PRIVATE)
        return record->address + distance;
    uint64_t run_bytes = page_weight(record->tracker->table);
    uint64_t middle = (record->address & -run_bytes) + run_bytes / 2 + distance;
    return sampled_page_near(middle / PAGE_BYTES, record->tracker->table->level) * PAGE_BYTES;
}

static void move_record(struct page_record *record, struct range to, int64_t distance, uint64_t time_ns)
{
    struct page_tracker *tracker = record->tracker;
    uint64_t address = address_after_move(record, distance);
    /* For the samples near it that get no record: at the ends, and where the pages are sparse. */
    if (record->backing == PAGE_PRIVATE && record->origin && (record->first.stack || record->origin->is_old))
        remember_touch(tracker, record->address + distance,
                       (struct touch){record->first.stack, time_ns, record->origin->is_old});
    if (address < to.start || address >= to.end)
        return;
    g_tree_steal(tracker->records, address_key(record->address));
    record->address = address;
    record->moved_ns = time_ns;
    g_tree_insert(tracker->records, address_key(address), record);
}

/* The kernel never moves a mapping onto itself, so what is added to `to` does not come up in the loops. */
static void move_pages(struct page_tracker *tracker, struct range from, struct range to, uint64_t time_ns)
{
    int64_t distance = (int64_t)(to.start - from.start);
    for (GTreeNode *node = g_tree_lower_bound(tracker->touches, address_key(from.start));
         node && node_address(node) < from.end; node = g_tree_node_next(node)) {
        struct touch touch = *(struct touch *)g_tree_node_value(node);
        touch.time_ns = time_ns;
        remember_touch(tracker, node_address(node) + distance, touch);
    }
    fills_copy(tracker->fills, from, to.start, time_ns);
    GTreeNode *node = g_tree_lower_bound(tracker->records, address_key(from.start));
    while (node && node_address(node) < from.end) {
        gpointer key = g_tree_node_key(node);
        move_record(g_tree_node_value(node), to, distance, time_ns);
        node = g_tree_upper_bound(tracker->records, key);
    }
}

void page_tracker_remap(struct page_tracker *tracker, struct range from, struct range to, uint64_t time_ns)
{
    from = whole_pages(from), to = whole_pages(to);
    uint64_t kept_bytes = MIN(from.end - from.start, to.end - to.start);
    if (to.start == from.start) {
        page_tracker_give_back(tracker, (struct range){from.start + kept_bytes, from.end}, true);
        return;
    }
    to.end = to.start + kept_bytes;
    page_tracker_give_back(tracker, to, true);
    move_pages(tracker, (struct range){from.start, from.start + kept_bytes}, to, time_ns);
    page_tracker_give_back(tracker, from, true);
}

void page_tracker_begin_page_poll(struct page_tracker *tracker)
{
    g_clear_pointer(&tracker->dropped, g_array_unref);
    tracker->dropped = ranges_new();
}

GHashTable *page_poll_frames_new(void)
{
    return g_hash_table_new(NULL, NULL);
}

/* Huge pages and fault-around both fill aligned runs, so the nearest fault shares the most leading bits. */
static struct touch nearest_touch(const struct page_tracker *tracker, const struct resident_page *page)
{
    GTreeNode *above = g_tree_lower_bound(tracker->touches, address_key(page->address));
    GTreeNode *below = above ? g_tree_node_previous(above) : g_tree_node_last(tracker->touches);
    GTreeNode *candidates[] = {below, above};
    uint64_t reach = page->backing == PAGE_PRIVATE ? HUGE_PAGE_BYTES : UINT64_MAX;
    struct touch nearest = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(candidates); i++) {
        uint64_t address = candidates[i] ? node_address(candidates[i]) : 0;
        if (address >= page->mapping.start && address < page->mapping.end &&
            (address ^ page->address) < reach) {
            reach = address ^ page->address;
            nearest = *(struct touch *)g_tree_node_value(candidates[i]);
        }
    }
    return nearest;
}

/* For a page that had no fault of its own. */
static struct touch likely_touch(const struct page_tracker *tracker, const struct resident_page *page)
{
    const struct fill *fill = fills_find(tracker->fills, page->address);
    struct touch touch = fill && !fill->is_guess ? (struct touch){0} : nearest_touch(tracker, page);
    if (!touch.time_ns && !fill)
        fill = fills_guess(tracker->fills, page->address, page->mapping);
    if (!touch.time_ns && fill)
        return (struct touch){fill->stack, fill->time_ns, false};
    /* It has no time, so a sharer that saw the fault comes first. */
    return touch.time_ns ? touch : (struct touch){.stack = tracker->lost.stack};
}

static void find_file_origin(struct page_record *record)
{
    GHashTable *origins = record->tracker->table->file_origins;
    struct origin *known = g_hash_table_lookup(origins, &record->frame);
    record->origin = known ? origin_share(known) : origin_new();
    record->origin->file_frame = record->frame;
    g_hash_table_insert(origins, &record->origin->file_frame, record->origin);
}

/* A page that the parent had no record of at the fork, such as part of a huge page, is matched up here. */
static void find_private_origin(struct page_record *record, const struct page_record *sharer)
{
    const struct page_tracker *tracker = record->tracker;
    if (!sharer && !record->first.time_ns && tracker->parent) {
        sharer = g_tree_lookup(tracker->parent->records, address_key(record->address));
        if (sharer && (sharer->backing != PAGE_PRIVATE || !sharer->origin ||
                       sharer->first.time_ns > tracker->forked_ns))
            sharer = NULL;
    }
    if (sharer) {
        inherit_from(record, sharer);
        return;
    }
    record->origin = origin_new();
    record->is_prior = record->origin->is_old = record->first.is_old;
    if (!record->first.time_ns && record->write.time_ns)
        record->first = record->write;
}

static struct page_record *record_of(struct page_tracker *tracker, const struct resident_page *page,
                                     GHashTable *frames)
{
    struct page_record *record = g_tree_lookup(tracker->records, address_key(page->address));
    bool is_private = page->backing == PAGE_PRIVATE;
    if (record && (record->backing != page->backing || (!is_private && record->frame != page->frame))) {
        struct touch write = record->write;
        /* A private mapping of a file gets a page of its own at the first write. */
        record = add_record(tracker, page->address);
        record->first = is_private ? write : (struct touch){0};
    }
    record = record ? record : add_record(tracker, page->address);
    record->backing = page->backing;
    /* After a move it is another page than its sharers' samples, and stands for theirs until it is written.
     */
    if (!record->frame || record->write.time_ns >= record->moved_ns)
        record->frame = page->frame;
    if (!record->origin && !record->first.time_ns)
        record->first = likely_touch(tracker, page);

    gpointer frame_key = address_key(hash_mix(hash_mix(page->frame, 0), page->address));
    if (!record->origin && is_private)
        find_private_origin(record, g_hash_table_lookup(frames, frame_key));
    else if (!record->origin)
        find_file_origin(record);
    if (is_private && !g_hash_table_contains(frames, frame_key))
        g_hash_table_insert(frames, frame_key, record);
    return record;
}

struct page_poll_times {
    uint64_t started_ns; /* a record that was moved after this was looked for at its old address */
    uint64_t settled_ns; /* a fault before this has been served */
};

static bool is_missing(gpointer value, gconstpointer context)
{
    const struct page_record *record = value;
    const struct page_poll_times *times = context;
    return record->moved_ns < times->started_ns &&
           (record->is_polled || MAX(record->first.time_ns, record->write.time_ns) < times->settled_ns);
}

static bool is_stale(gpointer touch, gconstpointer time_ns)
{
    return ((struct touch *)touch)->time_ns < *(const uint64_t *)time_ns;
}

static void apply_page(struct page_tracker *tracker, const struct resident_page *page, GHashTable *frames,
                       bool is_baseline)
{
    struct range extent = {page->address, page->address + PAGE_BYTES};
    if (tracker->dropped && ranges_overlap(tracker->dropped, extent))
        return;
    struct page_record *record = record_of(tracker, page, frames);
    record->is_polled = true;
    record->free_bytes = page->free_bytes;
    record->is_pool = page->is_pool;
    record->is_heap =
        page->backing == PAGE_PRIVATE && (page->is_heap || ranges_overlap(tracker->block_pages, extent));
    if (record->old_free_bytes == FREE_BYTES_UNKNOWN)
        record->old_free_bytes = page->free_bytes;
    if (is_baseline) {
        record->is_prior = record->origin->is_old = true;
        record->origin->old_free_bytes = page->free_bytes;
    }
}

void page_tracker_apply_page_poll(struct page_tracker *tracker, const struct residency *found,
                                  GHashTable *frames, bool is_baseline)
{
    /* A fault is reported before it is served, so its page gets until the next survey to appear. */
    struct page_poll_times times = {found->started_ns,
                                    tracker->polled_ns ? tracker->polled_ns : tracker->forked_ns};
    uint64_t after = 0;
    for (guint i = 0; i < found->pages->len; i++) {
        const struct resident_page *page = &g_array_index(found->pages, struct resident_page, i);
        prune(tracker->records, (struct range){after, page->address}, is_missing, &times);
        apply_page(tracker, page, frames, is_baseline);
        after = page->address + PAGE_BYTES;
    }
    prune(tracker->records, (struct range){after, UINT64_MAX}, is_missing, &times);
    prune(tracker->touches, everywhere, is_stale, &times.settled_ns);
    if (tracker->lost.time_ns < found->started_ns)
        tracker->lost = (struct touch){0};
    fills_expire(tracker->fills, times.settled_ns);
    tracker->polled_ns = found->started_ns;
    tracker->pool_bytes = found->pool_bytes;
    g_clear_pointer(&tracker->dropped, g_array_unref);

    g_array_unref(tracker->free_chunks);
    tracker->free_chunks = g_array_ref(found->free_chunks);
    if (is_baseline) {
        g_array_unref(tracker->old_free_chunks);
        tracker->old_free_chunks = g_array_ref(found->free_chunks);
    }
}

static gboolean mark_record(gpointer key G_GNUC_UNUSED, gpointer value, gpointer marks)
{
    const struct page_record *record = value;
    mark_stack(marks, record->first.stack);
    mark_stack(marks, record->write.stack);
    return FALSE;
}

static gboolean mark_touch(gpointer key G_GNUC_UNUSED, gpointer touch, gpointer marks)
{
    mark_stack(marks, ((const struct touch *)touch)->stack);
    return FALSE;
}

void page_tracker_mark(const struct page_tracker *tracker, struct marks *marks)
{
    g_tree_foreach(tracker->records, mark_record, marks);
    g_tree_foreach(tracker->touches, mark_touch, marks);
    fills_mark(tracker->fills, marks);
}
