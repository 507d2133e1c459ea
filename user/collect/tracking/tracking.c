#include "collect/tracking/tracking.h"

#include <sys/eventfd.h>

#include "collect/collector_state.h"
#include "collect/lock.h"
#include "collect/recorder_state.h"
#include "collect/thinning.h"
#include "ledger/heap_charges.h"

static void probed_process_clear(gpointer probed)
{
    image_free(((struct probed_process *)probed)->image);
}

GArray *tracking_list_processes(struct collector *collector)
{
    GArray *all = g_array_new(FALSE, FALSE, sizeof(struct probed_process));
    g_array_set_clear_func(all, probed_process_clear);
    COLLECT_LOCKED();
    const GPtrArray *processes = job_processes(collector->job);
    for (guint i = 0; i < processes->len; i++) {
        const struct job_process *proc = processes->pdata[i];
        if (!proc->probes.cold || proc->state != IMAGE_RUNNING || !proc->accounts)
            continue;
        struct probed_process probed = {image_ref(proc->image), proc->probes.thread,
                                        proc->probes.shim != NULL, .is_tracked = proc->probes.hot != NULL};
        for (enum probe_counter counter = 0; counter < PROBE_COUNTERS; counter++)
            probed.counters[counter] = bpf_handle_counter(collector->context.bpf, proc->image->slot, counter);
        probed.growth =
            heap_estimate_growth(page_tracker_estimate(proc->accounts->tracker), &probed.growth_bytes);
        probed.heap_request.level = recorder_page_level(collector->context.recorder);
        probed.heap_request.pool_bytes = job_process_pool_bytes(proc);
        probed.main_arena = proc->image->plan->main_arena;
        probed.heap_bytes_per_second = heap_estimate_rate(page_tracker_estimate(proc->accounts->tracker));
        g_array_append_val(all, probed);
    }
    return all;
}

void tracking_apply_heap(struct collector *collector, const struct probed_process *probed,
                         const struct residency *found)
{
    COLLECT_LOCKED();
    struct job_process *proc = job_find_process(collector->job, probed->image->number);
    if (proc && proc->state == IMAGE_RUNNING && job_status(collector->job).ending == IMAGE_RUNNING &&
        probed->heap_request.level == recorder_page_level(collector->context.recorder))
        heap_charges_read(proc->accounts->tracker, found);
}

static void request_for_all(struct collector *collector, bool is_wanted, double slowdown)
{
    collector->context.is_tracking_paused = !is_wanted;
    const GPtrArray *processes = job_processes(collector->job);
    for (guint i = 0; i < processes->len; i++) {
        struct tracking_request *request = &((struct job_process *)processes->pdata[i])->tracking;
        *request = (struct tracking_request){.is_wanted = is_wanted, .slowdown = slowdown};
    }
    recorder_sample_for_burst(collector->context.recorder, false);
    eventfd_write(job_work_fd(collector->job), 1);
}

void tracking_resume(struct collector *collector)
{
    COLLECT_LOCKED();
    request_for_all(collector, true, 1);
}

void tracking_pause(struct collector *collector, double slowdown)
{
    COLLECT_LOCKED();
    request_for_all(collector, false, slowdown);
}

void tracking_start_burst(struct collector *collector, const GArray *processes, guint count)
{
    COLLECT_LOCKED();
    for (guint i = 0; i < count; i++) {
        struct job_process *proc = job_find_process(
            collector->job, g_array_index(processes, struct probed_process, i).image->number);
        if (proc)
            proc->tracking = (struct tracking_request){.is_wanted = true, .is_burst = true};
    }
    recorder_sample_for_burst(collector->context.recorder, true);
    eventfd_write(job_work_fd(collector->job), 1);
}

void tracking_note_untraced_faults(struct collector *collector)
{
    COLLECT_LOCKED();
    struct recorder *recorder = collector->context.recorder;
    sampled_pages_miss_faults(recorder->pages, recorder->faults_not_traced);
}

uint64_t tracking_untraced_bytes(struct collector *collector)
{
    COLLECT_LOCKED();
    struct recorder *recorder = collector->context.recorder;
    const enum kind kinds[] = {KIND_COPY_ON_WRITE, KIND_SHARED_MEMORY, KIND_OTHER_PAGES};
    uint64_t bytes = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        bytes += history_line_bytes(recorder_history(recorder), recorder->faults_not_traced->frame, kinds[i]);
    return bytes;
}
