#include "collect/attach_thread.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "base/thread_priority.h"
#include "collect/job_probes.h"
#include "collect/lock.h"
#include "collect/tracking/pause.h"

#define CHECK_PERIOD_US G_USEC_PER_SEC
/* An open file would keep the file system of a removed container busy. */
#define CLOSE_FILES_PERIOD_US (60LL * G_USEC_PER_SEC)

struct attach_thread {
    struct job *job;
    int work_fd;
    GThread *thread;
    atomic_bool is_stopping;

    /* The attach lock. Its holder alone may attach probes, pin a process and use the module finders. */
    GMutex lock;
    gint64 checked_us, files_closed_us;
};

static bool is_attach_due(const struct job_process *proc, gint64 now_us)
{
    return proc->attach_us && proc->attach_us <= now_us;
}

static void serve_process(struct job *job, struct job_process *proc, gint64 now_us, bool with_checks)
{
    job_pin(job, proc);
    job_probes_thin(job, proc);
    if (with_checks)
        job_probes_check(job, proc);
    if (is_attach_due(proc, now_us))
        job_probes_attach(job, proc);
    pause_follow_request(job, proc);
    if (job_probes_libraries_due_us(proc) <= now_us)
        job_probes_refresh_libraries(job, proc);
    job_unpin(job, proc);
}

/* Goes by image numbers, because the job's array changes whenever the collect lock is released. A parent
 * comes before its children, so each child knows whether it has a Python ancestor. */
static void serve_processes(struct attach_thread *attacher, bool with_checks)
{
    struct job *job = attacher->job;
    gint64 now_us = g_get_monotonic_time();
    const GPtrArray *processes = job_processes(job);
    g_autoptr(GArray) numbers = g_array_sized_new(FALSE, FALSE, sizeof(uint32_t), processes->len);
    for (guint i = 0; i < processes->len; i++)
        g_array_append_val(numbers, ((const struct job_process *)processes->pdata[i])->image->number);
    for (guint i = 0; i < numbers->len; i++) {
        if (job_is_unprobed(job) || job_has_error(job) || attacher->is_stopping)
            return;
        struct job_process *proc = job_find_process(job, g_array_index(numbers, uint32_t, i));
        if (proc && proc->state == IMAGE_RUNNING)
            serve_process(job, proc, now_us, with_checks);
    }
    job_thaw_if_continued(job);
}

static gint64 next_due_us(const struct attach_thread *attacher)
{
    gint64 due_us = attacher->checked_us + CHECK_PERIOD_US;
    if (job_is_unprobed(attacher->job) || job_has_error(attacher->job))
        return due_us;
    const GPtrArray *processes = job_processes(attacher->job);
    for (guint i = 0; i < processes->len; i++) {
        const struct job_process *proc = processes->pdata[i];
        if (proc->state != IMAGE_RUNNING)
            continue;
        due_us = MIN(due_us, MIN(job_probes_libraries_due_us(proc), pause_due_us(proc)));
        due_us = proc->attach_us ? MIN(due_us, proc->attach_us) : due_us;
    }
    return due_us;
}

/* Returns when the next round is due. */
static gint64 run_round(struct attach_thread *attacher)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&attacher->lock);
    COLLECT_LOCKED();
    gint64 now_us = g_get_monotonic_time();
    if (now_us - attacher->files_closed_us >= CLOSE_FILES_PERIOD_US) {
        const struct job_context *context = job_context(attacher->job);
        COLLECT_UNLOCKED();
        module_finder_close_files(context->finder);
        module_finder_close_files(context->torch_finder);
        attacher->files_closed_us = now_us;
    }
    bool with_checks = now_us - attacher->checked_us >= CHECK_PERIOD_US;
    if (with_checks) {
        attacher->checked_us = now_us;
        job_find_missed_exits(attacher->job);
    }
    serve_processes(attacher, with_checks);
    return next_due_us(attacher);
}

static gpointer run(gpointer context)
{
    struct attach_thread *attacher = context;
    thread_raise_priority();
    struct pollfd work = {attacher->work_fd, POLLIN, 0};
    while (!attacher->is_stopping) {
        gint64 wait_us = run_round(attacher) - g_get_monotonic_time();
        poll(&work, 1, (int)((MAX(wait_us, 0) + 999) / 1000));
        eventfd_read(attacher->work_fd, &(eventfd_t){0});
    }
    return NULL;
}

struct attach_thread *attach_thread_new(struct job *job)
{
    struct attach_thread *attacher = g_new0(struct attach_thread, 1);
    attacher->job = job;
    attacher->work_fd = job_work_fd(job);
    attacher->files_closed_us = g_get_monotonic_time();
    g_mutex_init(&attacher->lock);
    return attacher;
}

void attach_thread_free(struct attach_thread *attacher)
{
    if (!attacher)
        return;
    if (attacher->thread) {
        attacher->is_stopping = true;
        eventfd_write(attacher->work_fd, 1);
        g_thread_join(attacher->thread);
    }
    g_mutex_clear(&attacher->lock);
    g_free(attacher);
}

void attach_thread_start(struct attach_thread *attacher)
{
    attacher->thread = g_thread_new("attach", run, attacher);
}

void attach_thread_run_now(struct attach_thread *attacher)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&attacher->lock);
    COLLECT_LOCKED();
    const GPtrArray *processes = job_processes(attacher->job);
    for (guint i = 0; i < processes->len; i++) {
        struct job_process *proc = processes->pdata[i];
        if (proc->is_named && proc->attach_us)
            proc->attach_us = 1;
    }
    serve_processes(attacher, false);
    /* The times of the next tries have changed. */
    eventfd_write(attacher->work_fd, 1);
}
