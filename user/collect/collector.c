#include "collect/collector.h"

#include "base/log.h"
#include "collect/collector_state.h"
#include "collect/lock.h"

struct collector *collector_new(struct collector_settings settings, GError **error)
{
    struct collector *collector = g_new0(struct collector, 1);
    collector->follows_children = settings.bpf_settings.follow_children;
    collector->linecache = linecache_new();
    collector->process_list = process_list_new();
    collector->context = (struct job_context){
        .bpf = settings.bpf,
        .attach = settings.attach,
        .messages = settings.messages,
        .unwinder = settings.bpf_settings.unwinds ? unwinder_new() : NULL,
        .finder = settings.finder,
        .torch_finder = settings.bpf_settings.watches_gpus ? torch_finder_new() : NULL,
        .merges_workers = settings.merges_workers,
        .has_cgroups = settings.has_cgroups,
    };
    {
        COLLECT_LOCKED();
        collector->context.recorder =
            recorder_new(settings.bpf, collector->linecache, settings.messages, settings.bpf_settings);
        collector->job = job_new(&collector->context);
    }
    collector->attacher = attach_thread_new(collector->job);
    collector->events = event_thread_new(collector->job, error);
    if (!collector->events)
        g_clear_pointer(&collector, collector_free);
    return collector;
}

/* The probes start to come out first, so that a slow attach keeps them in no other process. */
static void stop_threads(struct collector *collector)
{
    {
        COLLECT_LOCKED();
        job_unprobe(collector->job);
    }
    g_clear_pointer(&collector->attacher, attach_thread_free);
    g_clear_pointer(&collector->events, event_thread_free);
}

void collector_free(struct collector *collector)
{
    if (!collector)
        return;
    stop_threads(collector);
    {
        COLLECT_LOCKED();
        job_free(collector->job);
        recorder_free(collector->context.recorder);
    }
    unwinder_free(collector->context.unwinder);
    module_finder_free(collector->context.torch_finder);
    process_list_free(collector->process_list);
    linecache_free(collector->linecache);
    g_free(collector);
}

struct adoption {
    struct job *job;
    GError **error;
};

/* BPF is told of a process before its children are listed, so either BPF or the walk finds each child. */
static enum tree_step adopt_child(void *context, struct tree_node node, const struct process *process)
{
    struct adoption *adoption = context;
    COLLECT_LOCKED();
    if (node.parent && process && !job_adopt(adoption->job, node.pid, node.parent, adoption->error))
        return TREE_STOP;
    return job_find_pid(adoption->job, node.pid) ? TREE_DESCEND : TREE_SKIP_CHILDREN;
}

static bool adopt_trees(struct collector *collector, const GArray *pids, enum tree_reach reach,
                        GError **error)
{
    g_autoptr(GArray) roots = g_array_new(FALSE, FALSE, sizeof(pid_t));
    for (guint i = 0; i < pids->len; i++) {
        pid_t pid = g_array_index(pids, pid_t, i);
        COLLECT_LOCKED();
        guint count_before = job_processes(collector->job)->len;
        if (!job_is_unprobed(collector->job) && !job_adopt(collector->job, pid, 0, error))
            return false;
        if (job_processes(collector->job)->len > count_before)
            g_array_append_val(roots, pid);
    }
    return !roots->len ||
           process_tree_walk(roots, reach, adopt_child, &(struct adoption){collector->job, error});
}

bool collector_adopt_named(struct collector *collector, const GArray *pids, GError **error)
{
    return adopt_trees(collector, pids,
                       collector->follows_children ? TREE_CHILDREN_AND_ORPHANS : TREE_ROOTS_ONLY, error);
}

/* One tree at a time: a later pid may be a descendant of an earlier one, and must then be adopted as such. */
void collector_adopt_found(struct collector *collector, const GArray *pids)
{
    for (guint i = 0; i < pids->len; i++) {
        g_autoptr(GArray) root = g_array_new(FALSE, FALSE, sizeof(pid_t));
        g_array_append_val(root, g_array_index(pids, pid_t, i));
        if (!adopt_trees(collector, root, TREE_CHILDREN, NULL))
            bpf_handle_count_loss(collector->context.bpf, KERNEL_LOST_PROCESS);
    }
}

void collector_attach_now(struct collector *collector)
{
    if (collector->started_us) {
        COLLECT_LOCKED();
        event_thread_consume(collector->events);
    }
    attach_thread_run_now(collector->attacher);
}

void collector_start(struct collector *collector, gint64 now_us)
{
    g_assert(!collector->started_us && collector->pages_polled_us);
    collector->started_us = now_us;
    {
        COLLECT_LOCKED();
        job_start(collector->job);
        recorder_start(collector->context.recorder, now_us * 1000);
    }
    bpf_handle_set_recording(collector->context.bpf, true);
    if (collector->context.unwinder)
        unwinder_start(collector->context.unwinder);
    event_thread_start(collector->events);
    attach_thread_start(collector->attacher);
    log_info("recording has started");
}

GArray *collector_stop(struct collector *collector)
{
    stop_threads(collector);
    attach_await_closing(collector->context.attach);
    GArray *pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    COLLECT_LOCKED();
    const GPtrArray *processes = job_processes(collector->job);
    for (guint i = 0; i < processes->len; i++) {
        const struct process *process = ((const struct job_process *)processes->pdata[i])->image->process;
        if (process_has_memory(process))
            g_array_append_val(pids, process->pid);
    }
    return pids;
}

struct job_status collector_status(struct collector *collector)
{
    COLLECT_LOCKED();
    return job_status(collector->job);
}

struct job_stats collector_job_stats(struct collector *collector)
{
    COLLECT_LOCKED();
    return *job_get_stats(collector->job);
}

struct totals collector_totals(struct collector *collector)
{
    COLLECT_LOCKED();
    return recorder_totals(collector->context.recorder);
}

bool collector_named_has_started(struct collector *collector)
{
    COLLECT_LOCKED();
    return job_named_has_started(collector->job);
}

GError *collector_take_error(struct collector *collector)
{
    COLLECT_LOCKED();
    return job_take_error(collector->job);
}

enum torch_state collector_torch_state(struct collector *collector)
{
    COLLECT_LOCKED();
    return job_torch_state(collector->job);
}

GArray *collector_running_processes(struct collector *collector)
{
    GArray *nodes = g_array_new(FALSE, FALSE, sizeof(struct tree_node));
    COLLECT_LOCKED();
    event_thread_consume(collector->events);
    const GPtrArray *processes = job_processes(collector->job);
    for (guint i = 0; i < processes->len; i++) {
        const struct job_process *proc = processes->pdata[i];
        const struct job_process *ancestor = job_find_process(collector->job, proc->ancestor);
        struct tree_node node = {(pid_t)proc->image->start.pid,
                                 ancestor ? (pid_t)ancestor->image->start.pid : 0};
        if (proc->state == IMAGE_RUNNING)
            g_array_append_val(nodes, node);
    }
    return nodes;
}

bool collector_wants_gc(struct collector *collector)
{
    COLLECT_LOCKED();
    return recorder_wants_gc(collector->context.recorder);
}

void collector_gc(struct collector *collector, struct marks *marks)
{
    COLLECT_LOCKED();
    event_thread_catch_up(collector->events, false);
    process_list_mark(collector->process_list, marks);
    recorder_gc(collector->context.recorder, marks);
}
