#include "capture/capture.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "capture/cgroup_discovery.h"
#include "capture/detach.h"
#include "collect/process_list.h"
#include "profile/verdict.h"
#include "scan/sample_lookup.h"

#define OVERHEAD_PERIOD_US (G_USEC_PER_SEC * 9 / 10)
#define GC_PERIOD_US (60LL * G_USEC_PER_SEC)
/* An id outlives one tidying and not two, and no event may still name it by then. */
#define GC_GAP_US G_USEC_PER_SEC

struct capture {
    struct job_context context;
    struct job *job;
    struct event_thread *events;
    struct page_poller *page_poller;
    struct overhead *overhead;
    struct linecache *linecache;
    struct process_list *process_list;
    struct cgroup_discovery *discovery; /* with --cgroup */
    char *id;
    bool follows_children, injects;
    gint64 started_us, guarded_us, last_gc_us;
};

struct capture *capture_new(struct capture_settings settings, GError **error)
{
    scoped(cgroup_discovery) discovery =
        settings.cgroups->len ? cgroup_discovery_new(settings.cgroups, error) : NULL;
    struct bpf_handle *bpf =
        discovery || !settings.cgroups->len ? bpf_handle_load(settings.bpf, error) : NULL;
    if (!bpf)
        return NULL;
    struct capture *capture = g_new0(struct capture, 1);
    capture->follows_children = settings.bpf.follow_children;
    capture->injects = settings.bpf.injects;
    capture->id = g_uuid_string_random();
    capture->linecache = linecache_new();
    capture->process_list = process_list_new();
    capture->discovery = g_steal_pointer(&discovery);
    struct message_queue *messages = message_queue_new();
    capture->context = (struct job_context){bpf,
                                            recorder_new(bpf, capture->linecache, messages, settings.bpf),
                                            attach_state_new(bpf, settings.bpf),
                                            attach_plan_finder_new(),
                                            messages,
                                            settings.merges_workers,
                                            capture->discovery != NULL,
                                            settings.bpf.watches_gpus ? torch_finder_new() : NULL};
    capture->job = job_new(&capture->context);
    capture->events = event_thread_new(bpf, capture->context.recorder, capture->job, error);
    capture->page_poller =
        page_poller_new(capture->events, capture->job, &capture->context, settings.is_continuous);
    capture->overhead = overhead_new(settings.overhead, capture->events, capture->job, capture->page_poller,
                                     &capture->context);
    if (!capture->events)
        g_clear_pointer(&capture, capture_free);
    return capture;
}

static void take_shims_out(struct capture *capture)
{
    /* With our own probes gone, a gate that still has one is another profiler's. */
    job_unprobe(capture->job);
    attach_await_closing(capture->context.attach);
    g_autoptr(GArray) pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    const GPtrArray *processes = job_processes(capture->job);
    for (guint i = 0; i < processes->len; i++) {
        const struct process *process = ((const struct job_process *)processes->pdata[i])->image->process;
        if (process_has_memory(process))
            g_array_append_val(pids, process->pid);
    }
    g_autoptr(GPtrArray) failures = g_ptr_array_new_with_free_func(g_free);
    detach_processes(&(struct detach_request){capture->context.finder, true, true, .failures = failures},
                     pids);
    for (guint i = 0; i < failures->len; i++)
        log_line("warning: a gate stays in, asleep, until `pyheapbpf detach` is run: %s",
                 (const char *)failures->pdata[i]);
}

void capture_free(struct capture *capture)
{
    if (!capture)
        return;
    overhead_free(capture->overhead);
    page_poller_free(capture->page_poller);
    event_thread_free(capture->events);
    if (capture->injects)
        take_shims_out(capture);
    job_free(capture->job);
    message_queue_free(capture->context.messages);
    module_finder_free(capture->context.finder);
    module_finder_free(capture->context.torch_finder);
    attach_state_free(capture->context.attach);
    recorder_free(capture->context.recorder);
    bpf_handle_free(capture->context.bpf);
    cgroup_discovery_free(capture->discovery);
    process_list_free(capture->process_list);
    linecache_free(capture->linecache);
    g_free(capture->id);
    g_free(capture);
}

static enum torch_state torch_state_of(const struct job *job)
{
    enum torch_state state = TORCH_ABSENT;
    const GPtrArray *processes = job_processes(job);
    for (guint i = 0; i < processes->len; i++) {
        struct job_process *proc = processes->pdata[i];
        torch_check_backend(&proc->torch, proc->image->process);
        state = MAX(state, proc->torch.state);
    }
    return state;
}

static void note_missing_cuda(const struct capture *capture)
{
    enum torch_state state = torch_state_of(capture->job);
    if (state < TORCH_WITH_CUDA)
        message_queue_post(capture->context.messages,
                           "note: so far the job has %s; it is followed if that changes",
                           state == TORCH_ABSENT ? "not loaded torch" : "a torch without CUDA");
}

static void discover_in_cgroups(struct capture *capture)
{
    g_autoptr(GError) trouble = NULL;
    g_autoptr(GArray) found = cgroup_discovery_run(capture->discovery, capture->context.bpf, &trouble);
    event_thread_pause(capture->events);
    if (trouble)
        message_queue_warn_once(capture->context.messages, trouble->message);
    job_adopt_found(capture->job, found);
    event_thread_resume(capture->events);
    if (cgroup_discovery_has_lost_all(capture->discovery))
        message_queue_post(capture->context.messages, "note: the cgroup has been removed");
}

static void announce_cgroups(const struct capture *capture)
{
    guint count = job_processes(capture->job)->len;
    if (count)
        message_queue_post(capture->context.messages, "attached to the cgroup: %u process%s so far", count,
                           count == 1 ? "" : "es");
    else
        message_queue_post(capture->context.messages, "attached to the cgroup, which runs no Python yet");
}

bool capture_attach(struct capture *capture, const GArray *pids, GError **error)
{
    allow_many_descriptors();
    if (!job_adopt(capture->job, pids, capture->follows_children, error))
        return false;
    if (capture->discovery) {
        discover_in_cgroups(capture);
        announce_cgroups(capture);
    }
    if (capture->context.torch_finder)
        note_missing_cuda(capture);
    if (!page_poller_take_baseline(capture->page_poller, error))
        return false;
    capture->last_gc_us = capture->started_us = g_get_monotonic_time();
    recorder_start(capture->context.recorder, capture->started_us * 1000);
    bpf_handle_set_recording(capture->context.bpf, true);
    event_thread_start(capture->events);
    return true;
}

void capture_discover_python(struct capture *capture)
{
    event_thread_pause(capture->events);
    event_thread_consume(capture->events);
    job_discover_python(capture->job);
    job_poll(capture->job);
    event_thread_resume(capture->events);
}

void capture_poll(struct capture *capture)
{
    if (capture->discovery && cgroup_discovery_is_due(capture->discovery))
        discover_in_cgroups(capture);
    page_poller_poll(capture->page_poller, PAGE_POLL_ROUTINE);
    if (g_get_monotonic_time() - capture->guarded_us < OVERHEAD_PERIOD_US)
        return;
    overhead_check(capture->overhead, capture_seconds(capture));
    capture->guarded_us = g_get_monotonic_time();
}

struct message_queue *capture_notices(const struct capture *capture)
{
    return capture->context.messages;
}

struct job_status capture_status(struct capture *capture)
{
    event_thread_pause(capture->events);
    struct job_status status = job_status(capture->job);
    event_thread_resume(capture->events);
    if (capture->discovery) {
        status.is_recording = true;
        status.is_over = cgroup_discovery_has_lost_all(capture->discovery);
    }
    return status;
}

bool capture_awaits_interpreter(struct capture *capture)
{
    event_thread_pause(capture->events);
    bool awaits = capture->injects && !job_named_has_started(capture->job);
    event_thread_resume(capture->events);
    return awaits;
}

GError *capture_take_error(struct capture *capture)
{
    event_thread_pause(capture->events);
    GError *error = job_take_error(capture->job);
    event_thread_resume(capture->events);
    return error;
}

struct job_stats capture_job_stats(struct capture *capture)
{
    event_thread_pause(capture->events);
    struct job_stats stats = *job_get_stats(capture->job);
    event_thread_resume(capture->events);
    return stats;
}

struct slowdown capture_slowdown(const struct capture *capture)
{
    return overhead_slowdown(capture->overhead);
}

struct totals capture_totals(struct capture *capture)
{
    event_thread_pause(capture->events);
    struct totals totals = recorder_totals(capture->context.recorder);
    event_thread_resume(capture->events);
    return totals;
}

double capture_seconds(const struct capture *capture)
{
    return (double)(g_get_monotonic_time() - capture->started_us) / G_USEC_PER_SEC;
}

GArray *capture_processes(struct capture *capture)
{
    GArray *nodes = g_array_new(FALSE, FALSE, sizeof(struct tree_node));
    event_thread_pause(capture->events);
    event_thread_consume(capture->events);
    const GPtrArray *processes = job_processes(capture->job);
    for (guint i = 0; i < processes->len; i++) {
        const struct job_process *proc = processes->pdata[i],
                                 *ancestor = job_find_process(capture->job, proc->ancestor);
        if (proc->state == IMAGE_RUNNING)
            g_array_append_vals(nodes,
                                &(struct tree_node){(pid_t)proc->image->start.pid,
                                                    ancestor ? (pid_t)ancestor->image->start.pid : 0},
                                1);
    }
    event_thread_resume(capture->events);
    return nodes;
}

/* A pool's range is all of it, and a block's is the size that was asked for. */
static void list_sampled(GArray *blocks, const struct live_allocs *allocs, uint32_t pool_bytes)
{
    g_autoptr(GPtrArray) all = live_allocs_list(allocs);
    for (guint i = 0; i < all->len; i++) {
        const struct live_alloc *alloc = all->pdata[i];
        struct sampled_block block = {
            {alloc->address, alloc->address + (pool_bytes ? pool_bytes : alloc->unit_bytes)},
            ledger_line(alloc->account),
            (uint64_t)((double)alloc->bytes * alloc->chance),
            alloc->bytes};
        if (block.used_bytes)
            g_array_append_val(blocks, block);
    }
}

GHashTable *capture_sampled_blocks(struct capture *capture)
{
    GHashTable *by_pid = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
    event_thread_pause(capture->events);
    event_thread_consume(capture->events);
    const GPtrArray *processes = job_processes(capture->job);
    for (guint i = 0; i < processes->len; i++) {
        const struct job_process *proc = processes->pdata[i];
        if (!proc->accounts || !proc->image->plan || proc->state != IMAGE_RUNNING)
            continue;
        GArray *blocks = g_array_new(FALSE, FALSE, sizeof(struct sampled_block));
        list_sampled(blocks, proc->accounts->blocks, 0);
        list_sampled(blocks, proc->accounts->pools, proc->image->python.layout->frames.pool_bytes);
        g_hash_table_insert(by_pid, GUINT_TO_POINTER(proc->image->start.pid), blocks);
    }
    event_thread_resume(capture->events);
    return by_pid;
}

static void describe_job(const struct capture *capture, struct snapshot *snapshot, bool with_labels)
{
    struct run_info *run = &snapshot->run;
    struct slowdown slowdown = overhead_slowdown(capture->overhead);
    run->id = snapshot_keep_text(snapshot, capture->id);
    run->baseline_bytes = (int64_t)page_poller_baseline_bytes(capture->page_poller);
    run->slowdown = slowdown.overall;
    run->tracking_stops = slowdown.stops;
    run->first_stop_seconds = slowdown.first_stop_seconds;
    process_list_describe(capture->process_list, capture->job, snapshot, with_labels);
}

static void add_gpus(const struct capture *capture, struct snapshot *snapshot, bool with_labels)
{
    struct snapshot *gpu = recorder_export_gpus(capture->context.recorder, snapshot, with_labels);
    enum torch_state state = torch_state_of(capture->job);
    if (!gpu->totals.samples || state >= TORCH_TOO_OLD)
        gpu->gpu_stats.no_data_reason = torch_no_data_reason(state);
    snapshot->gpu = gpu;
}

static void classify(const struct capture *capture, struct snapshot *snapshot)
{
    for (; snapshot; snapshot = snapshot->gpu) {
        snapshot_classify(snapshot);
        linecache_fill(capture->linecache, snapshot);
    }
}

struct snapshot *capture_snapshot(struct capture *capture, enum snapshot_reason reason)
{
    bool is_last = reason == SNAPSHOT_LAST;
    if (reason != SNAPSHOT_PREVIEW)
        page_poller_poll(capture->page_poller, is_last ? PAGE_POLL_NOW : PAGE_POLL_INTERVAL);
    process_list_read_limits(capture->process_list, capture->events, capture->job);
    event_thread_pause(capture->events);
    event_thread_catch_up(capture->events, is_last);
    struct job_status status = job_status(capture->job);
    const struct job_stats *stats = job_get_stats(capture->job);
    struct snapshot *snapshot = snapshot_new();
    snapshot->time_us = g_get_real_time();
    snapshot->watched_seconds = capture_seconds(capture);
    snapshot->run.has_ended = status.ending != IMAGE_RUNNING;
    snapshot->breakdown = page_poller_breakdown(
        capture->page_poller, snapshot->run.has_ended ? status.frozen_us : g_get_monotonic_time());
    bool with_labels = capture->discovery || stats->at_attach + stats->started > 1;
    recorder_export(capture->context.recorder, snapshot, with_labels);
    if (reason != SNAPSHOT_PREVIEW)
        process_list_note_kills(capture->process_list, capture->job, snapshot, with_labels);
    describe_job(capture, snapshot, with_labels);
    if (capture->context.torch_finder)
        add_gpus(capture, snapshot, with_labels);
    if (reason != SNAPSHOT_PREVIEW) {
        recorder_start_interval(capture->context.recorder);
        job_release_victims(capture->job);
    }
    /* In the background: a slow reader must not keep the probes in, nor slow links delay the result. */
    if (is_last)
        job_unprobe(capture->job);
    event_thread_resume(capture->events);
    classify(capture, snapshot);
    return snapshot;
}

bool capture_wants_gc(struct capture *capture)
{
    gint64 cooldown_us = g_get_monotonic_time() - capture->last_gc_us;
    if (cooldown_us < GC_GAP_US)
        return false;
    event_thread_pause(capture->events);
    bool is_nearly_full = recorder_wants_gc(capture->context.recorder);
    event_thread_resume(capture->events);
    return is_nearly_full || cooldown_us >= GC_PERIOD_US;
}

void capture_gc(struct capture *capture, struct marks *marks)
{
    event_thread_pause(capture->events);
    event_thread_catch_up(capture->events, false);
    module_finder_close_files(capture->context.finder);
    module_finder_close_files(capture->context.torch_finder);
    process_list_mark(capture->process_list, marks);
    recorder_gc(capture->context.recorder, marks);
    event_thread_resume(capture->events);
    capture->last_gc_us = g_get_monotonic_time();
}
