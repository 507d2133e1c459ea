#include "scan/native/remainder.h"

#include "base/units.h"
#include "elf/data_segments.h"
#include "page_sampler.h"
#include "scan/native/pointers.h"

/* The main thread's descriptor is not on its stack. Its thread-local variables are within this distance. */
#define THREAD_LOCAL_BYTES_MAX (64 << 10)

static void add_pointers(struct native_walk *native, struct range range, uint32_t path)
{
    struct scan_context *scan = native->scan;
    for (; (range.start = mem_reader_next_resident(scan->python.reader, range)) < range.end;
         range.start += PAGE_BYTES) {
        for (uint64_t at = range.start; at < range.start + PAGE_BYTES && scan_should_continue(scan);
             at += WORD)
            native_add_pointer(native, scan_word(scan, at), path, false);
    }
}

/*
 * Returns the pages of a thread's descriptor, and the resident pages below them: its thread-local variables,
 * and then its stack, which ends at a guard page.
 */
static struct range pages_of_thread(struct scan_context *scan, pid_t thread, uint64_t bytes_max)
{
    struct mem_reader *reader = scan->python.reader;
    uint64_t descriptor = thread_descriptor_address(thread);
    const struct mapping *mapping = ranges_find(mem_reader_mappings(reader), descriptor);
    if (!mapping || mem_reader_kind_of(reader, descriptor) != MEMORY_ANONYMOUS)
        return (struct range){0};
    uint64_t start = descriptor & -(uint64_t)PAGE_BYTES,
             end = MIN(start + 2 * PAGE_BYTES + THREAD_LOCAL_BYTES_ABOVE, mapping->range.end);
    while (start > mapping->range.start && end - start < bytes_max &&
           mem_reader_next_resident(reader, (struct range){start - PAGE_BYTES, start}) < start)
        start -= PAGE_BYTES;
    return (struct range){start, end};
}

void remainder_walk_stacks(struct native_walk *native)
{
    struct scan_context *scan = native->scan;
    struct mem_reader *reader = scan->python.reader;
    const struct process *process = scan->python.process;
    struct root root = {"[C stacks and thread-local variables]", .is_transient = true};
    uint32_t path = path_tree_add_root(native->walk->paths, root, false);
    g_autoptr(GArray) threads = process_threads(process), stacks = ranges_new();
    for (guint i = 0; i < threads->len && scan_should_continue(scan); i++) {
        pid_t thread = g_array_index(threads, pid_t, i);
        if (thread == process->pid)
            add_pointers(native, pages_of_thread(scan, thread, THREAD_LOCAL_BYTES_MAX), path);
        else
            ranges_add(stacks, pages_of_thread(scan, thread, UINT64_MAX));
    }
    const GArray *mappings = mem_reader_mappings(reader);
    for (guint i = 0; i < mappings->len; i++) {
        if (g_str_equal(g_array_index(mappings, struct mapping, i).path, "[stack]"))
            ranges_add(stacks, g_array_index(mappings, struct mapping, i).range);
    }
    for (guint i = 0; i < stacks->len; i++) {
        struct range stack = g_array_index(stacks, struct range, i);
        scan->stats.stack_bytes += (int64_t)mem_reader_measure(reader, stack).resident_bytes;
        add_pointers(native, stack, path);
    }
    pointers_drain(native, true);
}

/* Returns the block if it is still as the index has it and is not taken, and otherwise an empty range at 0.
 */
static struct range block_if_lost(struct native_walk *native, struct indexed_block old)
{
    if (old.is_free || native_is_taken(native, old.range))
        return (struct range){0};
    struct range block = heaps_block_at(native->scan->heaps, old.range.start);
    bool is_same = block.start && old.range.end - block.end <= WORD &&
                   block_fingerprint(native->scan, block) == old.fingerprint;
    return is_same ? block : (struct range){0};
}

static const char *size_label(struct scan_context *scan, uint64_t bytes, const char **labels)
{
    unsigned bits = g_bit_storage(bytes - 1);
    if (!labels[bits])
        labels[bits] = scan_intern(scan, "blocks of up to %s", as_size((double)(1ULL << bits)).text);
    return labels[bits];
}

/* Objects with a class go first, and take the blocks that they point to. */
void remainder_walk_lost(struct native_walk *native)
{
    struct scan_context *scan = native->scan;
    struct path_tree *paths = native->walk->paths;
    uint32_t root =
        path_tree_add_root(paths, (struct root){LOST_FRAME, .hold = HOLD_LOST, .is_transient = true}, true);
    struct indexed_block old;
    mem_reader_refresh(scan->python.reader);
    for (struct block_cursor cursor = {0};
         block_index_next(native->index, &cursor, &old) && scan_should_continue(scan);) {
        uint64_t start = block_if_lost(native, old).start;
        const struct native_class *class = start ? class_of(scan, start) : NULL;
        class =
            class && class->kind == CLASS_SHARED_COUNT ? class_of(scan, start + SHARED_COUNT_BYTES) : class;
        if (class)
            native_add_pointer(native, start, path_tree_extend(paths, root, STEP_TYPE, class->name), false);
    }
    pointers_drain(native, true);
    const char *labels[64] = {NULL};
    for (struct block_cursor cursor = {0};
         block_index_next(native->index, &cursor, &old) && scan_should_continue(scan);) {
        struct range block = block_if_lost(native, old);
        if (!block.start)
            continue;
        uint32_t path =
            path_tree_extend(paths, root, STEP_TYPE, size_label(scan, block.end - block.start, labels));
        bool is_own = walk_charge(native->walk, path, block) > 0;
        walk_contents(native->walk, path)->step_objects += is_own;
        scan->stats.native_blocks += is_own;
    }
}

void remainder_measure_libraries(struct scan_context *scan)
{
    struct mem_reader *reader = scan->python.reader;
    g_autoptr(GArray) ranges = mem_reader_ranges(reader, MEMORY_FILE);
    for (guint i = 0; i < scan->libraries->len; i++) {
        struct range data = g_array_index(scan->libraries, struct data_segment, i).data;
        if (mem_reader_is_mapped(reader, data))
            ranges_add(ranges, data);
    }
    for (guint i = 0; i < ranges->len && scan_should_continue(scan); i++) {
        struct footprint footprint = mem_reader_measure(reader, g_array_index(ranges, struct range, i));
        scan->stats.library_data_bytes += (int64_t)(footprint.resident_bytes - footprint.mapped_bytes);
    }
}
