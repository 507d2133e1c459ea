#include "capture/capture.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "collect/process_list.h"
#include "capture/cgroup_discovery.h"
#include "capture/detach.h"
#include "profile/verdict.h"
#include "scan/sample_lookup.h"

#define GUARD_PERIOD_US (G_USEC_PER_SEC * 9 / 10)
#define TIDYING_PERIOD_US (60LL * G_USEC_PER_SEC)
/* An id outlives one tidying and not two, and no event may still name it by then. */
#define TIDYING_GAP_US G_USEC_PER_SEC

struct capture {
    struct member_tools tools;
    struct job *job;
    struct drain *drain;
    struct surveyor *surveyor;
    struct guard *guard;
    struct sources *sources;
    struct roster *roster;
    struct scout *scout; /* with --cgroup */
    char *id;
    bool follows_children, injects;
    gint64 started_us, guarded_us, tidied_us;
};

struct capture *capture_new(struct capture_settings settings, GError **error)
{
    scoped(scout) scout = settings.cgroups->len ? scout_new(settings.cgroups, error) : NULL;
    struct kernel *kernel = scout || !settings.cgroups->len ? kernel_load(settings.kernel, error) : NULL;
    if (!kernel)
        return NULL;
    struct capture *capture = g_new0(struct capture, 1);
    capture->follows_children = settings.kernel.follow_children;
    capture->injects = settings.kernel.injects;
    capture->id = g_uuid_string_random();
    capture->sources = sources_new();
    capture->roster = roster_new();
    capture->scout = g_steal_pointer(&scout);
    struct notices *notices = notices_new();
    capture->tools = (struct member_tools){kernel,
                                           recorder_new(kernel, capture->sources, notices, settings.kernel),
                                           prober_new(kernel, settings.kernel),
                                           program_finder_new(),
                                           notices,
                                           settings.merges_workers,
                                           capture->scout != NULL,
                                           settings.kernel.watches_gpus ? torch_finder_new() : NULL};
    capture->job = job_new(&capture->tools);
    capture->drain = drain_new(kernel, capture->tools.recorder, capture->job, error);
    capture->surveyor = surveyor_new(capture->drain, capture->job, &capture->tools, settings.is_continuous);
    capture->guard =
        guard_new(settings.guard, capture->drain, capture->job, capture->surveyor, &capture->tools);
    if (!capture->drain)
        g_clear_pointer(&capture, capture_free);
    return capture;
}

static void take_gates_out(struct capture *capture)
{
    /* With our own probes gone, a gate that still has one is another profiler's. */
    job_unprobe(capture->job);
    prober_await_closing(capture->tools.prober);
    g_autoptr(GArray) pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    const GPtrArray *members = job_members(capture->job);
    for (guint i = 0; i < members->len; i++) {
        const struct process *process = ((const struct member *)members->pdata[i])->image->process;
        if (process_has_memory(process))
            g_array_append_val(pids, process->pid);
    }
    g_autoptr(GPtrArray) failures = g_ptr_array_new_with_free_func(g_free);
    withdraw(&(struct withdrawal){capture->tools.finder, true, true, .failures = failures}, pids);
    for (guint i = 0; i < failures->len; i++)
        log_line("warning: a gate stays in, asleep, until `pyheapbpf detach` is run: %s",
                 (const char *)failures->pdata[i]);
}

void capture_free(struct capture *capture)
{
    if (!capture)
        return;
    guard_free(capture->guard);
    surveyor_free(capture->surveyor);
    drain_free(capture->drain);
    if (capture->injects)
        take_gates_out(capture);
    job_free(capture->job);
    notices_free(capture->tools.notices);
    module_finder_free(capture->tools.finder);
    module_finder_free(capture->tools.torch_finder);
    prober_free(capture->tools.prober);
    recorder_free(capture->tools.recorder);
    kernel_free(capture->tools.kernel);
    scout_free(capture->scout);
    roster_free(capture->roster);
    sources_free(capture->sources);
    g_free(capture->id);
    g_free(capture);
}

static enum torch_state torch_state_of(const struct job *job)
{
    enum torch_state state = TORCH_ABSENT;
    const GPtrArray *members = job_members(job);
    for (guint i = 0; i < members->len; i++) {
        struct member *member = members->pdata[i];
        torch_check_backend(&member->torch, member->image->process);
        state = MAX(state, member->torch.state);
    }
    return state;
}

static void note_missing_cuda(const struct capture *capture)
{
    enum torch_state state = torch_state_of(capture->job);
    if (state < TORCH_WITH_CUDA)
        notices_post(capture->tools.notices, "note: so far the job has %s; it is followed if that changes",
                     state == TORCH_ABSENT ? "not loaded torch" : "a torch without CUDA");
}

static void look_through_cgroups(struct capture *capture)
{
    g_autoptr(GError) trouble = NULL;
    g_autoptr(GArray) found = scout_look(capture->scout, capture->tools.kernel, &trouble);
    drain_pause(capture->drain);
    if (trouble)
        notices_warn_once(capture->tools.notices, trouble->message);
    job_adopt_found(capture->job, found);
    drain_resume(capture->drain);
    if (scout_has_lost_all(capture->scout))
        notices_post(capture->tools.notices, "note: the cgroup has been removed");
}

static void announce_cgroups(const struct capture *capture)
{
    guint count = job_members(capture->job)->len;
    if (count)
        notices_post(capture->tools.notices, "attached to the cgroup: %u process%s so far", count,
                     count == 1 ? "" : "es");
    else
        notices_post(capture->tools.notices, "attached to the cgroup, which runs no Python yet");
}

bool capture_attach(struct capture *capture, const GArray *pids, GError **error)
{
    allow_many_descriptors();
    if (!job_adopt(capture->job, pids, capture->follows_children, error))
        return false;
    if (capture->scout) {
        look_through_cgroups(capture);
        announce_cgroups(capture);
    }
    if (capture->tools.torch_finder)
        note_missing_cuda(capture);
    if (!surveyor_take_baseline(capture->surveyor, error))
        return false;
    capture->tidied_us = capture->started_us = g_get_monotonic_time();
    recorder_start(capture->tools.recorder, capture->started_us * 1000);
    kernel_set_recording(capture->tools.kernel, true);
    drain_start(capture->drain);
    return true;
}

void capture_look_again(struct capture *capture)
{
    drain_pause(capture->drain);
    drain_consume(capture->drain);
    job_look_again(capture->job);
    job_tend(capture->job);
    drain_resume(capture->drain);
}

void capture_tend(struct capture *capture)
{
    if (capture->scout && scout_is_due(capture->scout))
        look_through_cgroups(capture);
    surveyor_survey(capture->surveyor, SURVEY_ROUTINE);
    if (g_get_monotonic_time() - capture->guarded_us < GUARD_PERIOD_US)
        return;
    guard_check(capture->guard, capture_seconds(capture));
    capture->guarded_us = g_get_monotonic_time();
}

struct notices *capture_notices(const struct capture *capture)
{
    return capture->tools.notices;
}

struct job_status capture_status(struct capture *capture)
{
    drain_pause(capture->drain);
    struct job_status status = job_status(capture->job);
    drain_resume(capture->drain);
    if (capture->scout) {
        status.is_recording = true;
        status.is_over = scout_has_lost_all(capture->scout);
    }
    return status;
}

bool capture_awaits_interpreter(struct capture *capture)
{
    drain_pause(capture->drain);
    bool awaits = capture->injects && !job_named_has_started(capture->job);
    drain_resume(capture->drain);
    return awaits;
}

GError *capture_take_error(struct capture *capture)
{
    drain_pause(capture->drain);
    GError *error = job_take_error(capture->job);
    drain_resume(capture->drain);
    return error;
}

struct tally capture_tally(struct capture *capture)
{
    drain_pause(capture->drain);
    struct tally tally = *job_tally(capture->job);
    drain_resume(capture->drain);
    return tally;
}

struct slowdown capture_slowdown(const struct capture *capture)
{
    return guard_slowdown(capture->guard);
}

struct totals capture_totals(struct capture *capture)
{
    drain_pause(capture->drain);
    struct totals totals = recorder_totals(capture->tools.recorder);
    drain_resume(capture->drain);
    return totals;
}

double capture_seconds(const struct capture *capture)
{
    return (double)(g_get_monotonic_time() - capture->started_us) / G_USEC_PER_SEC;
}

GArray *capture_processes(struct capture *capture)
{
    GArray *nodes = g_array_new(FALSE, FALSE, sizeof(struct tree_node));
    drain_pause(capture->drain);
    drain_consume(capture->drain);
    const GPtrArray *members = job_members(capture->job);
    for (guint i = 0; i < members->len; i++) {
        const struct member *member = members->pdata[i],
                            *ancestor = job_member(capture->job, member->ancestor);
        if (member->state == IMAGE_RUNNING)
            g_array_append_vals(nodes,
                                &(struct tree_node){(pid_t)member->image->start.pid,
                                                    ancestor ? (pid_t)ancestor->image->start.pid : 0},
                                1);
    }
    drain_resume(capture->drain);
    return nodes;
}

/* A pool's range is all of it, and a block's is the size that was asked for. */
static void list_sampled(GArray *blocks, const struct holdings *holdings, uint32_t pool_bytes)
{
    g_autoptr(GPtrArray) all = holdings_list(holdings);
    for (guint i = 0; i < all->len; i++) {
        const struct holding *holding = all->pdata[i];
        struct sampled_block block = {
            {holding->address, holding->address + (pool_bytes ? pool_bytes : holding->unit_bytes)},
            ledger_line(holding->account),
            (uint64_t)((double)holding->bytes * holding->chance),
            holding->bytes};
        if (block.used_bytes)
            g_array_append_val(blocks, block);
    }
}

GHashTable *capture_sampled_blocks(struct capture *capture)
{
    GHashTable *by_pid = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
    drain_pause(capture->drain);
    drain_consume(capture->drain);
    const GPtrArray *members = job_members(capture->job);
    for (guint i = 0; i < members->len; i++) {
        const struct member *member = members->pdata[i];
        if (!member->books || !member->image->program || member->state != IMAGE_RUNNING)
            continue;
        GArray *blocks = g_array_new(FALSE, FALSE, sizeof(struct sampled_block));
        list_sampled(blocks, member->books->blocks, 0);
        list_sampled(blocks, member->books->pools, member->image->python.layout->frames.pool_bytes);
        g_hash_table_insert(by_pid, GUINT_TO_POINTER(member->image->start.pid), blocks);
    }
    drain_resume(capture->drain);
    return by_pid;
}

static void describe_job(const struct capture *capture, struct snapshot *snapshot, bool with_labels)
{
    struct watch *watch = &snapshot->watch;
    struct slowdown slowdown = guard_slowdown(capture->guard);
    watch->id = snapshot_keep_text(snapshot, capture->id);
    watch->baseline_bytes = (int64_t)surveyor_baseline_bytes(capture->surveyor);
    watch->slowdown = slowdown.overall;
    watch->guard_trips = slowdown.trips;
    watch->first_trip_seconds = slowdown.first_trip_seconds;
    roster_describe(capture->roster, capture->job, snapshot, with_labels);
}

static void add_gpus(const struct capture *capture, struct snapshot *snapshot, bool with_labels)
{
    struct snapshot *gpu = recorder_export_gpus(capture->tools.recorder, snapshot, with_labels);
    enum torch_state state = torch_state_of(capture->job);
    if (!gpu->totals.samples || state >= TORCH_TOO_OLD)
        gpu->gpu_facts.silence = torch_silence(state);
    snapshot->gpu = gpu;
}

static void judge(const struct capture *capture, struct snapshot *snapshot)
{
    for (; snapshot; snapshot = snapshot->gpu) {
        snapshot_judge(snapshot);
        sources_fill(capture->sources, snapshot);
    }
}

struct snapshot *capture_snapshot(struct capture *capture, enum occasion occasion)
{
    bool is_last = occasion == OCCASION_LAST;
    if (occasion != OCCASION_GLANCE)
        surveyor_survey(capture->surveyor, is_last ? SURVEY_NOW : SURVEY_INTERVAL);
    roster_read_limits(capture->roster, capture->drain, capture->job);
    drain_pause(capture->drain);
    drain_catch_up(capture->drain, is_last);
    struct job_status status = job_status(capture->job);
    const struct tally *tally = job_tally(capture->job);
    struct snapshot *snapshot = snapshot_new();
    snapshot->time_us = g_get_real_time();
    snapshot->watched_seconds = capture_seconds(capture);
    snapshot->watch.has_ended = status.ending != IMAGE_RUNNING;
    snapshot->balance = surveyor_balance(
        capture->surveyor, snapshot->watch.has_ended ? status.frozen_us : g_get_monotonic_time());
    bool with_labels = capture->scout || tally->at_attach + tally->started > 1;
    recorder_export(capture->tools.recorder, snapshot, with_labels);
    if (occasion != OCCASION_GLANCE)
        roster_note_kills(capture->roster, capture->job, snapshot, with_labels);
    describe_job(capture, snapshot, with_labels);
    if (capture->tools.torch_finder)
        add_gpus(capture, snapshot, with_labels);
    if (occasion != OCCASION_GLANCE) {
        recorder_start_interval(capture->tools.recorder);
        job_release_victims(capture->job);
    }
    /* In the background: a slow reader must not keep the probes in, nor slow links delay the result. */
    if (is_last)
        job_unprobe(capture->job);
    drain_resume(capture->drain);
    judge(capture, snapshot);
    return snapshot;
}

bool capture_wants_tidying(struct capture *capture)
{
    gint64 rested_us = g_get_monotonic_time() - capture->tidied_us;
    if (rested_us < TIDYING_GAP_US)
        return false;
    drain_pause(capture->drain);
    bool is_pressed = recorder_wants_tidying(capture->tools.recorder);
    drain_resume(capture->drain);
    return is_pressed || rested_us >= TIDYING_PERIOD_US;
}

void capture_tidy(struct capture *capture, struct marks *marks)
{
    drain_pause(capture->drain);
    drain_catch_up(capture->drain, false);
    module_finder_close_files(capture->tools.finder);
    module_finder_close_files(capture->tools.torch_finder);
    roster_mark(capture->roster, marks);
    recorder_tidy(capture->tools.recorder, marks);
    drain_resume(capture->drain);
    capture->tidied_us = g_get_monotonic_time();
}
