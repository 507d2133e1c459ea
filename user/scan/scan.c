#include "scan/scan.h"

#include "scan/aggregate.h"
#include "scan/roots.h"
#include "scan/unreachable.h"
#include "proc/limits.h"
#include "proc/pagemap.h"

#define NODES_MAX (1U << 31)
#define SMALLEST_OBJECT_BYTES 16
#define SPARE_NODES (1 << 20)

/*
 * The scan must not bring on the shortage of memory that it is there to explain, so it takes at most half of
 * what is left. Nor must it chase for ever a chain that grows as fast as it is read.
 */
static uint32_t most_nodes(const struct process *process)
{
    scoped(process) self = process_open(getpid(), NULL);
    g_autoptr(GString) cgroups = self ? process_entry(self, "cgroup") : NULL;
    const char *text = cgroups ? cgroups->str : "";
    struct memory_limit limit = nearest_memory_limit(getpid(), text);
    uint64_t affordable =
        (limit.bytes ? limit.headroom_bytes : bytes_until_oom(getpid(), text)) / 2 / NODE_BYTES;
    uint64_t possible = process_resident_bytes(process) / SMALLEST_OBJECT_BYTES + SPARE_NODES;
    return MIN(MIN(affordable, possible), NODES_MAX);
}

static void walk_all(struct walk *walk, struct main_arena main_arena)
{
    scoped(strays) strays = strays_new(walk, main_arena);
    scoped(roots) roots = roots_find(walk);
    if (!roots) {
        heap_stop(walk->heap, reader_is_held_off(walk->heap->python.reader) ? GAP_NEAR_LIMIT : GAP_ENDED);
        return;
    }
    roots_walk_named(roots);
    walk->notes_others = false;
    strays_count(strays);
    roots_walk_guessed(roots);
    strays_walk(strays);
}

/* Modules are cleared from the start of the shutdown, and what is read after an exit is empty. */
static bool has_ended(struct heap *heap)
{
    const struct interpreter *python = &heap->python;
    return process_read_word(python->process, python->runtime + heap->layout->frames.runtime_finalizing) ||
           !process_has_memory(python->process);
}

bool scan_process(const struct scan_subject *subject, struct scan_progress *progress, struct holders *holders)
{
    const struct process *process = subject->python->process;
    double cpu_seconds = process_cpu_time(process).total_seconds;
    struct resident_size size = pagemap_resident_size(process, READER_TIMEOUT_US);
    scoped(heap) heap = heap_new(subject->python, subject->parent, subject->source_roots, progress);
    scoped(sought) sought = sought_new(subject->sampled_blocks);
    scoped(walk) walk = walk_new(heap, sought, most_nodes(process));
    walk_all(walk, subject->main_arena);
    bool is_held_off = reader_is_held_off(heap->python.reader);
    heap->facts.gaps[GAP_NEAR_LIMIT] = is_held_off;
    heap->facts.gaps[GAP_ENDED] |= is_held_off ? process_has_exited(process) : has_ended(heap);
    if (heap->facts.gaps[GAP_ENDED] && subject->parent)
        return false;
    fold_walk(walk, subject->program, subject->label, holders);
    sought_export(sought, walk->routes, holders);

    struct scan_facts *facts = &heap->facts;
    facts->processes = 1;
    facts->running_processes = process_cpu_time(process).total_seconds > cpu_seconds;
    facts->resident_bytes = (int64_t)(subject->parent ? size.private_bytes : size.bytes);
    facts->file_bytes = subject->parent ? 0 : (int64_t)size.file_bytes;
    facts->gaps[GAP_SWAPPED] = (int64_t)reader_swapped_reads(heap->python.reader);
    facts->gaps[GAP_CHAINS] = (int64_t)routes_cut(walk->routes);
    holders_add_facts(holders, facts);
    return true;
}
