#include "collect/gpu_events.h"

#include "base/units.h"

/* A program that searches for a batch size runs out of memory many times, so it gets one note a minute. */
#define FAILURE_NOTE_GAP_NS (60 * 1000000000ULL)

static void on_failure(struct gpu_listener *listener, struct image_accounts *accounts,
                       struct gpu_report report, const struct stack *stack)
{
    uint32_t pid = accounts->image->start.pid, device = gpu_of_block(report.key);
    int64_t age_us = g_get_monotonic_time() - (int64_t)report.allocated_ns / 1000;
    gpu_process_record_oom(accounts->gpu,
                           (struct gpu_failure){0, g_get_real_time() - age_us, pid, device,
                                                (int64_t)report.bytes, (int64_t)report.allocated_bytes,
                                                (int64_t)report.reserved_bytes, blamed_frame(stack)});
    if (listener->failure_noted_ns && report.allocated_ns < listener->failure_noted_ns + FAILURE_NOTE_GAP_NS)
        return;
    listener->failure_noted_ns = report.allocated_ns;
    message_queue_post(listener->messages,
                       "note: process %u ran out of memory on gpu %u, asking for %s; the results keep what "
                       "it held at that moment",
                       pid, device, as_size((double)report.bytes).text);
}

void gpu_events_handle(struct gpu_listener *listener, struct image_accounts *accounts,
                       const struct allocation_event *event, const struct native_trace *native)
{
    const struct block_record *record = &event->block.block;
    struct gpu_report report = {event->block.head.value, record->allocated_ns,  record->size,
                                event->allocated_bytes,  event->reserved_bytes, record->halvings};
    if (event->block.head.type == EVENT_GPU_ALLOCATED)
        gpu_process_record_alloc(
            accounts->gpu, report,
            record->allocated_ns ? sample_stacks_of_block(listener->stacks, record->stack, native) : NULL);
    else if (event->block.head.type == EVENT_GPU_FREED)
        gpu_process_record_free(accounts->gpu, report, event->block.freed_ns);
    else
        on_failure(listener, accounts, report, sample_stacks_find(listener->stacks, record->stack));
}

struct live_alloc *gpu_events_recover(struct gpu_listener *listener, struct image_accounts *accounts,
                                      uint64_t key, const struct block_record *record)
{
    struct live_alloc *block = live_allocs_find(gpu_process_blocks(accounts->gpu), key, record->allocated_ns);
    return block ? block
                 : gpu_process_add_block(accounts->gpu,
                                         (struct gpu_report){key, record->allocated_ns, record->size,
                                                             .halvings = record->halvings},
                                         sample_stacks_of_block(listener->stacks, record->stack, NULL));
}
