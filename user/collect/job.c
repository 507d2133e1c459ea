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
    const struct member_tools *tools;
    GPtrArray *members;
    GHashTable *by_image;
    struct member *in_slot[PROCESS_SLOTS];
    struct {
        uint32_t image;
        uint64_t started_ns;
    } newest_in_slot[PROCESS_SLOTS];
    struct job_status status;
    uint32_t frozen_image;
    unsigned named_left;
    struct tally tally;
    GError *error;
    gint64 due_us, swept_us;
    bool is_under_way; /* the attach is over */
    bool is_unprobed;
};

struct job *job_new(const struct member_tools *tools)
{
    struct job *job = g_new0(struct job, 1);
    job->tools = tools;
    job->members = g_ptr_array_new();
    job->by_image = g_hash_table_new(NULL, NULL);
    return job;
}

void job_free(struct job *job)
{
    if (!job)
        return;
    for (guint i = job->members->len; i > 0; i--)
        member_free(job->tools, job->members->pdata[i - 1]);
    g_hash_table_unref(job->by_image);
    g_ptr_array_unref(job->members);
    g_clear_error(&job->error);
    g_free(job);
}

struct member *job_member(const struct job *job, uint32_t image)
{
    return g_hash_table_lookup(job->by_image, GUINT_TO_POINTER(image));
}

static bool any_running(const struct job *job, bool (*test)(const struct member *))
{
    for (guint i = 0; i < job->members->len; i++) {
        const struct member *member = job->members->pdata[i];
        if (member->state == IMAGE_RUNNING && test(member))
            return true;
    }
    return false;
}

static bool is_named(const struct member *member)
{
    return member->is_named;
}

static bool is_python(const struct member *member)
{
    return member->image->program;
}

static bool is_named_python(const struct member *member)
{
    return is_named(member) && is_python(member);
}

static bool is_named_and_started(const struct member *member)
{
    return is_named_python(member) && interpreter_has_started(&member->image->python);
}

/* A member stays for as long as it has a slot or books. */
static void forget_if_done(struct job *job, struct member *member)
{
    if (member->books || member->awaits_last_word || job->in_slot[member->image->slot] == member)
        return;
    g_hash_table_remove(job->by_image, GUINT_TO_POINTER(member->image->number));
    g_ptr_array_remove(job->members, member);
    member_free(job->tools, member);
}

static void release(struct job *job, struct member *member)
{
    uint64_t held_before = recorder_held(job->tools->recorder);
    member_close_books(job->tools, member);
    uint64_t bytes = held_before - recorder_held(job->tools->recorder);
    if (bytes > job->tally.largest_ended_bytes && member->state != IMAGE_REPLACED) {
        g_autofree char *name = image_name(member->image);
        job->tally.largest_ended_bytes = bytes;
        g_snprintf(job->tally.largest_ended, sizeof(job->tally.largest_ended), "process %u (%s)",
                   member->image->start.pid, name);
    }
}

static void thaw(struct job *job)
{
    job->status.ending = IMAGE_RUNNING;
    for (guint i = job->members->len; i > 0; i--) {
        struct member *member = job->members->pdata[i - 1];
        if (member->state != IMAGE_RUNNING && !member->awaits_last_word) {
            release(job, member);
            forget_if_done(job, member);
        }
    }
}

static void freeze(struct job *job, const struct member *last)
{
    job->status.ending = last->state;
    job->status.frozen_us = g_get_monotonic_time();
    job->frozen_image = last->image->number;
}

static void release_unless_frozen(struct job *job, struct member *member)
{
    bool is_frozen = job->status.ending != IMAGE_RUNNING &&
                     (gint64)member->image->start.time_ns / 1000 <= job->status.frozen_us;
    if (!is_frozen && !member->awaits_last_word)
        release(job, member);
}

static void on_stopped_running(struct job *job, struct member *member)
{
    member_unprobe(job->tools, member);
    for (guint i = 0; i < job->members->len; i++) {
        struct member *other = job->members->pdata[i];
        other->ancestor = other->ancestor == member->image->number ? member->ancestor : other->ancestor;
    }
    bool was_last = (!job->tools->has_cgroups && !any_running(job, is_named)) ||
                    (member_is_top(member) && !any_running(job, member_is_top));
    if (was_last && job->status.ending == IMAGE_RUNNING)
        freeze(job, member);
    else
        release_unless_frozen(job, member);
}

static void check_for_oom_kill(struct job *job, struct member *member)
{
    const struct image *image = member->image;
    if (member->was_oom_killed ||
        kernel_slot(job->tools->kernel, image->slot)->oom_killed_image != image->number)
        return;
    member->was_oom_killed = member->awaits_last_word = job->status.has_victims = true;
    notices_ring(job->tools->notices);
}

void job_release_victims(struct job *job)
{
    job->status.has_victims = false;
    for (guint i = job->members->len; i > 0; i--) {
        struct member *member = job->members->pdata[i - 1];
        if (!member->awaits_last_word)
            continue;
        member->awaits_last_word = false;
        release_unless_frozen(job, member);
        forget_if_done(job, member);
    }
}

/* An exec kills the other threads first, so IMAGE_EXITING is not yet the end. */
static bool has_ended(enum image_state state)
{
    return state == IMAGE_SHUT_DOWN || state == IMAGE_GONE;
}

static void on_named_ended(struct job *job, const struct member *member)
{
    if (--job->named_left) {
        notices_post(job->tools->notices, "note: process %u has ended", member->image->start.pid);
        return;
    }
    if (job->status.ending == IMAGE_RUNNING)
        freeze(job, member);
    job->status.is_over = true;
    notices_ring(job->tools->notices);
}

static void change_state(struct job *job, struct member *member, enum image_state state)
{
    uint32_t slot = member->image->slot;
    enum image_state before = member->state;
    if (job->in_slot[slot] != member || state <= before || state == IMAGE_ENDING)
        return;
    member->state = state;
    job->status.changes++;
    check_for_oom_kill(job, member);
    if (before == IMAGE_RUNNING)
        on_stopped_running(job, member);
    if (state == IMAGE_REPLACED && job->status.ending == IMAGE_EXITING &&
        job->frozen_image == member->image->number)
        job->status.ending = IMAGE_REPLACED;
    if (member->is_named && has_ended(state) && !has_ended(before))
        on_named_ended(job, member);
    if (state >= IMAGE_REPLACED)
        job->in_slot[slot] = NULL;
    if (state == IMAGE_GONE) {
        job->tally.ended += !member->is_named;
        kernel_release_slot(job->tools->kernel, slot);
    }
    forget_if_done(job, member);
}

static struct member *admit(struct job *job, uint32_t number, uint32_t slot, struct image_start start,
                            bool is_given)
{
    bool is_named = is_given && !job->tools->has_cgroups;
    struct member *previous = job->in_slot[slot], *source = job_member(job, start.source_image);
    source = source ? source : previous;
    struct member *member = member_new(job->tools, number, slot, start, source);
    member->is_named |= is_named;
    member->is_found |= is_given && !is_named;
    job->named_left += is_named || (member->is_named && previous && has_ended(previous->state));
    member_open_books(job->tools, member, source);
    g_ptr_array_add(job->members, member);
    g_hash_table_insert(job->by_image, GUINT_TO_POINTER(number), member);
    if (previous)
        change_state(job, previous, IMAGE_REPLACED);
    else if (start.cause == STARTED_BEFORE_ATTACH && !job->is_under_way)
        job->tally.at_attach++;
    else
        job->tally.started++;
    job->in_slot[slot] = member;
    job->newest_in_slot[slot].image = number;
    job->newest_in_slot[slot].started_ns = start.time_ns;
    job->status.changes++;
    job->due_us = 0;
    return member;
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
    struct member *member = job_member(job, event->image);
    if (event->type == EVENT_LIBRARIES_CHANGED && member) {
        member_note_libraries(member);
        job->due_us = MIN(job->due_us, member->libraries_us);
    }
    if (event->type == EVENT_STATE_CHANGED && member)
        change_state(job, member, event->subject);
    else if (event->type == EVENT_IMAGE_STARTED)
        admit_if_new(job, event->image, event->subject, ((const struct start_event *)event)->start);
}

void job_audit(struct job *job)
{
    for (uint32_t slot = 1; slot < PROCESS_SLOTS; slot++) {
        const volatile struct watched_process *process = kernel_slot(job->tools->kernel, slot);
        uint32_t number = process->image;
        admit_if_new(job, number, slot, process->start);
        if (job->in_slot[slot]) {
            member_note_libraries(job->in_slot[slot]);
            change_state(job, job->in_slot[slot], process->state);
        }
    }
}

static void announce(struct job *job, const struct member *member)
{
    struct notices *notices = job->tools->notices;
    const struct image *image = member->image;
    if (member->is_named && member->was_python)
        notices_post(notices, "note: the target ran exec; its earlier memory is gone, and the new program's "
                              "first moments were missed");
    else if (member_is_top(member) && job->status.ending != IMAGE_RUNNING)
        notices_post(notices, "note: the last Python program has ended, and the results now follow the next");
    bool is_told = member->is_named || (!job->status.is_recording && !job->tools->has_cgroups);
    if (is_told && member->probes.gate)
        notices_post(notices, "the gate is in process %u, which was paused for %.1f ms", image->start.pid,
                     1000 * gate_facts(member->probes.gate).paused_seconds);
    if (is_told)
        notices_post(notices, "attached to process %u (CPython %s)", image->start.pid,
                     image->python.layout->name);
    member_tell_caveats(job->tools, member);
}

static void look_at(struct job *job, struct member *member)
{
    const struct image_start *start = &member->image->start;
    gint64 started_us = (gint64)start->time_ns / 1000;
    bool is_overdue = member->look_us > started_us + LOADING_US;
    g_autoptr(GError) error = NULL;
    if (member_try_probing(job->tools, member, &error)) {
        if (start->cause != STARTED_BEFORE_ATTACH && !member->is_named)
            tally_add_gap(&job->tally, (double)(g_get_monotonic_time() - started_us) / G_USEC_PER_SEC);
        announce(job, member);
        job->status.is_recording = true;
    } else if (error && member->is_named && !job->error) {
        job->error = g_steal_pointer(&error);
        notices_ring(job->tools->notices);
    } else if (error) {
        g_autofree char *text = g_strdup_printf("%s; until then its heap has no stacks", error->message);
        notices_warn_once(job->tools->notices, text);
    } else if (is_overdue && member->is_named && member->was_python && job->status.ending != IMAGE_RUNNING) {
        notices_warn_once(
            job->tools->notices,
            "the target ran exec and is not Python now; until it is, results stay as of that exec");
    }
}

/* BPF cannot report the exit of a process that was all but gone when it was adopted. */
static void sweep(struct job *job)
{
    for (uint32_t slot = 1; slot < PROCESS_SLOTS; slot++) {
        struct member *member = job->in_slot[slot];
        if (!member || member->image->start.cause != STARTED_BEFORE_ATTACH)
            continue;
        if (member->was_seen_exited)
            change_state(job, member, IMAGE_GONE);
        else
            member->was_seen_exited =
                (kill((pid_t)member->image->start.pid, 0) != 0 && errno == ESRCH) ||
                (member->image->process->pidfd >= 0 && process_has_exited(member->image->process));
    }
}

void job_tend(struct job *job)
{
    gint64 now = g_get_monotonic_time();
    job->is_under_way = true;
    if (now < job->due_us || job->is_unprobed)
        return;
    if (now - job->swept_us >= SWEEP_PERIOD_US) {
        sweep(job);
        for (guint i = 0; i < job->members->len; i++)
            member_check_probes(job->tools, job->members->pdata[i]);
        job->swept_us = now;
    }
    job->due_us = job->swept_us + SWEEP_PERIOD_US;
    for (guint i = 0; i < job->members->len; i++) {
        struct member *member = job->members->pdata[i];
        if (member->look_us && member->look_us <= now)
            look_at(job, member);
        if (member->look_us)
            job->due_us = MIN(job->due_us, member->look_us);
        if (member->libraries_us && member->libraries_us <= now)
            member_look_at_libraries(job->tools, member);
        if (member->libraries_us)
            job->due_us = MIN(job->due_us, member->libraries_us);
    }
    if (job->status.ending != IMAGE_RUNNING && !job->status.is_over &&
        any_running(job, now - job->status.frozen_us >= THAW_US ? is_python : member_is_top))
        thaw(job);
}

gint64 job_due_us(const struct job *job)
{
    return job->is_unprobed ? G_MAXINT64 / 2 : job->due_us;
}

void job_look_again(struct job *job)
{
    for (guint i = 0; i < job->members->len; i++) {
        struct member *member = job->members->pdata[i];
        if (member->is_named && member->look_us)
            member->look_us = 1;
    }
    job->due_us = 0;
}

/* BPF is told of a process before its children are listed, so one of the two finds each child. */
static bool adopt(struct job *job, pid_t pid, const struct member *parent, GError **error)
{
    struct image_start start = {g_get_monotonic_time() * 1000, pid, STARTED_BEFORE_ATTACH,
                                parent ? parent->image->number : 0};
    uint32_t number, slot = kernel_adopt(job->tools->kernel, start, &number);
    if (slot)
        admit(job, number, slot, start, !parent);
    return slot || errno == EEXIST ||
           fail(error, "the job has more than %d processes; name fewer, or use --no-children",
                PROCESS_SLOTS - 1);
}

static bool adopt_children(struct job *job, const struct member *parent, const GArray *orphans,
                           GError **error)
{
    g_autoptr(GArray) children = process_offspring(parent->image->process, orphans);
    for (guint i = 0; i < children->len; i++) {
        pid_t pid = g_array_index(children, pid_t, i);
        scoped(process) unless_zombie = process_open(pid, NULL);
        if (unless_zombie && pid != getpid() && !adopt(job, pid, parent, error))
            return false;
    }
    return true;
}

/* The list grows meanwhile. A parent is probed first, so that its children know it for Python. */
static bool probe_with_children(struct job *job, guint first, bool with_children, GError **error)
{
    /* A cgroup lists its orphans itself. */
    g_autoptr(GArray) orphans = with_children && !job->tools->has_cgroups ? process_list_orphans() : NULL;
    for (guint i = first; i < job->members->len && !job->error; i++) {
        struct member *member = job->members->pdata[i];
        if (member->look_us)
            look_at(job, member);
        if (with_children && !adopt_children(job, member, orphans, error))
            return false;
    }
    return true;
}

void job_adopt_found(struct job *job, const GArray *pids)
{
    for (guint i = 0; i < pids->len && !job->is_unprobed; i++) {
        guint first = job->members->len;
        if (!adopt(job, g_array_index(pids, pid_t, i), NULL, NULL) ||
            !probe_with_children(job, first, true, NULL))
            kernel_count_loss(job->tools->kernel, KERNEL_LOST_PROCESS);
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
    for (guint i = 0; i < job->members->len; i++)
        member_unprobe(job->tools, job->members->pdata[i]);
}

const GPtrArray *job_members(const struct job *job)
{
    return job->members;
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

const struct tally *job_tally(const struct job *job)
{
    return &job->tally;
}

GError *job_take_error(struct job *job)
{
    return g_steal_pointer(&job->error);
}
