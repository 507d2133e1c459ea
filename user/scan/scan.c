#include "scan/scan.h"

#include <inttypes.h>

#include "base/blocking.h"
#include "base/log.h"
#include "base/units.h"
#include "proc/limits.h"
#include "proc/pagemap.h"
#include "scan/aggregate.h"
#include "scan/native/native_scan.h"
#include "scan/roots.h"
#include "scan/sizes.h"
#include "scan/unreachable.h"

/* The scan may use one part in this many of the memory that is still available to the profiler. */
#define HEADROOM_PARTS 10
/* Even a small process has this many reference paths in its libraries. */
#define SPARE_BYTES (256 << 20)
/* The index of malloc's blocks may take one part in this many of the scan's memory. */
#define INDEX_PARTS 3

/*
 * Returns how much memory the walk may use. The scan must not cause the shortage that it is meant to explain.
 * The limit also follows the target's resident size, or the scan would never end on a linked structure that
 * grows as fast as it is read.
 */
static uint64_t memory_limit_of_walk(const struct process *process)
{
    scoped(process) self = process_open(getpid(), NULL);
    g_autoptr(GString) cgroups = self ? process_entry(self, "cgroup") : NULL;
    const char *text = cgroups ? cgroups->str : "";
    struct memory_limit limit = nearest_memory_limit(getpid(), text);
    uint64_t headroom = limit.bytes ? limit.headroom_bytes : bytes_until_oom(getpid(), text);
    return MIN(headroom / HEADROOM_PARTS, process_resident_bytes(process) + SPARE_BYTES);
}

static void walk_all(struct walk *walk, const struct scan_target *target, double cpu_seconds,
                     struct process_sizes *sizes)
{
    scoped(unreachable) unreachable = unreachable_new(walk);
    scoped(block_index) index =
        block_index_new(walk->scan, walk->bytes_max / INDEX_PARTS, unreachable_add_block, unreachable);
    bool is_running =
        target->previous || process_cpu_time(target->python->process).total_seconds > cpu_seconds;
    scoped(native_walk) native = native_walk_new(walk, index, is_running, true);
    scoped(roots) roots = roots_find(walk);
    if (!roots) {
        scan_stop(walk->scan,
                  mem_reader_stopped_near_oom(walk->scan->python.reader) ? GAP_NEAR_LIMIT : GAP_ENDED);
        return;
    }
    sizes->time_us = g_get_monotonic_time();
    roots_walk_named(roots);
    roots_read_cells(roots, sizes);
    log_debug("scan of process %d: modules and frames lead to %" PRId64 " objects",
              walk->scan->python.process->pid, walk->scan->stats.objects);
    /* A guessed reference or an unreachable object is no evidence of a second holder. */
    walk->tracks_other_holders = false;
    native_follow_graphs(native);
    unreachable_count(unreachable);
    native_follow_pointers(native);
    roots_walk_guessed(roots);
    unreachable_walk(unreachable);
    native_finish(native);
}

/*
 * Returns whether the interpreter has begun to shut down or the process has exited. The results are then
 * incomplete: CPython clears modules from the start of its shutdown, and nothing can be read after an exit.
 */
static bool has_ended(struct scan_context *scan)
{
    const struct interpreter *python = &scan->python;
    return process_read_word(python->process, python->runtime + scan->layout->frames.runtime_finalizing) ||
           !process_has_memory(python->process);
}

bool scan_process(const struct scan_target *target, struct scan_progress *progress, struct holders *holders,
                  GPtrArray *all_sizes)
{
    assert_may_block();
    const struct process *process = target->python->process;
    double cpu_seconds = process_cpu_time(process).total_seconds;
    struct resident_size size = pagemap_resident_size(process, MEM_READER_TIMEOUT_US);
    scoped(scan_context) scan =
        scan_context_new(target->python, target->parent, target->main_arena, target->source_roots, progress);
    scoped(sample_lookup) lookup = sample_lookup_new(target->sampled_blocks);
    scoped(walk) walk = walk_new(scan, lookup, memory_limit_of_walk(process));
    log_debug("scan of process %d: starting, with a limit of %s", process->pid,
              as_size((double)walk->bytes_max).text);
    scoped(process_sizes) sizes =
        process_sizes_new(process->pid, target->program, target->label, target->rank);
    walk_all(walk, target, cpu_seconds, sizes);
    bool stopped_near_oom = mem_reader_stopped_near_oom(scan->python.reader);
    scan->stats.gaps[GAP_NEAR_LIMIT] = stopped_near_oom;
    scan->stats.gaps[GAP_ENDED] |= stopped_near_oom ? process_has_exited(process) : has_ended(scan);
    if (scan->stats.gaps[GAP_ENDED] && target->parent) {
        log_info("scan of process %d: left out, because its interpreter is not running", process->pid);
        return false;
    }
    if (!scan->is_stopped && !scan->stats.gaps[GAP_ENDED] && !stopped_near_oom) {
        sizes_list(walk, target->previous, sizes);
        g_ptr_array_add(all_sizes, g_steal_pointer(&sizes));
    }
    aggregate_walk(walk, target->program, target->label, holders);
    sample_lookup_export(lookup, walk->paths, holders);

    struct scan_stats *stats = &scan->stats;
    stats->processes = 1;
    stats->running_processes = process_cpu_time(process).total_seconds > cpu_seconds;
    stats->resident_bytes = (int64_t)(target->parent ? size.private_bytes : size.bytes);
    stats->file_bytes = target->parent ? 0 : (int64_t)size.file_bytes;
    stats->held_file_bytes = MIN(stats->held_file_bytes, stats->file_bytes);
    g_autoptr(GString) status = process_entry(process, "status");
    stats->shared_memory_bytes = target->parent ? 0 : (int64_t)status_bytes(status, "RssShmem");
    stats->accounted_processes = !scan->is_stopped;
    stats->gaps[GAP_SWAPPED] = (int64_t)mem_reader_swapped_reads(scan->python.reader);
    stats->gaps[GAP_PATHS] = (int64_t)path_tree_cut_count(walk->paths);
    holders_add_stats(holders, stats);
    log_info("scan of process %d: found %s in %" PRId64 " objects at %u paths%s", process->pid,
             as_size((double)stats->bytes).text, stats->objects, path_tree_end(walk->paths),
             scan->is_stopped ? " before it stopped early" : "");
    return true;
}

struct process_sizes *scan_users_variables(const struct scan_target *target, struct scan_progress *progress)
{
    assert_may_block();
    const struct process *process = target->python->process;
    /* Sizes include inherited pages, so the parent's page tables are not needed. */
    scoped(scan_context) scan =
        scan_context_new(target->python, NULL, target->main_arena, target->source_roots, progress);
    scoped(sample_lookup) lookup = sample_lookup_new(target->sampled_blocks);
    scoped(walk) walk = walk_new(scan, lookup, memory_limit_of_walk(process));
    scoped(roots) roots = roots_find(walk);
    if (!roots)
        return NULL;
    scoped(process_sizes) sizes =
        process_sizes_new(process->pid, target->program, target->label, target->rank);
    sizes->time_us = g_get_monotonic_time();
    sizes->is_quick = true;
    walk->tracks_other_holders = false;
    scoped(native_walk) native = native_walk_new(walk, NULL, true, false);
    roots_walk_users(roots);
    roots_read_cells(roots, sizes);
    native_follow_graphs(native);
    native_finish(native);
    if (scan->is_stopped || mem_reader_stopped_near_oom(scan->python.reader) || has_ended(scan))
        return NULL;
    sizes_list(walk, target->previous, sizes);
    log_debug("quick scan of process %d: found %" PRId64 " objects in %.0f ms", process->pid,
              scan->stats.objects, (double)(g_get_monotonic_time() - sizes->time_us) / 1000);
    return g_steal_pointer(&sizes);
}
