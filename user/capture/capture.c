#include "capture/capture.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "capture/cgroup_discovery.h"
#include "capture/detach.h"
#include "capture/page_poller.h"
#include "collect/polls/resource_poll.h"

#define GC_PERIOD_US (60LL * G_USEC_PER_SEC)
/* A stack id survives one garbage collection but not two, so its events must be handled within this gap. */
#define GC_GAP_US G_USEC_PER_SEC

struct capture {
    struct bpf_settings settings;
    struct bpf_handle *bpf;
    struct attach_state *attach;
    struct message_queue *messages;
    struct module_finder *finder;
    struct collector *collector;
    struct page_poller *page_poller;
    struct resource_poller *resource_poller; /* NULL until the attach */
    struct budget *budget;
    struct cgroup_discovery *discovery; /* NULL without --cgroup */
    char *id;
    gint64 started_us, last_gc_us;
};

struct capture *capture_new(struct capture_settings settings, GError **error)
{
    scoped(cgroup_discovery) discovery =
        settings.cgroups->len ? cgroup_discovery_new(settings.cgroups, error) : NULL;
    struct bpf_handle *bpf =
        discovery || !settings.cgroups->len ? bpf_handle_load(settings.bpf, error) : NULL;
    if (!bpf)
        return NULL;
    struct capture *capture = g_new(struct capture, 1);
    *capture = (struct capture){
        .settings = settings.bpf,
        .bpf = bpf,
        .attach = attach_state_new(bpf, settings.bpf),
        .messages = message_queue_new(),
        .finder = attach_plan_finder_new(),
        .discovery = g_steal_pointer(&discovery),
        .id = g_uuid_string_random(),
    };
    capture->collector = collector_new(
        (struct collector_settings){bpf, capture->attach, capture->messages, capture->finder, settings.bpf,
                                    settings.merges_workers, capture->discovery != NULL},
        error);
    if (!capture->collector) {
        capture_free(capture);
        return NULL;
    }
    capture->page_poller = page_poller_new(capture->collector, settings.is_continuous);
    /* The shim costs what it costs whether or not it samples, so there is nothing to pause. */
    capture->budget = budget_new(settings.bpf.injects ? 0 : settings.max_slowdown, bpf, capture->collector,
                                 probe_timer_new(bpf, capture->attach), capture->messages);
    return capture;
}

static void remove_shims(struct capture *capture)
{
    /* Once our own probes are out, a shim that is still probed belongs to another profiler, and is left
     * alone. */
    g_autoptr(GArray) pids = collector_stop(capture->collector);
    g_autoptr(GPtrArray) failures = g_ptr_array_new_with_free_func(g_free);
    detach_processes(&(struct detach_request){capture->finder, true, true, .failures = failures}, pids);
    for (guint i = 0; i < failures->len; i++)
        log_line(
            "warning: the injected allocator hooks stay in, disabled, until `pyheapbpf detach` is run: %s",
            (const char *)failures->pdata[i]);
}

void capture_free(struct capture *capture)
{
    if (!capture)
        return;
    resource_poller_free(capture->resource_poller);
    budget_free(capture->budget);
    page_poller_free(capture->page_poller);
    if (capture->collector && capture->settings.injects)
        remove_shims(capture);
    collector_free(capture->collector);
    module_finder_free(capture->finder);
    message_queue_free(capture->messages);
    attach_state_free(capture->attach);
    log_info("all probes are out");
    bpf_handle_free(capture->bpf);
    cgroup_discovery_free(capture->discovery);
    g_free(capture->id);
    g_free(capture);
}

static void note_missing_cuda(const struct capture *capture)
{
    enum torch_state state = collector_torch_state(capture->collector);
    if (state < TORCH_WITH_CUDA)
        message_queue_post(capture->messages, "note: so far the job has %s; it is followed if that changes",
                           state == TORCH_ABSENT ? "not loaded torch" : "a torch without CUDA");
}

static void discover_in_cgroups(struct capture *capture)
{
    g_autoptr(GError) warning = NULL;
    g_autoptr(GArray) found = cgroup_discovery_run(capture->discovery, capture->bpf, &warning);
    if (warning)
        message_queue_warn_once(capture->messages, warning->message);
    collector_adopt_found(capture->collector, found);
    if (cgroup_discovery_has_lost_all(capture->discovery))
        message_queue_post(capture->messages, "note: the cgroup has been removed");
}

static void announce_cgroups(const struct capture *capture)
{
    uint64_t count = collector_job_stats(capture->collector).at_attach;
    if (count)
        message_queue_post(capture->messages,
                           "attached to the cgroup: %" G_GUINT64_FORMAT " process%s so far", count,
                           count == 1 ? "" : "es");
    else
        message_queue_post(capture->messages, "attached to the cgroup, which runs no Python yet");
}

bool capture_attach(struct capture *capture, const GArray *pids, GError **error)
{
    allow_many_descriptors();
    if (!collector_adopt_named(capture->collector, pids, error))
        return false;
    if (capture->discovery)
        discover_in_cgroups(capture);
    collector_attach_now(capture->collector);
    GError *failure = collector_take_error(capture->collector);
    if (failure) {
        g_propagate_error(error, failure);
        return false;
    }
    if (capture->discovery)
        announce_cgroups(capture);
    if (capture->settings.watches_gpus)
        note_missing_cuda(capture);
    if (!page_poller_take_baseline(capture->page_poller, error))
        return false;
    capture->last_gc_us = capture->started_us = g_get_monotonic_time();
    collector_start(capture->collector, capture->started_us);
    capture->resource_poller = resource_poller_new(capture->collector);
    return true;
}

void capture_discover_python(struct capture *capture)
{
    collector_attach_now(capture->collector);
}

static bool has_time_for_pages(const struct capture *capture)
{
    return budget_allows_delay(capture->budget, page_poller_seconds(capture->page_poller));
}

void capture_poll(struct capture *capture)
{
    if (capture->discovery && cgroup_discovery_is_due(capture->discovery))
        discover_in_cgroups(capture);
    budget_check(capture->budget, resource_poller_sees_tmpfs_growth(capture->resource_poller));
    resource_poller_poll(capture->resource_poller);
    if (!budget_is_in_burst(capture->budget) && has_time_for_pages(capture))
        page_poller_poll(capture->page_poller, PAGE_POLL_ROUTINE);
}

void capture_poll_pages_now(struct capture *capture)
{
    page_poller_poll(capture->page_poller, PAGE_POLL_NOW);
}

struct message_queue *capture_messages(const struct capture *capture)
{
    return capture->messages;
}

struct job_status capture_status(struct capture *capture)
{
    struct job_status status = collector_status(capture->collector);
    if (capture->discovery) {
        status.is_recording = true;
        status.is_over = cgroup_discovery_has_lost_all(capture->discovery);
    }
    return status;
}

struct job_stats capture_job_stats(struct capture *capture)
{
    return collector_job_stats(capture->collector);
}

struct slowdown capture_slowdown(const struct capture *capture)
{
    return budget_slowdown(capture->budget);
}

bool capture_awaits_interpreter(struct capture *capture)
{
    return capture->settings.injects && !collector_named_has_started(capture->collector);
}

GError *capture_take_error(struct capture *capture)
{
    return collector_take_error(capture->collector);
}

struct totals capture_totals(struct capture *capture)
{
    return collector_totals(capture->collector);
}

double capture_seconds(const struct capture *capture)
{
    return (double)(g_get_monotonic_time() - capture->started_us) / G_USEC_PER_SEC;
}

GArray *capture_processes(struct capture *capture)
{
    return collector_running_processes(capture->collector);
}

GHashTable *capture_sampled_blocks(struct capture *capture)
{
    return collector_sampled_blocks(capture->collector);
}

struct collector *capture_collector(const struct capture *capture)
{
    return capture->collector;
}

struct snapshot *capture_snapshot(struct capture *capture, enum snapshot_reason reason)
{
    gint64 started_us = g_get_monotonic_time();
    resource_poller_poll(capture->resource_poller);
    if (reason == SNAPSHOT_LAST || (reason != SNAPSHOT_PREVIEW && has_time_for_pages(capture)))
        page_poller_poll(capture->page_poller, reason == SNAPSHOT_LAST ? PAGE_POLL_NOW : PAGE_POLL_INTERVAL);
    struct run_info run = {.id = capture->id, .was_running = page_poller_saw_job_run(capture->page_poller)};
    budget_describe(capture->budget, &run);
    struct snapshot *snapshot = collector_snapshot(capture->collector, reason, run);
    resource_poller_fill(capture->resource_poller, snapshot);
    if (reason == SNAPSHOT_LAST)
        g_clear_pointer(&capture->resource_poller, resource_poller_free);
    log_detail(reason == SNAPSHOT_PREVIEW ? LOG_LEVEL_DEBUG : LOG_LEVEL_INFO,
               "took a snapshot of %u stacks in %.1f ms", snapshot->entries->len,
               (double)(g_get_monotonic_time() - started_us) / 1000);
    return snapshot;
}

bool capture_wants_gc(struct capture *capture)
{
    gint64 idle_us = g_get_monotonic_time() - capture->last_gc_us;
    return idle_us >= GC_PERIOD_US || (idle_us >= GC_GAP_US && collector_wants_gc(capture->collector));
}

void capture_gc(struct capture *capture, struct marks *marks)
{
    collector_gc(capture->collector, marks);
    capture->last_gc_us = g_get_monotonic_time();
}
