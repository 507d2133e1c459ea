#include "collect/job.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "collect/lock.h"

/* Python processes that outlive the last top process by this long carry the job on. */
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
    uint32_t frozen_image; /* the process whose end froze the results */
    unsigned named_left;   /* how many named processes have not ended */
    struct job_stats stats;
    GError *error;
    int work_fd;
    uint32_t pinned_slot; /* 0 if no process is pinned */
    bool pinned_slot_is_unused;
    bool has_started, is_unprobed;
};

struct job *job_new(const struct job_context *context)
{
    assert_collect_locked();
    struct job *job = g_new0(struct job, 1);
    job->context = context;
    job->processes = g_ptr_array_new();
    job->by_image = g_hash_table_new(NULL, NULL);
    job->work_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return job;
}

void job_free(struct job *job)
{
    assert_collect_locked();
    if (!job)
        return;
    for (guint i = job->processes->len; i > 0; i--)
        job_process_free(job->context, job->processes->pdata[i - 1]);
    g_hash_table_unref(job->by_image);
    g_ptr_array_unref(job->processes);
    g_clear_error(&job->error);
    close_fd(&job->work_fd);
    g_free(job);
}

const struct job_context *job_context(const struct job *job)
{
    return job->context;
}

int job_work_fd(const struct job *job)
{
    return job->work_fd;
}

struct job_process *job_find_process(const struct job *job, uint32_t image)
{
    assert_collect_locked();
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

/* Frees the process, unless it still has a slot or results, or is pinned. */
static void forget_if_done(struct job *job, struct job_process *proc)
{
    if (proc->is_pinned || proc->accounts || proc->awaits_oom_snapshot ||
        job->in_slot[proc->image->slot] == proc)
        return;
    g_hash_table_remove(job->by_image, GUINT_TO_POINTER(proc->image->number));
    g_ptr_array_remove(job->processes, proc);
    job_process_free(job->context, proc);
}

/* Drops the results of a process that has ended. */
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
    log_info("another Python process carries the job on, so the results follow it");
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
    log_info("the results are frozen at the end of process %u", last->image->start.pid);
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
    assert_collect_locked();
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

/* An exec also makes threads exit, so IMAGE_EXITING does not yet mean that the process has ended. */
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

static void release_slot(struct job *job, uint32_t slot)
{
    if (slot == job->pinned_slot)
        job->pinned_slot_is_unused = true;
    else
        bpf_handle_release_slot(job->context->bpf, slot);
}

/* May free the process. */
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
        log_debug("process %u has exited", proc->image->start.pid);
        release_slot(job, slot);
    }
    forget_if_done(job, proc);
}

/* `is_root` is true for a process that the user named or that was found in a cgroup. */
static void add_process(struct job *job, uint32_t number, uint32_t slot, struct image_start start,
                        bool is_root)
{
    bool is_named = is_root && !job->context->has_cgroups;
    struct job_process *previous = job->in_slot[slot], *source = job_find_process(job, start.source_image);
    source = source ? source : previous;
    struct job_process *proc = job_process_new(job->context, number, slot, start, source);
    proc->is_named |= is_named;
    proc->is_found |= is_root && !is_named;
    job->named_left += is_named || (proc->is_named && previous && has_ended(previous->state));
    job_process_open_accounts(job->context, proc, source);
    g_ptr_array_add(job->processes, proc);
    g_hash_table_insert(job->by_image, GUINT_TO_POINTER(number), proc);
    if (previous)
        change_state(job, previous, IMAGE_REPLACED);
    else if (start.cause == STARTED_BEFORE_ATTACH && !job->has_started)
        job->stats.at_attach++;
    else
        job->stats.started++;
    job->in_slot[slot] = proc;
    job->newest_in_slot[slot].image = number;
    job->newest_in_slot[slot].started_ns = start.time_ns;
    job->status.changes++;
    log_debug("process %u joined the job as image %u", start.pid, number);
    if (proc->attach_us)
        eventfd_write(job->work_fd, 1);
}

/* A resync may have added the process, or a later one in the same slot, ahead of its event. */
static void add_if_new(struct job *job, uint32_t number, uint32_t slot, struct image_start start)
{
    if (number && number != job->newest_in_slot[slot].image &&
        start.time_ns >= job->newest_in_slot[slot].started_ns)
        add_process(job, number, slot, start, false);
}

static void note_new_libraries(const struct job *job, struct job_process *proc)
{
    if (!proc->has_new_libraries)
        eventfd_write(job->work_fd, 1);
    proc->has_new_libraries = true;
}

void job_handle(struct job *job, const struct event_header *event)
{
    assert_collect_locked();
    struct job_process *proc = job_find_process(job, event->image);
    if (event->type == EVENT_LIBRARIES_CHANGED && proc)
        note_new_libraries(job, proc);
    else if (event->type == EVENT_STATE_CHANGED && proc)
        change_state(job, proc, event->value);
    else if (event->type == EVENT_IMAGE_STARTED)
        add_if_new(job, event->image, event->value, ((const struct start_event *)event)->start);
}

void job_resync(struct job *job)
{
    assert_collect_locked();
    for (uint32_t slot = 1; slot < PROCESS_SLOTS; slot++) {
        const volatile struct process_slot *process = bpf_handle_slot(job->context->bpf, slot);
        uint32_t number = process->image;
        add_if_new(job, number, slot, process->start);
        if (job->in_slot[slot]) {
            note_new_libraries(job, job->in_slot[slot]);
            change_state(job, job->in_slot[slot], process->state);
        }
    }
}

/* BPF cannot report the exit of a process that had almost exited when it was adopted. A process counts as
 * gone only at the second call that finds it so, which leaves time for its last events. */
void job_find_missed_exits(struct job *job)
{
    assert_collect_locked();
    for (uint32_t slot = 1; slot < PROCESS_SLOTS; slot++) {
        struct job_process *proc = job->in_slot[slot];
        if (!proc || proc->image->start.cause != STARTED_BEFORE_ATTACH ||
            bpf_handle_slot(job->context->bpf, slot)->state == IMAGE_GONE)
            continue;
        if (proc->was_seen_exited)
            change_state(job, proc, IMAGE_GONE);
        else
            proc->was_seen_exited =
                (kill((pid_t)proc->image->start.pid, 0) != 0 && errno == ESRCH) ||
                (proc->image->process->pidfd >= 0 && process_has_exited(proc->image->process));
    }
}

void job_thaw_if_continued(struct job *job)
{
    assert_collect_locked();
    bool is_long_frozen = g_get_monotonic_time() - job->status.frozen_us >= THAW_US;
    if (job->status.ending != IMAGE_RUNNING && !job->status.is_over &&
        any_running(job, is_long_frozen ? is_python : job_process_is_top))
        thaw(job);
}

struct job_process *job_find_pid(const struct job *job, pid_t pid)
{
    assert_collect_locked();
    for (guint i = job->processes->len; pid && i > 0; i--) {
        struct job_process *proc = job->processes->pdata[i - 1];
        if ((pid_t)proc->image->start.pid == pid)
            return proc;
    }
    return NULL;
}

bool job_adopt(struct job *job, pid_t pid, pid_t parent_pid, GError **error)
{
    assert_collect_locked();
    const struct job_process *parent = job_find_pid(job, parent_pid);
    struct image_start start = {g_get_monotonic_time() * 1000, pid, STARTED_BEFORE_ATTACH,
                                parent ? parent->image->number : 0};
    uint32_t number, slot = bpf_handle_adopt(job->context->bpf, start, &number);
    if (slot)
        add_process(job, number, slot, start, !parent_pid);
    return slot || errno == EEXIST ||
           fail(error, "the job has more than %d processes; name fewer, or use --no-children",
                PROCESS_SLOTS - 1);
}

void job_start(struct job *job)
{
    assert_collect_locked();
    job->has_started = true;
}

void job_pin(struct job *job, struct job_process *proc)
{
    assert_collect_locked();
    g_assert(!job->pinned_slot && job->in_slot[proc->image->slot] == proc);
    job->pinned_slot = proc->image->slot;
    proc->is_pinned = true;
}

void job_unpin(struct job *job, struct job_process *proc)
{
    assert_collect_locked();
    g_assert(proc->is_pinned && job->pinned_slot == proc->image->slot);
    proc->is_pinned = false;
    if (proc->state != IMAGE_RUNNING || job->is_unprobed)
        job_process_unprobe(job->context, proc);
    if (job->pinned_slot_is_unused)
        bpf_handle_release_slot(job->context->bpf, job->pinned_slot);
    job->pinned_slot = 0;
    job->pinned_slot_is_unused = false;
    forget_if_done(job, proc);
}

void job_set_plan(struct job *job, struct job_process *proc, struct attach_plan *plan)
{
    assert_collect_locked();
    image_set_plan(proc->image, plan);
    /* Its descendants may have joined the job before it was known to be Python. Ancestors come first. */
    for (guint i = 0; i < job->processes->len; i++) {
        struct job_process *other = job->processes->pdata[i];
        const struct job_process *ancestor = job_find_process(job, other->ancestor);
        other->has_python_ancestor |= ancestor && (is_python(ancestor) || ancestor->has_python_ancestor);
    }
}

void job_note_attached(struct job *job, const struct job_process *proc)
{
    assert_collect_locked();
    const struct image_start *start = &proc->image->start;
    gint64 gap_us = g_get_monotonic_time() - (gint64)start->time_ns / 1000;
    if (start->cause != STARTED_BEFORE_ATTACH && !proc->is_named)
        job_stats_add_gap(&job->stats, (double)gap_us / G_USEC_PER_SEC);
    job->status.is_recording = true;
}

void job_unprobe(struct job *job)
{
    assert_collect_locked();
    job->is_unprobed = true;
    for (guint i = 0; i < job->processes->len; i++)
        job_process_unprobe(job->context, job->processes->pdata[i]);
}

bool job_is_unprobed(const struct job *job)
{
    assert_collect_locked();
    return job->is_unprobed;
}

const GPtrArray *job_processes(const struct job *job)
{
    assert_collect_locked();
    return job->processes;
}

struct job_status job_status(const struct job *job)
{
    assert_collect_locked();
    struct job_status status = job->status;
    status.named_is_python = any_running(job, is_named_python);
    return status;
}

enum torch_state job_torch_state(const struct job *job)
{
    assert_collect_locked();
    enum torch_state state = TORCH_ABSENT;
    for (guint i = 0; i < job->processes->len; i++) {
        struct job_process *proc = job->processes->pdata[i];
        if (proc->state == IMAGE_RUNNING)
            torch_check_backend(&proc->torch, proc->image->process);
        state = MAX(state, proc->torch.state);
    }
    return state;
}

bool job_named_has_started(const struct job *job)
{
    assert_collect_locked();
    return any_running(job, is_named_and_started);
}

const struct job_stats *job_get_stats(const struct job *job)
{
    assert_collect_locked();
    return &job->stats;
}

void job_set_error(struct job *job, GError *error)
{
    assert_collect_locked();
    g_propagate_error(&job->error, error);
    message_queue_wake(job->context->messages);
}

bool job_has_error(const struct job *job)
{
    assert_collect_locked();
    return job->error != NULL;
}

GError *job_take_error(struct job *job)
{
    assert_collect_locked();
    return g_steal_pointer(&job->error);
}
