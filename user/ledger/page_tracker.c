#include "ledger/page_tracker.h"

#include <assert.h>

#include "base/log.h"
#include "base/page_size.h"
#include "ledger/pages.h"

/* The most faults that one process remembers between polls. */
#define TOUCHES_MAX 65536

static int lower_first(gconstpointer left, gconstpointer right, gpointer unused G_GNUC_UNUSED)
{
    return ((uintptr_t)left > (uintptr_t)right) - ((uintptr_t)left < (uintptr_t)right);
}

static uint64_t node_address(GTreeNode *node)
{
    return GPOINTER_TO_SIZE(g_tree_node_key(node));
}

static struct page_origin *origin_ref(struct page_origin *origin)
{
    origin->ref_count++;
    return origin;
}

static struct page_origin *origin_new(void)
{
    return origin_ref(g_new0(struct page_origin, 1));
}

void page_record_uncharge(struct page_record *record)
{
    const struct sampled_pages *table = record->tracker->table;
    if (record->account)
        ledger_release(table->ledger, record->account, page_amount(table));
    record->account = NULL;
}

/* Drops the record's reference to its origin. With the last reference, the page has left the job. */
static void record_unref_origin(struct page_record *record)
{
    struct sampled_pages *table = record->tracker->table;
    struct page_origin *origin = g_steal_pointer(&record->origin);
    assert(!origin || origin->ref_count > 0);
    if (!origin || --origin->ref_count)
        return;
    if (origin->is_pre_attach) {
        table->pre_attach_used_gone += (int64_t)(PAGE_BYTES - origin->initial_free_bytes) << table->level;
        record->tracker->pre_attach_free_gone += (int64_t)origin->initial_free_bytes << table->level;
        record->tracker->pre_attach_gone += record->backing == PAGE_FILE ? 0 : (int64_t)page_weight(table);
    }
    if (origin->file_frame)
        g_hash_table_remove(table->file_origins, &origin->file_frame);
    g_free(origin);
}

static void record_free(gpointer record)
{
    page_record_uncharge(record);
    record_unref_origin(record);
    g_free(record);
}

/* Returns a new, empty record, which replaces and frees any that had the address. */
static struct page_record *add_record(struct page_tracker *tracker, uint64_t address)
{
    struct page_record *record = g_new(struct page_record, 1);
    *record = (struct page_record){
        .address = address, .tracker = tracker, .initial_free_bytes = FREE_BYTES_UNKNOWN};
    g_tree_insert(tracker->records, address_key(address), record);
    return record;
}

typedef bool node_test(gpointer value, gconstpointer context);

/* Removes the nodes in the range for which `should_remove` is true, or all of them if it is NULL. */
static void prune(GTree *tree, struct range range, node_test *should_remove, gconstpointer context)
{
    GTreeNode *node = g_tree_lower_bound(tree, address_key(range.start));
    while (node && node_address(node) < range.end) {
        gpointer key = g_tree_node_key(node);
        if (should_remove && !should_remove(g_tree_node_value(node), context)) {
            node = g_tree_node_next(node);
        } else {
            g_tree_remove(tree, key);
            node = g_tree_upper_bound(tree, key);
        }
    }
}

static const struct range all_addresses = {0, UINT64_MAX};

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

void sampled_pages_miss_faults(struct sampled_pages *table, const struct stack *stack)
{
    table->no_fault_seen = stack;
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
    /* The page is still in the job, so dropping its record must not count as memory that was freed. */
    if (record->origin)
        record->origin->is_pre_attach = false;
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
        prune(((struct page_tracker *)table->trackers->pdata[i])->records, all_addresses, is_downsampled_out,
              NULL);
    for (guint i = 0; i < table->trackers->len; i++)
        g_tree_foreach(((struct page_tracker *)table->trackers->pdata[i])->records, double_charge, table);
    table->level++;
    log_info("too many pages are tracked; sampling one page in %llu from here on", 1ULL << table->level);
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
        .estimate = heap_estimate_new(blocks, pools, g_get_monotonic_time() * 1000),
        .fills = fills_new(),
        .block_pages = ranges_new(),
        .free_chunks = ranges_new(),
        .initial_free_chunks = ranges_new(),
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
    table->pre_attach_free_gone += tracker->pre_attach_free_gone;
    table->pre_attach_ended += tracker->pre_attach_gone;
    for (enum kind kind = 0; kind < HOST_KINDS; kind++) {
        if (tracker->stackless_bytes[kind])
            ledger_release(table->ledger, ledger_account(tracker->owner, NULL, kind),
                           pages_amount(tracker->stackless_bytes[kind], table->level));
    }
    heap_estimate_free(tracker->estimate);
    g_tree_unref(tracker->touches);
    fills_free(tracker->fills);
    g_array_unref(tracker->block_pages);
    g_clear_pointer(&tracker->dropped, g_array_unref);
    g_array_unref(tracker->free_chunks);
    g_array_unref(tracker->initial_free_chunks);
    g_free(tracker);
}

/* Makes the record another reference to the page that `source` describes. */
static void inherit_from(struct page_record *record, const struct page_record *source)
{
    record->origin = origin_ref(source->origin);
    record->first = source->first;
    record->inherited_write_ns = source->write.time_ns;
    record->is_preexisting = true;
    record->moved_ns = source->moved_ns;
    record->frame = source->frame;
}

/* Only private pages are inherited, because fork does not copy the page tables of most file mappings. */
static gboolean inherit_record(gpointer key G_GNUC_UNUSED, gpointer value, gpointer tracker)
{
    const struct page_record *source = value;
    if (source->backing != PAGE_PRIVATE || !source->origin)
        return FALSE;
    struct page_record *record = add_record(tracker, source->address);
    inherit_from(record, source);
    if (source->is_polled)
        record->initial_free_bytes = source->free_bytes;
    return FALSE;
}

void page_tracker_inherit(struct page_tracker *tracker, struct page_tracker *parent, uint64_t forked_ns)
{
    assert(tracker->table == parent->table);
    tracker->parent = parent;
    tracker->forked_ns = forked_ns;
    g_tree_foreach(parent->records, inherit_record, tracker);
    g_array_unref(tracker->initial_free_chunks);
    tracker->initial_free_chunks = g_array_ref(parent->free_chunks);
}

void page_tracker_track_heap(struct page_tracker *tracker)
{
    tracker->is_heap_tracked = true;
}

struct heap_estimate *page_tracker_estimate(const struct page_tracker *tracker)
{
    return tracker->estimate;
}

const GArray *page_tracker_block_pages(const struct page_tracker *tracker)
{
    return tracker->block_pages;
}

void page_tracker_sample_objects(struct page_tracker *tracker)
{
    tracker->samples_objects = true;
}

/*
 * Remembers the first touch of an address. Once the tree is half full, it skips a touch if the first one
 * remembered in the same huge page has the same stack.
 */
static void remember_touch(struct page_tracker *tracker, uint64_t address, struct page_touch touch)
{
    int count = g_tree_nnodes(tracker->touches);
    if (count >= TOUCHES_MAX || g_tree_lookup(tracker->touches, address_key(address)))
        return;
    GTreeNode *near = count < TOUCHES_MAX / 2
                          ? NULL
                          : g_tree_lower_bound(tracker->touches, address_key(address & -huge_page_bytes()));
    if (near && (node_address(near) ^ address) < huge_page_bytes() &&
        ((struct page_touch *)g_tree_node_value(near))->stack == touch.stack)
        return;
    g_tree_insert(tracker->touches, address_key(address), g_memdup2(&touch, sizeof(touch)));
}

void page_tracker_fault(struct page_tracker *tracker, struct fault fault)
{
    uint64_t address = fault.address & -PAGE_BYTES;
    struct page_touch touch = {fault.stack, fault.time_ns, false};
    if (!fault.was_present && fault.stack)
        remember_touch(tracker, address, touch);
    /* A read fault creates no private page: at most it maps the kernel's shared zero page. */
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
    uint64_t page = kernel_page_bytes();
    return (struct range){range.start & -page, (range.end + page - 1) & -page};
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

void page_tracker_release_range(struct page_tracker *tracker, struct range range, bool is_unmapped)
{
    /* The system call will fail or do nothing. */
    if (range.start % kernel_page_bytes() || range.start == range.end)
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
        page_tracker_release_range(tracker, g_array_index(stale, struct range, i), true);
    log_debug("recovered %u mappings of large blocks for %s after lost events", block_ranges->len,
              ledger_owner_label(tracker->owner));
    tracker->lost = (struct page_touch){lost, g_get_monotonic_time() * 1000, false};
}

/*
 * Returns the address for a record whose page has moved by `distance` bytes. Private pages are sampled by
 * address, so a moved page is usually not sampled at its new address. Its record goes instead to the sampled
 * page of the run into which most of its old run has moved.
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
    /*
     * Leave a touch for the sampled pages nearby that receive no record, which happens at the ends of the
     * mapping and where few pages are resident.
     */
    if (record->backing == PAGE_PRIVATE && record->origin &&
        (record->first.stack || record->origin->is_pre_attach))
        remember_touch(tracker, record->address + distance,
                       (struct page_touch){record->first.stack, time_ns, record->origin->is_pre_attach});
    if (address < to.start || address >= to.end)
        return;
    g_tree_steal(tracker->records, address_key(record->address));
    record->address = address;
    record->moved_ns = time_ns;
    g_tree_insert(tracker->records, address_key(address), record);
}

/*
 * Copies the touches and fills of a range to its new address, and moves its records. The kernel never moves a
 * mapping to a range that overlaps it, so the loops do not meet what they have added.
 */
static void move_pages(struct page_tracker *tracker, struct range from, struct range to, uint64_t time_ns)
{
    int64_t distance = (int64_t)(to.start - from.start);
    for (GTreeNode *node = g_tree_lower_bound(tracker->touches, address_key(from.start));
         node && node_address(node) < from.end; node = g_tree_node_next(node)) {
        struct page_touch touch = *(struct page_touch *)g_tree_node_value(node);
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
        page_tracker_release_range(tracker, (struct range){from.start + kept_bytes, from.end}, true);
        return;
    }
    to.end = to.start + kept_bytes;
    page_tracker_release_range(tracker, to, true);
    move_pages(tracker, (struct range){from.start, from.start + kept_bytes}, to, time_ns);
    page_tracker_release_range(tracker, from, true);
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

/*
 * Returns the fault in the same mapping that most likely mapped this page, or a touch with time 0. Huge pages
 * and fault-around both map aligned ranges, so the best fault is the one whose address shares the most
 * leading bits with the page's. For a private page it must be in the same huge page.
 */
static struct page_touch nearest_touch(const struct page_tracker *tracker, const struct resident_page *page)
{
    GTreeNode *above = g_tree_lower_bound(tracker->touches, address_key(page->address));
    GTreeNode *below = above ? g_tree_node_previous(above) : g_tree_node_last(tracker->touches);
    GTreeNode *candidates[] = {below, above};
    uint64_t max_distance = page->backing == PAGE_PRIVATE ? huge_page_bytes() : UINT64_MAX;
    struct page_touch nearest = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(candidates); i++) {
        uint64_t address = candidates[i] ? node_address(candidates[i]) : 0;
        if (address >= page->mapping.start && address < page->mapping.end &&
            (address ^ page->address) < max_distance) {
            max_distance = address ^ page->address;
            nearest = *(struct page_touch *)g_tree_node_value(candidates[i]);
        }
    }
    return nearest;
}

/*
 * Returns the best explanation for a page that had no fault of its own. In order of preference it is a system
 * call that is known to have filled the page, a fault nearby, or a system call that may have filled it.
 */
static struct page_touch likely_touch(const struct page_tracker *tracker, const struct resident_page *page)
{
    const struct fill *fill = fills_find(tracker->fills, page->address);
    struct page_touch touch = fill && !fill->is_guess ? (struct page_touch){0} : nearest_touch(tracker, page);
    if (!touch.time_ns && !fill)
        fill = fills_guess(tracker->fills, page->address, page->mapping);
    if (!touch.time_ns && fill)
        return (struct page_touch){fill->stack, fill->time_ns, false};
    /* The fallback has no time, so a process that shares the page and did see a fault takes precedence. */
    return touch.time_ns ? touch : (struct page_touch){.stack = tracker->lost.stack};
}

/* Gives a page of a file or of shared memory the origin that other processes have for it, or a new one. */
static void find_file_origin(struct page_record *record)
{
    GHashTable *origins = record->tracker->table->file_origins;
    struct page_origin *known = g_hash_table_lookup(origins, &record->frame);
    record->origin = known ? origin_ref(known) : origin_new();
    record->origin->file_frame = record->frame;
    g_hash_table_insert(origins, &record->origin->file_frame, record->origin);
}

/*
 * Gives an origin to a private page. `sharer` is another process's record of the same page frame, or NULL. If
 * there is none and no fault was seen, the page may still come from the parent, which need not have had a
 * record of it at the fork: it may be part of a huge page, for example.
 */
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
    record->is_preexisting = record->origin->is_pre_attach = record->first.is_pre_attach;
    if (!record->first.time_ns && record->write.time_ns)
        record->first = record->write;
}

/* Returns the record for a page that a poll has found, with its origin set. Creates it if necessary. */
static struct page_record *record_of(struct page_tracker *tracker, const struct resident_page *page,
                                     GHashTable *frames)
{
    struct page_record *record = g_tree_lookup(tracker->records, address_key(page->address));
    bool is_private = page->backing == PAGE_PRIVATE;
    if (record && (record->backing != page->backing || (!is_private && record->frame != page->frame))) {
        struct page_touch write = record->write;
        /* Another page is at this address. In a private file mapping, the first write replaces the file's. */
        record = add_record(tracker, page->address);
        record->first = is_private ? write : (struct page_touch){0};
    }
    record = record ? record : add_record(tracker, page->address);
    record->backing = page->backing;
    record->frame = record->frame ? record->frame : page->frame;
    if (!record->origin && !record->first.time_ns)
        record->first = likely_touch(tracker, page);

    gpointer frame_key = address_key(hash_mix(hash_mix(page->frame, 0), page->address));
    if (!record->origin && is_private)
        find_private_origin(record, g_hash_table_lookup(frames, frame_key));
    else if (!record->origin)
        find_file_origin(record);
    /*
     * An inherited record has its source's frame until here. After mremap, a record is on a different page
     * than the records that share its origin. It keeps the old frame, and so still counts as shared with
     * them, until it is written.
     */
    if (record->write.time_ns >= record->moved_ns)
        record->frame = page->frame;
    if (is_private && !g_hash_table_contains(frames, frame_key))
        g_hash_table_insert(frames, frame_key, record);
    return record;
}

struct page_poll_times {
    uint64_t started_ns; /* the poll may have missed a page that was moved after this */
    uint64_t settled_ns; /* the kernel has finished handling any fault from before this */
};

/* Returns whether a record that the poll did not find should be dropped, and not given more time. */
static bool is_missing(gpointer value, gconstpointer context)
{
    const struct page_record *record = value;
    const struct page_poll_times *times = context;
    return record->moved_ns < times->started_ns &&
           (record->is_polled || MAX(record->first.time_ns, record->write.time_ns) < times->settled_ns);
}

static bool is_stale(gpointer touch, gconstpointer time_ns)
{
    return ((struct page_touch *)touch)->time_ns < *(const uint64_t *)time_ns;
}

static void apply_page(struct page_tracker *tracker, const struct resident_page *page, GHashTable *frames,
                       bool is_baseline)
{
    struct range extent = {page->address, page->address + PAGE_BYTES};
    if (tracker->dropped && ranges_overlap(tracker->dropped, extent))
        return;
    struct page_record *record = record_of(tracker, page, frames);
    assert(record->origin);
    record->is_polled = true;
    record->free_bytes = page->free_bytes;
    record->is_pool = page->is_pool;
    record->is_heap = page_is_heap(tracker, page);
    if (record->initial_free_bytes == FREE_BYTES_UNKNOWN)
        record->initial_free_bytes = page->free_bytes;
    if (is_baseline) {
        record->is_preexisting = record->origin->is_pre_attach = true;
        record->origin->initial_free_bytes = page->free_bytes;
    }
}

void page_tracker_apply_page_poll(struct page_tracker *tracker, const struct residency *found,
                                  GHashTable *frames, bool is_baseline)
{
    /* BPF reports a fault before the kernel handles it, so its page has until the next poll to appear. */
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
    prune(tracker->touches, all_addresses, is_stale, &times.settled_ns);
    if (tracker->lost.time_ns < found->started_ns)
        tracker->lost = (struct page_touch){0};
    fills_expire(tracker->fills, times.settled_ns);
    tracker->polled_ns = found->started_ns;
    tracker->pool_bytes = found->pool_bytes;
    g_clear_pointer(&tracker->dropped, g_array_unref);

    g_array_unref(tracker->free_chunks);
    tracker->free_chunks = g_array_ref(found->free_chunks);
    if (is_baseline) {
        g_array_unref(tracker->initial_free_chunks);
        tracker->initial_free_chunks = g_array_ref(found->free_chunks);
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
    mark_stack(marks, ((const struct page_touch *)touch)->stack);
    return FALSE;
}

void page_tracker_mark(const struct page_tracker *tracker, struct marks *marks)
{
    g_tree_foreach(tracker->records, mark_record, marks);
    g_tree_foreach(tracker->touches, mark_touch, marks);
    fills_mark(tracker->fills, marks);
}
