#include "base/writer.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "base/thread.h"

/*
 * Data is written in pieces of this size, so that a slow reader of a pipe does not look like a stalled one.
 */
#define PIECE_BYTES (16U << 10)

struct task {
    writer_task *run;
    void *context;
};

struct writer {
    GMutex lock;
    GCond changed;
    GQueue tasks; /* a task stays at the head while it runs */
    GThread *thread;
    gint64 progress_us; /* when a write or task last ended, or an idle writer was given a task */
    bool is_closed;
};

struct writer *writer_new(void)
{
    struct writer *writer = g_new0(struct writer, 1);
    g_mutex_init(&writer->lock);
    g_cond_init(&writer->changed);
    return writer;
}

void writer_free(struct writer *writer)
{
    if (!writer)
        return;
    g_mutex_lock(&writer->lock);
    assert(!writer->tasks.length);
    writer->is_closed = true;
    g_cond_broadcast(&writer->changed);
    g_mutex_unlock(&writer->lock);
    if (writer->thread)
        g_thread_join(writer->thread);
    g_cond_clear(&writer->changed);
    g_mutex_clear(&writer->lock);
    g_free(writer);
}

static gpointer run_tasks(gpointer context)
{
    struct writer *writer = context;
    /* This also blocks SIGTTOU and SIGXFSZ, by which a write could stop or kill the process. */
    thread_block_signals();
    g_mutex_lock(&writer->lock);
    while (!writer->is_closed) {
        const struct task *task = g_queue_peek_head(&writer->tasks);
        if (!task) {
            g_cond_wait(&writer->changed, &writer->lock);
            continue;
        }
        g_mutex_unlock(&writer->lock);
        task->run(writer, task->context);
        g_mutex_lock(&writer->lock);
        g_free(g_queue_pop_head(&writer->tasks));
        writer->progress_us = g_get_monotonic_time();
        g_cond_broadcast(&writer->changed);
    }
    g_mutex_unlock(&writer->lock);
    return NULL;
}

void writer_push(struct writer *writer, writer_task *task, void *context)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&writer->lock);
    if (!writer->tasks.length)
        writer->progress_us = g_get_monotonic_time();
    g_queue_push_tail(&writer->tasks, g_memdup2(&(struct task){task, context}, sizeof(struct task)));
    g_cond_broadcast(&writer->changed);
    if (!writer->thread)
        writer->thread = g_thread_new("writer", run_tasks, writer);
}

unsigned writer_pending(struct writer *writer)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&writer->lock);
    return writer->tasks.length;
}

bool writer_wait(struct writer *writer, gint64 timeout_us)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&writer->lock);
    gint64 deadline_us = g_get_monotonic_time() + timeout_us;
    while (writer->tasks.length && g_cond_wait_until(&writer->changed, &writer->lock, deadline_us))
        continue;
    return !writer->tasks.length;
}

gint64 writer_stalled_us(struct writer *writer)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&writer->lock);
    return writer->tasks.length ? g_get_monotonic_time() - writer->progress_us : 0;
}

bool writer_write(struct writer *writer, int fd, const void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t written = write(fd, (const char *)data + done, MIN(bytes - done, PIECE_BYTES));
        if (written < 0 && errno != EAGAIN && errno != EINTR)
            return false;
        if (written < 0) {
            poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1);
            continue;
        }
        done += written;
        g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&writer->lock);
        writer->progress_us = g_get_monotonic_time();
    }
    return true;
}
