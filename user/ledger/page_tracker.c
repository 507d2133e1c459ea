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
    const struct page_table *table = record->space->table;
    if (record->account)
        ledger_release(table->ledger, record->account, page_amount(table));
    record->account = NULL;
}

static void leave_origin(struct page_record *record)
{
    struct page_table *table = record->space->table;
    struct origin *origin = g_steal_pointer(&record->origin);
    if (!origin || --origin->records)
        return;
    if (origin->is_old) {
        table->old_used_gone += (int64_t)(PAGE_BYTES - origin->old_free_bytes) << table->level;
        record->space->old_free_gone += (int64_t)origin->old_free_bytes << table->level;
        record->space->old_gone += record->backing == PAGE_FILE ? 0 : (int64_t)page_weight(table);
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

static struct page_record *add_record(struct space *space, uint64_t address)
{
    struct page_record *record = g_new(struct page_record, 1);
    *record = (struct page_record){.address = address, .space = space, .old_free_bytes = FREE_BYTES_UNKNOWN};
    g_tree_insert(space->records, address_key(address), record);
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

struct page_table *page_table_new(struct ledger *ledger, const struct stack *no_fault_seen, uint32_t level)
{
    struct page_table *table = g_new(struct page_table, 1);
    *table = (struct page_table){
        .ledger = ledger,
        .no_fault_seen = no_fault_seen,
        .level = level,
        .spaces = g_ptr_array_new(),
        .file_origins = g_hash_table_new(g_int64_hash, g_int64_equal),
    };
    return table;
}

void page_table_free(struct page_table *table)
{
    if (!table)
        return;
    g_hash_table_unref(table->file_origins);
    g_ptr_array_unref(table->spaces);
    g_free(table);
}

uint32_t page_table_level(const struct page_table *table)
{
    return table->level;
}

uint64_t page_table_records(const struct page_table *table)
{
    uint64_t count = 0;
    for (guint i = 0; i < table->spaces->len; i++)
        count += g_tree_nnodes(((struct space *)table->spaces->pdata[i])->records);
    return count;
}

uint64_t page_table_samples(const struct page_table *table)
{
    return table->samples;
}

static bool is_thinned_out(gpointer value, gconstpointer unused G_GNUC_UNUSED)
{
    struct page_record *record = value;
    uint64_t number = record->backing == PAGE_PRIVATE ? record->address / PAGE_BYTES : record->frame;
    if (page_is_sampled(number, record->space->table->level + 1))
        return false;
    /* It has not left the job. */
    if (record->origin)
        record->origin->is_old = false;
    return true;
}

static gboolean double_charge(gpointer key G_GNUC_UNUSED, gpointer value, gpointer context)
{
    const struct page_table *table = context;
    const struct page_record *record = value;
    struct amount more = page_amount(table);
    more.variance = pages_amount(2 * more.bytes, table->level + 1).variance - more.variance;
    if (record->account)
        ledger_transfer_in(table->ledger, record->account, more);
    return FALSE;
}

void page_table_thin(struct page_table *table)
{
    for (guint i = 0; i < table->spaces->len; i++)
        prune(((struct space *)table->spaces->pdata[i])->records, everywhere, is_thinned_out, NULL);
    for (guint i = 0; i < table->spaces->len; i++)
        g_tree_foreach(((struct space *)table->spaces->pdata[i])->records, double_charge, table);
    table->level++;
}

struct space *space_new(struct page_table *table, struct payer *payer, struct holdings *blocks,
                        struct holdings *pools)
{
    struct space *space = g_new(struct space, 1);
    *space = (struct space){
        .table = table,
        .payer = payer,
        .blocks = blocks,
        .pools = pools,
        .records = g_tree_new_full(lower_first, NULL, NULL, record_free),
        .touches = g_tree_new_full(lower_first, NULL, NULL, g_free),
        .fills = fills_new(),
        .block_pages = ranges_new(),
        .free_chunks = ranges_new(),
        .old_free_chunks = ranges_new(),
    };
    g_ptr_array_add(table->spaces, space);
    return space;
}

void space_free(struct space *space)
{
    if (!space)
        return;
    struct page_table *table = space->table;
    g_ptr_array_remove(table->spaces, space);
    for (guint i = 0; i < table->spaces->len; i++) {
        struct space *other = table->spaces->pdata[i];
        other->parent = other->parent == space ? NULL : other->parent;
    }
    g_tree_unref(space->records);
    table->old_free_gone += space->old_free_gone;
    table->old_ended += space->old_gone;
    if (space->kept_charged)
        ledger_release(table->ledger, ledger_account(space->payer, NULL, KIND_KEPT),
                       pages_amount(space->kept_charged, table->level));
    if (space->unwatched_charged)
        ledger_release(table->ledger, ledger_account(space->payer, NULL, KIND_UNWATCHED),
                       pages_amount(space->unwatched_charged, table->level));
    g_tree_unref(space->touches);
    fills_free(space->fills);
    g_array_unref(space->block_pages);
    g_clear_pointer(&space->dropped, g_array_unref);
    g_array_unref(space->free_chunks);
    g_array_unref(space->old_free_chunks);
    g_free(space);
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
static gboolean inherit_record(gpointer key G_GNUC_UNUSED, gpointer value, gpointer space)
{
    const struct page_record *source = value;
    if (source->backing != PAGE_PRIVATE || !source->origin)
        return FALSE;
    struct page_record *record = add_record(space, source->address);
    inherit_from(record, source);
    if (source->is_surveyed)
        record->old_free_bytes = source->free_bytes;
    return FALSE;
}

void space_inherit(struct space *space, struct space *parent, uint64_t forked_ns)
{
    space->parent = parent;
    space->forked_ns = forked_ns;
    g_tree_foreach(parent->records, inherit_record, space);
    g_array_unref(space->old_free_chunks);
    space->old_free_chunks = g_array_ref(parent->free_chunks);
}

void space_set_watched(struct space *space, bool is_watched)
{
    space->is_watched = is_watched;
    if (!is_watched)
        ledger_pause_heap(space->payer);
}

void space_sample_objects(struct space *space)
{
    space->samples_objects = true;
}

/* Once there are many, a touch that its neighbour can stand for is left out. */
static void remember_touch(struct space *space, uint64_t address, struct touch touch)
{
    int count = g_tree_nnodes(space->touches);
    if (count >= TOUCHES_MAX || g_tree_lookup(space->touches, address_key(address)))
        return;
    GTreeNode *near = count < TOUCHES_MAX / 2
                          ? NULL
                          : g_tree_lower_bound(space->touches, address_key(address & -HUGE_PAGE_BYTES));
    if (near && (node_address(near) ^ address) < HUGE_PAGE_BYTES &&
        ((struct touch *)g_tree_node_value(near))->stack == touch.stack)
        return;
    g_tree_insert(space->touches, address_key(address), g_memdup2(&touch, sizeof(touch)));
}

void space_fault(struct space *space, struct fault fault)
{
    uint64_t address = fault.address & -PAGE_BYTES;
    struct touch touch = {fault.stack, fault.time_ns, false};
    if (!fault.was_present && fault.stack)
        remember_touch(space, address, touch);
    /* A read maps no private page but the shared one of zeros. */
    if (!fault.is_write || !page_is_sampled(address / PAGE_BYTES, space->table->level))
        return;
    struct page_record *record = g_tree_lookup(space->records, address_key(address));
    if (fault.was_present) {
        (record ? record : add_record(space, address))->write = touch;
    } else if (!record) {
        record = add_record(space, address);
        record->origin = origin_new();
        record->first = touch;
    }
}

static struct range whole_pages(struct range range)
{
    return (struct range){range.start & -PAGE_BYTES, (range.end + PAGE_BYTES - 1) & -PAGE_BYTES};
}

void space_fill(struct space *space, struct fill fill, bool is_new_mapping)
{
    fill.range = whole_pages(fill.range);
    if (is_new_mapping)
        fills_remove(space->fills, fill.range);
    fills_add(space->fills, fill);
}

void space_add_block_pages(struct space *space, struct range range)
{
    ranges_add(space->block_pages, whole_pages(range));
}

void space_give_back(struct space *space, struct range range, bool is_unmapped)
{
    /* The call will fail. */
    if (range.start % PAGE_BYTES || range.start == range.end)
        return;
    range = whole_pages(range);
    prune(space->records, range, NULL, NULL);
    prune(space->touches, range, NULL, NULL);
    fills_remove(space->fills, range);
    if (space->dropped)
        ranges_add(space->dropped, range);
    if (is_unmapped)
        ranges_remove(space->block_pages, range);
}

bool space_has_block_pages(const struct space *space)
{
    return space->block_pages->len;
}

void space_recover(struct space *space, const GArray *block_ranges, bool complete, const struct stack *lost)
{
    g_autoptr(GArray) stale = g_array_copy(space->block_pages);
    for (guint i = 0; i < block_ranges->len; i++) {
        struct range range = whole_pages(g_array_index(block_ranges, struct range, i));
        ranges_remove(stale, range);
        ranges_add(space->block_pages, range);
    }
    for (guint i = 0; complete && i < stale->len; i++)
        space_give_back(space, g_array_index(stale, struct range, i), true);
    space->lost = (struct touch){lost, g_get_monotonic_time() * 1000, false};
}

/*
 * Private pages are sampled by address, so a moved page is mostly no sample at its new address. Each run of
 * pages hands its record to the sample of the run that it has mostly moved into.
 */
static uint64_t address_after_move(const struct page_record *record, int64_t distance)
{
    if (record->backing != PAGE_PRIVATE)
        return record->address + distance;
    uint64_t run_bytes = page_weight(record->space->table);
    uint64_t middle = (record->address & -run_bytes) + run_bytes / 2 + distance;
    return sampled_page_near(middle / PAGE_BYTES, record->space->table->level) * PAGE_BYTES;
}

static void move_record(struct page_record *record, struct range to, int64_t distance, uint64_t time_ns)
{
    struct space *space = record->space;
    uint64_t address = address_after_move(record, distance);
    /* For the samples near it that get no record: at the ends, and where the pages are sparse. */
    if (record->backing == PAGE_PRIVATE && record->origin && (record->first.stack || record->origin->is_old))
        remember_touch(space, record->address + distance,
                       (struct touch){record->first.stack, time_ns, record->origin->is_old});
    if (address < to.start || address >= to.end)
        return;
    g_tree_steal(space->records, address_key(record->address));
    record->address = address;
    record->moved_ns = time_ns;
    g_tree_insert(space->records, address_key(address), record);
}

/* The kernel never moves a mapping onto itself, so what is added to `to` does not come up in the loops. */
static void move_pages(struct space *space, struct range from, struct range to, uint64_t time_ns)
{
    int64_t distance = (int64_t)(to.start - from.start);
    for (GTreeNode *node = g_tree_lower_bound(space->touches, address_key(from.start));
         node && node_address(node) < from.end; node = g_tree_node_next(node)) {
        struct touch touch = *(struct touch *)g_tree_node_value(node);
        touch.time_ns = time_ns;
        remember_touch(space, node_address(node) + distance, touch);
    }
    fills_copy(space->fills, from, to.start, time_ns);
    GTreeNode *node = g_tree_lower_bound(space->records, address_key(from.start));
    while (node && node_address(node) < from.end) {
        gpointer key = g_tree_node_key(node);
        move_record(g_tree_node_value(node), to, distance, time_ns);
        node = g_tree_upper_bound(space->records, key);
    }
}

void space_remap(struct space *space, struct range from, struct range to, uint64_t time_ns)
{
    from = whole_pages(from), to = whole_pages(to);
    uint64_t kept_bytes = MIN(from.end - from.start, to.end - to.start);
    if (to.start == from.start) {
        space_give_back(space, (struct range){from.start + kept_bytes, from.end}, true);
        return;
    }
    to.end = to.start + kept_bytes;
    space_give_back(space, to, true);
    move_pages(space, (struct range){from.start, from.start + kept_bytes}, to, time_ns);
    space_give_back(space, from, true);
}

void space_begin_survey(struct space *space)
{
    g_clear_pointer(&space->dropped, g_array_unref);
    space->dropped = ranges_new();
}

GHashTable *survey_frames_new(void)
{
    return g_hash_table_new(NULL, NULL);
}

/* Huge pages and fault-around both fill aligned runs, so the nearest fault shares the most leading bits. */
static struct touch nearest_touch(const struct space *space, const struct resident_page *page)
{
    GTreeNode *above = g_tree_lower_bound(space->touches, address_key(page->address));
    GTreeNode *below = above ? g_tree_node_previous(above) : g_tree_node_last(space->touches);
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
static struct touch likely_touch(const struct space *space, const struct resident_page *page)
{
    const struct fill *fill = fills_find(space->fills, page->address);
    struct touch touch = fill && !fill->is_guess ? (struct touch){0} : nearest_touch(space, page);
    if (!touch.time_ns && !fill)
        fill = fills_guess(space->fills, page->address, page->mapping);
    if (!touch.time_ns && fill)
        return (struct touch){fill->stack, fill->time_ns, false};
    /* It has no time, so a sharer that saw the fault comes first. */
    return touch.time_ns ? touch : (struct touch){.stack = space->lost.stack};
}

static void find_file_origin(struct page_record *record)
{
    GHashTable *origins = record->space->table->file_origins;
    struct origin *known = g_hash_table_lookup(origins, &record->frame);
    record->origin = known ? origin_share(known) : origin_new();
    record->origin->file_frame = record->frame;
    g_hash_table_insert(origins, &record->origin->file_frame, record->origin);
}

/* A page that the parent had no record of at the fork, such as part of a huge page, is matched up here. */
static void find_private_origin(struct page_record *record, const struct page_record *sharer)
{
    const struct space *space = record->space;
    if (!sharer && !record->first.time_ns && space->parent) {
        sharer = g_tree_lookup(space->parent->records, address_key(record->address));
        if (sharer &&
            (sharer->backing != PAGE_PRIVATE || !sharer->origin || sharer->first.time_ns > space->forked_ns))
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

static struct page_record *record_of(struct space *space, const struct resident_page *page,
                                     GHashTable *frames)
{
    struct page_record *record = g_tree_lookup(space->records, address_key(page->address));
    bool is_private = page->backing == PAGE_PRIVATE;
    if (record && (record->backing != page->backing || (!is_private && record->frame != page->frame))) {
        struct touch write = record->write;
        /* A private mapping of a file gets a page of its own at the first write. */
        record = add_record(space, page->address);
        record->first = is_private ? write : (struct touch){0};
    }
    record = record ? record : add_record(space, page->address);
    record->backing = page->backing;
    /* After a move it is another page than its sharers' samples, and stands for theirs until it is written.
     */
    if (!record->frame || record->write.time_ns >= record->moved_ns)
        record->frame = page->frame;
    if (!record->origin && !record->first.time_ns)
        record->first = likely_touch(space, page);

    gpointer frame_key = address_key(hash_mix(hash_mix(page->frame, 0), page->address));
    if (!record->origin && is_private)
        find_private_origin(record, g_hash_table_lookup(frames, frame_key));
    else if (!record->origin)
        find_file_origin(record);
    if (is_private && !g_hash_table_contains(frames, frame_key))
        g_hash_table_insert(frames, frame_key, record);
    return record;
}

struct survey_times {
    uint64_t started_ns; /* a record that was moved after this was looked for at its old address */
    uint64_t settled_ns; /* a fault before this has been served */
};

static bool is_missing(gpointer value, gconstpointer context)
{
    const struct page_record *record = value;
    const struct survey_times *times = context;
    return record->moved_ns < times->started_ns &&
           (record->is_surveyed || MAX(record->first.time_ns, record->write.time_ns) < times->settled_ns);
}

static bool is_stale(gpointer touch, gconstpointer time_ns)
{
    return ((struct touch *)touch)->time_ns < *(const uint64_t *)time_ns;
}

static void apply_page(struct space *space, const struct resident_page *page, GHashTable *frames,
                       bool is_baseline)
{
    struct range extent = {page->address, page->address + PAGE_BYTES};
    if (space->dropped && ranges_overlap(space->dropped, extent))
        return;
    struct page_record *record = record_of(space, page, frames);
    record->is_surveyed = true;
    record->free_bytes = page->free_bytes;
    record->is_pool = page->is_pool;
    record->is_heap =
        page->backing == PAGE_PRIVATE && (page->is_heap || ranges_overlap(space->block_pages, extent));
    if (record->old_free_bytes == FREE_BYTES_UNKNOWN)
        record->old_free_bytes = page->free_bytes;
    if (is_baseline) {
        record->is_prior = record->origin->is_old = true;
        record->origin->old_free_bytes = page->free_bytes;
    }
}

void space_apply_survey(struct space *space, const struct residency *found, GHashTable *frames,
                        bool is_baseline)
{
    /* A fault is reported before it is served, so its page gets until the next survey to appear. */
    struct survey_times times = {found->started_ns,
                                 space->surveyed_ns ? space->surveyed_ns : space->forked_ns};
    uint64_t after = 0;
    for (guint i = 0; i < found->pages->len; i++) {
        const struct resident_page *page = &g_array_index(found->pages, struct resident_page, i);
        prune(space->records, (struct range){after, page->address}, is_missing, &times);
        apply_page(space, page, frames, is_baseline);
        after = page->address + PAGE_BYTES;
    }
    prune(space->records, (struct range){after, UINT64_MAX}, is_missing, &times);
    prune(space->touches, everywhere, is_stale, &times.settled_ns);
    if (space->lost.time_ns < found->started_ns)
        space->lost = (struct touch){0};
    fills_expire(space->fills, times.settled_ns);
    space->surveyed_ns = found->started_ns;
    space->pool_bytes = found->pool_bytes;
    g_clear_pointer(&space->dropped, g_array_unref);

    g_array_unref(space->free_chunks);
    space->free_chunks = g_array_ref(found->free_chunks);
    if (is_baseline) {
        g_array_unref(space->old_free_chunks);
        space->old_free_chunks = g_array_ref(found->free_chunks);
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

void space_mark(const struct space *space, struct marks *marks)
{
    g_tree_foreach(space->records, mark_record, marks);
    g_tree_foreach(space->touches, mark_touch, marks);
    fills_mark(space->fills, marks);
}
