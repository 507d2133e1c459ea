#include "scan/native/native_scan.h"

#include "scan/native/autograd.h"
#include "scan/native/pointers.h"
#include "scan/native/polars.h"
#include "scan/native/remainder.h"

struct native_walk *native_walk_new(struct walk *walk, const struct block_index *index,
                                    bool is_target_running, bool is_whole_scan)
{
    struct scan_context *scan = walk->scan;
    struct native_walk native = {
        walk,
        scan,
        index,
        .is_target_running = is_target_running,
        .is_whole_scan = is_whole_scan,
        .graph_label = scan_intern(scan, "[autograd graph]"),
        .native_label = scan_intern(scan, "[native]"),
        .saved_label = scan_intern(scan, "saved tensors"),
        .tensor_label = scan_intern(scan, "c10::TensorImpl"),
    };
    walk->native = g_memdup2(&native, sizeof(native));
    walk->native_bytes = block_index_bytes(index);
    walk->visitor.pointer = pointers_on_word;
    walk->visitor.polars_table = polars_on_table;
    walk->visitor.tensor = autograd_on_tensor;
    return walk->native;
}

void native_walk_free(struct native_walk *native)
{
    if (!native)
        return;
    native->walk->native = NULL;
    native->walk->visitor.pointer = NULL;
    native->walk->visitor.polars_table = NULL;
    native->walk->visitor.tensor = NULL;
    for (enum native_queue queue = 0; queue < NATIVE_QUEUES; queue++)
        address_queue_clear(&native->queues[queue]);
    g_free(native);
}

void native_follow_graphs(struct native_walk *native)
{
    heaps_update(native->scan->heaps);
    mem_reader_refresh(native->scan->python.reader);
    for (autograd_drain(native); native->walk->queue.length && !native->scan->is_stopped;
         autograd_drain(native))
        walk_drain(native->walk);
}

void native_follow_pointers(struct native_walk *native)
{
    pointers_drain(native, false);
}

void native_finish(struct native_walk *native)
{
    pointers_drain(native, true);
    if (!native->is_whole_scan || native->scan->is_stopped)
        return;
    remainder_walk_stacks(native);
    /* Without room, the blocks that were not followed would seem to be lost. */
    if (!native->scan->stats.gaps[GAP_NATIVE_ROOM])
        remainder_walk_lost(native);
    remainder_measure_libraries(native->scan);
}
