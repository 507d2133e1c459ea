#include "collect/polls/page_poll.h"

#include "collect/collector_state.h"
#include "collect/lock.h"
#include "collect/polls/pool_poll.h"
#include "ledger/heap_charges.h"

static bool is_frozen(struct job_status status)
{
    return status.ending != IMAGE_RUNNING || status.has_victims;
}

static void polled_process_clear(gpointer pointer)
{
    struct polled_process *polled = pointer;
    residency_free(polled->found);
    g_clear_pointer(&polled->block_checks, g_array_unref);
    image_free(polled->image);
}

static struct polled_process describe(const struct job_process *proc)
{
    const struct attach_plan *plan = proc->image->plan;
    const struct shim *shim = proc->probes.shim;
    struct polled_process polled = {.image = image_ref(proc->image)};
    if (proc->accounts->is_paused)
        polled.block_checks = block_checks_list(proc->accounts, false);
    if (plan)
        polled.main_arena = plan->main_arena;
    polled.pool_bytes = job_process_pool_bytes(proc);
    if (shim)
        polled.shim_state = shim_info(shim).state;
    return polled;
}

struct page_poll *page_poll_begin(struct collector *collector, gint64 timeout_us)
{
    COLLECT_LOCKED();
    if (collector->started_us)
        event_thread_recover(collector->events);
    struct job_status status = job_status(collector->job);
    if (is_frozen(status))
        return NULL;
    struct page_poll *poll = g_new(struct page_poll, 1);
    *poll = (struct page_poll){
        .collector = collector,
        .processes = g_array_new(FALSE, FALSE, sizeof(struct polled_process)),
        .request = {recorder_page_level(collector->context.recorder), 0, timeout_us, page_set_new(),
                    page_set_new()},
        .started_us = g_get_monotonic_time(),
        .changes = status.changes,
        .began_settled = true,
    };
    g_array_set_clear_func(poll->processes, polled_process_clear);
    const GPtrArray *processes = job_processes(collector->job);
    for (guint i = 0; i < processes->len; i++) {
        const struct job_process *proc = processes->pdata[i];
        poll->began_settled &= proc->state != IMAGE_EXITING;
        if (proc->state != IMAGE_RUNNING)
            continue;
        struct polled_process polled = describe(proc);
        g_array_append_val(poll->processes, polled);
    }
    return poll;
}

void page_poll_free(struct page_poll *poll)
{
    if (!poll)
        return;
    page_set_free(poll->request.file_pages);
    page_set_free(poll->request.other_pages);
    g_array_unref(poll->processes);
    g_free(poll);
}

/* Returns NULL if the process has ended. */
static struct job_process *running_process(const struct collector *collector,
                                           const struct polled_process *polled)
{
    struct job_process *proc = job_find_process(collector->job, polled->image->number);
    return proc && proc->state == IMAGE_RUNNING ? proc : NULL;
}

void page_poll_begin_process(const struct page_poll *poll, const struct polled_process *polled)
{
    if (!poll->collector->started_us)
        return;
    COLLECT_LOCKED();
    event_thread_consume(poll->collector->events);
    const struct job_process *proc = running_process(poll->collector, polled);
    if (proc)
        page_tracker_begin_page_poll(proc->accounts->tracker);
}

/* Hands the pages to the trackers, charges them to stacks, and returns the size of the job. */
static struct job_size apply(const struct page_poll *poll)
{
    struct collector *collector = poll->collector;
    g_autoptr(GHashTable) frames = page_poll_frames_new();
    g_autoptr(GArray) sizes = g_array_new(FALSE, FALSE, sizeof(struct process_size));
    g_autoptr(GPtrArray) processes = g_ptr_array_new();
    for (guint i = 0; i < poll->processes->len; i++) {
        const struct polled_process *polled = &g_array_index(poll->processes, struct polled_process, i);
        struct job_process *proc = running_process(collector, polled);
        if (!polled->found || !proc)
            continue;
        page_tracker_apply_page_poll(proc->accounts->tracker, polled->found, frames,
                                     !collector->pages_polled_us);
        if (polled->block_checks &&
            block_checks_apply(polled->block_checks, proc->accounts, polled->found->free_chunks))
            recorder_request_resync(collector->context.recorder);
        heap_charges_read(proc->accounts->tracker, polled->found);
        bool is_new = (gint64)polled->image->start.time_ns / 1000 > collector->baseline_us;
        g_array_append_vals(sizes, &(struct process_size){polled->found, is_new, 0}, 1);
        g_ptr_array_add(processes, proc);
        if (!polled->has_all_chunks)
            message_queue_warn_once(
                collector->context.messages,
                "glibc has more free chunks than are read, so the smallest count as unexplained");
    }
    struct job_size size =
        job_size_measure(sizes, poll->request.file_pages, poll->request.other_pages, poll->request.level);
    for (guint i = 0; i < processes->len; i++)
        ((struct job_process *)processes->pdata[i])->resident_bytes =
            g_array_index(sizes, struct process_size, i).share_bytes;
    collector->breakdown = recorder_attribute_pages(collector->context.recorder);
    collector->pages_polled_us = g_get_monotonic_time();
    return size;
}

void page_poll_apply_baseline(const struct page_poll *poll)
{
    g_assert(!poll->collector->started_us);
    COLLECT_LOCKED();
    poll->collector->baseline_us = poll->started_us;
    poll->collector->baseline = apply(poll);
}

enum page_poll_outcome page_poll_apply(const struct page_poll *poll, bool accepts_losses)
{
    struct collector *collector = poll->collector;
    struct recorder *recorder = collector->context.recorder;
    COLLECT_LOCKED();
    event_thread_consume(collector->events);
    recorder_poll_pools(recorder);
    bool has_losses = event_thread_recover(collector->events);
    struct job_status status = job_status(collector->job);
    if (is_frozen(status))
        return PAGE_POLL_FROZEN;
    /* If the event of an unmapped block was lost, the block's pages would count as belonging to no block. */
    if (has_losses && !accepts_losses)
        return PAGE_POLL_EVENTS_LOST;

    struct job_size size = apply(poll);
    job_size_compare(&collector->breakdown, size, collector->baseline, recorder_ended_memory(recorder));
    /* The pages add up only over a set of processes that stays the same. */
    collector->breakdown.is_unsettled = !poll->began_settled || status.changes != poll->changes;
    if (collector->breakdown.is_unsettled)
        return PAGE_POLL_UNSETTLED;
    history_note_breakdown(recorder_history(recorder), &collector->breakdown, poll->started_us * 1000);
    return PAGE_POLL_APPLIED;
}

uint64_t page_poll_total_rss(struct collector *collector)
{
    g_autoptr(GPtrArray) images = g_ptr_array_new_with_free_func((GDestroyNotify)image_free);
    {
        COLLECT_LOCKED();
        const GPtrArray *processes = job_processes(collector->job);
        for (guint i = 0; i < processes->len; i++) {
            const struct job_process *proc = processes->pdata[i];
            if (proc->state == IMAGE_RUNNING)
                g_ptr_array_add(images, image_ref(proc->image));
        }
    }
    uint64_t bytes = 0;
    for (guint i = 0; i < images->len; i++)
        bytes += process_resident_bytes(((const struct image *)images->pdata[i])->process);
    return bytes;
}
