#include "collect/job.h"

#include <errno.h>
#include <signal.h>

#include "proc/tree.h"

#define SWEEP_PERIOD_US G_USEC_PER_SEC
/* How long a new program is given to load its libraries. */
#define LOADING_US (G_USEC_PER_SEC * 6 / 10)
/* Python that outlives the last top process by this long is the job now. */
#define THAW_US (5LL * G_USEC_PER_SEC)

struct job {
    const struct job_context *context;
    GPtrArray *processes;
    GHashTable *by_image;
    struct job_process *in_slot[PROCESS_SLOTS];
    struct {
        uint32_t image;
        uint64_t started_ns;
    } newest_in_slot[PROCESS_SLOTS];
    struct job_status status;
    uint32_t frozen_image;
    unsigned named_left;
    struct job_stats stats;
    GError *error;
    gint64 due_us, swept_us;
    bool is_under_way; /* the attach is over */
    bool is_unprobed;
};

struct job *job_new(const struct job_context *context)
{
    struct job *job = g_new0(struct job, 1);
    job->context = context;
    job->processes = g_ptr_array_new();
    job->by_image = g_hash_table_new(NULL, NULL);
    return job;
}

void job_free(struct job *job)
{
    if (!job)
        return;
    for (guint i = job->processes->len; i > 0; i--)
        job_process_free(job->context, job->processes->pdata[i - 1]);
    g_hash_table_unref(job->by_image);
    g_ptr_array_unref(job->processes);
    g_clear_error(&job->error);
    g_free(job);
}

struct job_process *job_find_process(const struct job *job, uint32_t image)
{
    return g_hash_table_lookup(job->by_image, GUINT_TO_POINTER(image));
}

static bool any_running(const struct job *job, bool (*test)(const struct job_process *))
{
    for (guint i = 0; i < job->processes->len; i++) {
        const struct job_process *proc = job->processes->pdata[i];
        if (proc->state == IMAGE_RUNNING && test(proc))
            return true;
    }
    return false;
}

static bool is_named(const struct job_process *proc)
{
    return proc->is_named;
}

static bool is_python(const struct job_process *proc)
{
    return proc->image->plan;
}

static bool is_named_python(const struct job_process *proc)
{
    return is_named(proc) && is_python(proc);
}

static bool is_named_and_started(const struct job_process *proc)
{
    return is_named_python(proc) && interpreter_has_started(&proc->image->python);
}

/* A member stays for as long as it has a slot or books. */
static void forget_if_done(struct job *job, struct job_process *proc)
{
    if (proc->accounts || proc->awaits_oom_snapshot || job->in_slot[proc->image->slot] == proc)
        return;
    g_hash_table_remove(job->by_image, GUINT_TO_POINTER(proc->image->number));
    g_ptr_array_remove(job->processes, proc);
    job_process_free(job->context, proc);
}

static void release(struct job *job, struct job_process *proc)
{
    uint64_t held_before = recorder_held(job->context->recorder);
    job_process_close_accounts(job->context, proc);
    uint64_t bytes = held_before - recorder_held(job->context->recorder);
    if (bytes > job->stats.largest_ended_bytes && proc->state != IMAGE_REPLACED) {
        g_autofree char *name = image_name(proc->image);
        job->stats.largest_ended_bytes = bytes;
        g_snprintf(job->stats.largest_ended, sizeof(job->stats.largest_ended), "process %u (%s)",
                   proc->image->start.pid, name);
    }
}

static void thaw(struct job *job)
{
    job->status.ending = IMAGE_RUNNING;
    for (guint i = job->processes->len; i > 0; i--) {
        struct job_process *proc = job->processes->pdata[i - 1];
        if (proc->state != IMAGE_RUNNING && !proc->awaits_oom_snapshot) {
            release(job, proc);
            forget_if_done(job, proc);
        }
    }
}

static void freeze(struct job *job, const struct job_process *last)
{
    job->status.ending = last->state;
    job->status.frozen_us = g_get_monotonic_time();
    job->frozen_image = last->image->number;
}

static void release_unless_frozen(struct job *job, struct job_process *proc)
{
    bool is_frozen = job->status.ending != IMAGE_RUNNING &&
                     (gint64)proc->image->start.time_ns / 1000 <= job->status.frozen_us;
    if (!is_frozen && !proc->awaits_oom_snapshot)
        release(job, proc);
}

static void on_stopped_running(struct job *job, struct job_process *proc)
{
    job_process_unprobe(job->context, proc);
    for (guint i = 0; i < job->processes->len; i++) {
        struct job_process *other = job->processes->pdata[i];
        other->ancestor = other->ancestor == proc->image->number ? proc->ancestor : other->ancestor;
    }
    bool was_last = (!job->context->has_cgroups && !any_running(job, is_named)) ||
                    (job_process_is_top(proc) && !any_running(job, job_process_is_top));
    if (was_last && job->status.ending == IMAGE_RUNNING)
        freeze(job, proc);
    else
        release_unless_frozen(job, proc);
}

static void check_for_oom_kill(struct job *job, struct job_process *proc)
{
    const struct image *image = proc->image;
    if (proc->was_oom_killed ||
        bpf_handle_slot(job->context->bpf, image->slot)->oom_killed_image != image->number)
        return;
    proc->was_oom_killed = proc->awaits_oom_snapshot = job->status.has_victims = true;
    message_queue_wake(job->context->messages);
}

void job_release_victims(struct job *job)
{
    job->status.has_victims = false;
    for (guint i = job->processes->len; i > 0; i--) {
        struct job_process *proc = job->processes->pdata[i - 1];
        if (!proc->awaits_oom_snapshot)
            continue;
        proc->awaits_oom_snapshot = false;
        release_unless_frozen(job, proc);
        forget_if_done(job, proc);
    }
}

/* An exec kills the other threads first, so IMAGE_EXITING is not yet the end. */
static bool has_ended(enum image_state state)
{
    return state == IMAGE_SHUT_DOWN || state == IMAGE_GONE;
}

static void on_named_ended(struct job *job, const struct job_process *proc)
{
    if (--job->named_left) {
        message_queue_post(job->context->messages, "note: process %u has ended", proc->image->start.pid);
        return;
    }
    if (job->status.ending == IMAGE_RUNNING)
        freeze(job, proc);
    job->status.is_over = true;
    message_queue_wake(job->context->messages);
}

static void change_state(struct job *job, struct job_process *proc, enum image_state state)
{
    uint32_t slot = proc->image->slot;
    enum image_state before = proc->state;
    if (job->in_slot[slot] != proc || state <= before || state == IMAGE_ENDING)
        return;
    proc->state = state;
    job->status.changes++;
    check_for_oom_kill(job, proc);
    if (before == IMAGE_RUNNING)
        on_stopped_running(job, proc);
    if (state == IMAGE_REPLACED && job->status.ending == IMAGE_EXITING &&
        job->frozen_image == proc->image->number)
        job->status.ending = IMAGE_REPLACED;
    if (proc->is_named && has_ended(state) && !has_ended(before))
        on_named_ended(job, proc);
    if (state >= IMAGE_REPLACED)
        job->in_slot[slot] = NULL;
    if (state == IMAGE_GONE) {
        job->stats.ended += !proc->is_named;
        bpf_handle_release_slot(job->context->bpf, slot);
    }
    forget_if_done(job, proc);
}

static struct job_process *admit(struct job *job, uint32_t number, uint32_t slot, struct image_start start,
                                 bool is_given)
{
    bool is_named = is_given && !job->context->has_cgroups;
    struct job_process *previous = job->in_slot[slot], *source = job_find_process(job, start.source_image);
    source = source ? source : previous;
    struct job_process *proc = job_process_new(job->context, number, slot, start, source);
    proc->is_named |= is_named;
    proc->is_found |= is_given && !is_named;
    job->named_left += is_named || (proc->is_named && previous && has_ended(previous->state));
    job_process_open_accounts(job->context, proc, source);
    g_ptr_array_add(job->processes, proc);
    g_hash_table_insert(job->by_image, GUINT_TO_POINTER(number), proc);
    if (previous)
        change_state(job, previous, IMAGE_REPLACED);
    else if (start.cause == STARTED_BEFORE_ATTACH && !job->is_under_way)
        job->stats.at_attach++;
    else
        job->stats.started++;
    job->in_slot[slot] = proc;
    job->newest_in_slot[slot].image = number;
    job->newest_in_slot[slot].started_ns = start.time_ns;
    job->status.changes++;
    job->due_us = 0;
    return proc;
}

/* An audit may have overtaken the event. */
static void admit_if_new(struct job *job, uint32_t number, uint32_t slot, struct image_start start)
{
    if (number && number != job->newest_in_slot[slot].image &&
        start.time_ns >= job->newest_in_slot[slot].started_ns)
        admit(job, number, slot, start, false);
}

void job_handle(struct job *job, const struct event *event)
{
    struct job_process *proc = job_find_process(job, event->image);
    if (event->type == EVENT_LIBRARIES_CHANGED && proc) {
        job_process_note_libraries(proc);
        job->due_us = MIN(job->due_us, proc->libraries_us);
    }
    if (event->type == EVENT_STATE_CHANGED && proc)
        change_state(job, proc, event->value);
    else if (event->type == EVENT_IMAGE_STARTED)
        admit_if_new(job, event->image, event->value, ((const struct start_event *)event)->start);
}

void job_resync(struct job *job)
{
    for (uint32_t slot = 1; slot < PROCESS_SLOTS; slot++) {
        const volatile struct watched_process *process = bpf_handle_slot(job->context->bpf, slot);
        uint32_t number = process->image;
        admit_if_new(job, number, slot, process->start);
        if (job->in_slot[slot]) {
            job_process_note_libraries(job->in_slot[slot]);
            change_state(job, job->in_slot[slot], process->state);
        }
    }
}

static void announce(struct job *job, const struct job_process *proc)
{
    struct message_queue *messages = job->context->messages;
    const struct image *image = proc->image;
    if (proc->is_named && proc->was_python)
        message_queue_post(messages,
                           "note: the target ran exec; its earlier memory is gone, and the new program's "
                           "first moments were missed");
    else if (job_process_is_top(proc) && job->status.ending != IMAGE_RUNNING)
        message_queue_post(messages,
                           "note: the last Python program has ended, and the results now follow the next");
    bool is_told = proc->is_named || (!job->status.is_recording && !job->context->has_cgroups);
    if (is_told && proc->probes.shim)
        message_queue_post(messages, "the gate is in process %u, which was paused for %.1f ms",
                           image->start.pid, 1000 * shim_info(proc->probes.shim).paused_seconds);
    if (is_told)
        message_queue_post(messages, "attached to process %u (CPython %s)", image->start.pid,
                           image->python.layout->name);
    job_process_tell_caveats(job->context, proc);
}

static void try_attaching(struct job *job, struct job_process *proc)
{
    const struct image_start *start = &proc->image->start;
    gint64 started_us = (gint64)start->time_ns / 1000;
    bool is_overdue = proc->retry_us > started_us + LOADING_US;
    g_autoptr(GError) error = NULL;
    if (job_process_try_probing(job->context, proc, &error)) {
        if (start->cause != STARTED_BEFORE_ATTACH && !proc->is_named)
            job_stats_add_gap(&job->stats, (double)(g_get_monotonic_time() - started_us) / G_USEC_PER_SEC);
        announce(job, proc);
        job->status.is_recording = true;
    } else if (error && proc->is_named && !job->error) {
        job->error = g_steal_pointer(&error);
        message_queue_wake(job->context->messages);
    } else if (error) {
        g_autofree char *text = g_strdup_printf("%s; until then its heap has no stacks", error->message);
        message_queue_warn_once(job->context->messages, text);
    } else if (is_overdue && proc->is_named && proc->was_python && job->status.ending != IMAGE_RUNNING) {
        message_queue_warn_once(
            job->context->messages,
            "the target ran exec and is not Python now; until it is, results stay as of that exec");
    }
}

/* BPF cannot report the exit of a process that was all but gone when it was adopted. */
static void sweep(struct job *job)
{
    for (uint32_t slot = 1; slot < PROCESS_SLOTS; slot++) {
        struct job_process *proc = job->in_slot[slot];
        if (!proc || proc->image->start.cause != STARTED_BEFORE_ATTACH)
            continue;
        if (proc->was_seen_exited)
            change_state(job, proc, IMAGE_GONE);
        else
            proc->was_seen_exited =
                (kill((pid_t)proc->image->start.pid, 0) != 0 && errno == ESRCH) ||
                (proc->image->process->pidfd >= 0 && process_has_exited(proc->image->process));
    }
}

void job_poll(struct job *job)
{
    gint64 now = g_get_monotonic_time();
    job->is_under_way = true;
    if (now < job->due_us || job->is_unprobed)
        return;
    if (now - job->swept_us >= SWEEP_PERIOD_US) {
        sweep(job);
        for (guint i = 0; i < job->processes->len; i++)
            job_process_check_probes(job->context, job->processes->pdata[i]);
        job->swept_us = now;
    }
    job->due_us = job->swept_us + SWEEP_PERIOD_US;
    for (guint i = 0; i < job->processes->len; i++) {
        struct job_process *proc = job->processes->pdata[i];
        if (proc->retry_us && proc->retry_us <= now)
            try_attaching(job, proc);
        if (proc->retry_us)
            job->due_us = MIN(job->due_us, proc->retry_us);
        if (proc->libraries_us && proc->libraries_us <= now)
            job_process_discover_libraries(job->context, proc);
        if (proc->libraries_us)
            job->due_us = MIN(job->due_us, proc->libraries_us);
    }
    if (job->status.ending != IMAGE_RUNNING && !job->status.is_over &&
        any_running(job, now - job->status.frozen_us >= THAW_US ? is_python : job_process_is_top))
        thaw(job);
}

gint64 job_due_us(const struct job *job)
{
    return job->is_unprobed ? G_MAXINT64 / 2 : job->due_us;
}

void job_discover_python(struct job *job)
{
    for (guint i = 0; i < job->processes->len; i++) {
        struct job_process *proc = job->processes->pdata[i];
        if (proc->is_named && proc->retry_us)
            proc->retry_us = 1;
    }
    job->due_us = 0;
}

/* BPF is told of a process before its children are listed, so one of the two finds each child. */
static bool adopt(struct job *job, pid_t pid, const struct job_process *parent, GError **error)
{
    struct image_start start = {g_get_monotonic_time() * 1000, pid, STARTED_BEFORE_ATTACH,
                                parent ? parent->image->number : 0};
    uint32_t number, slot = bpf_handle_adopt(job->context->bpf, start, &number);
    if (slot)
        admit(job, number, slot, start, !parent);
    return slot || errno == EEXIST ||
           fail(error, "the job has more than %d processes; name fewer, or use --no-children",
                PROCESS_SLOTS - 1);
}

struct adoption {
    struct job *job;
    GError **error;
};

static struct job_process *running_with_pid(const struct job *job, pid_t pid)
{
    for (guint i = job->processes->len; pid && i > 0; i--) {
        struct job_process *proc = job->processes->pdata[i - 1];
        if ((pid_t)proc->image->start.pid == pid)
            return proc;
    }
    return NULL;
}

static enum tree_step visit(void *context, struct tree_node node, const struct process *process)
{
    struct adoption *adoption = context;
    struct job *job = adoption->job;
    if (node.parent && process && !adopt(job, node.pid, running_with_pid(job, node.parent), adoption->error))
        return TREE_STOP;
    struct job_process *proc = running_with_pid(job, node.pid);
    if (proc && proc->retry_us && !job->error)
        try_attaching(job, proc);
    return proc ? TREE_DESCEND : TREE_SKIP_CHILDREN;
}

static bool probe_with_children(struct job *job, guint first, bool with_children, GError **error)
{
    g_autoptr(GArray) roots = g_array_new(FALSE, FALSE, sizeof(pid_t));
    for (guint i = first; i < job->processes->len; i++)
        g_array_append_val(roots, ((struct job_process *)job->processes->pdata[i])->image->start.pid);
    enum tree_reach reach = job->context->has_cgroups ? TREE_CHILDREN : TREE_CHILDREN_AND_ORPHANS;
    return process_tree_walk(roots, with_children ? reach : TREE_ROOTS_ONLY, visit,
                             &(struct adoption){job, error});
}

void job_adopt_found(struct job *job, const GArray *pids)
{
    for (guint i = 0; i < pids->len && !job->is_unprobed; i++) {
        guint first = job->processes->len;
        if (!adopt(job, g_array_index(pids, pid_t, i), NULL, NULL) ||
            !probe_with_children(job, first, true, NULL))
            bpf_handle_count_loss(job->context->bpf, KERNEL_LOST_PROCESS);
    }
}

bool job_adopt(struct job *job, const GArray *pids, bool with_children, GError **error)
{
    for (guint i = 0; i < pids->len; i++) {
        if (!adopt(job, g_array_index(pids, pid_t, i), NULL, error))
            return false;
    }
    if (!probe_with_children(job, 0, with_children, error))
        return false;
    if (!job->error)
        return true;
    g_propagate_error(error, job_take_error(job));
    return false;
}

void job_unprobe(struct job *job)
{
    job->is_unprobed = true;
    for (guint i = 0; i < job->processes->len; i++)
        job_process_unprobe(job->context, job->processes->pdata[i]);
}

const GPtrArray *job_processes(const struct job *job)
{
    return job->processes;
}

struct job_status job_status(const struct job *job)
{
    struct job_status status = job->status;
    status.named_is_python = any_running(job, is_named_python);
    return status;
}

bool job_named_has_started(const struct job *job)
{
    return any_running(job, is_named_and_started);
}

const struct job_stats *job_get_stats(const struct job *job)
{
    return &job->stats;
}

GError *job_take_error(struct job *job)
{
    return g_steal_pointer(&job->error);
}
