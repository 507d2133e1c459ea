/*
 * Tells ThreadSanitizer about GLib's synchronisation. GLib is not instrumented and builds its locks on
 * futexes, so ThreadSanitizer would not see them. The linker's --wrap sends the profiler's calls here.
 * tsan.mk finds the names to wrap by searching this file for WRAP.
 */
#include <glib.h>
#include <sanitizer/tsan_interface.h>

#define WRAP(name, result, ...)                                                                              \
    result __real_##name(__VA_ARGS__);                                                                       \
    result __wrap_##name(__VA_ARGS__)

static void note_lock(GMutex *mutex)
{
    __tsan_mutex_pre_lock(mutex, 0);
    __tsan_mutex_post_lock(mutex, 0, 0);
}

static void note_unlock(GMutex *mutex)
{
    __tsan_mutex_pre_unlock(mutex, 0);
    __tsan_mutex_post_unlock(mutex, 0);
}

WRAP(g_mutex_lock, void, GMutex *mutex)
{
    __real_g_mutex_lock(mutex);
    note_lock(mutex);
}

WRAP(g_mutex_unlock, void, GMutex *mutex)
{
    note_unlock(mutex);
    __real_g_mutex_unlock(mutex);
}

WRAP(g_mutex_clear, void, GMutex *mutex)
{
    __tsan_mutex_destroy(mutex, 0);
    __real_g_mutex_clear(mutex);
}

WRAP(g_cond_wait, void, GCond *cond, GMutex *mutex)
{
    note_unlock(mutex);
    __real_g_cond_wait(cond, mutex);
    note_lock(mutex);
}

WRAP(g_cond_wait_until, gboolean, GCond *cond, GMutex *mutex, gint64 deadline_us)
{
    note_unlock(mutex);
    gboolean was_signalled = __real_g_cond_wait_until(cond, mutex, deadline_us);
    note_lock(mutex);
    return was_signalled;
}

struct once_call {
    GOnce *once;
    GThreadFunc run;
    gpointer argument;
};

/* Later callers of g_once() only load the status, so the status is what orders them after this function. */
static gpointer run_once(gpointer pointer)
{
    const struct once_call *call = pointer;
    gpointer result = call->run(call->argument);
    __tsan_release((void *)&call->once->status);
    return result;
}

WRAP(g_once_impl, gpointer, GOnce *once, GThreadFunc run, gpointer argument)
{
    gpointer result = __real_g_once_impl(once, run_once, &(struct once_call){once, run, argument});
    __tsan_acquire((void *)&once->status);
    return result;
}

WRAP(g_once_init_enter, gboolean, volatile void *location)
{
    gboolean is_first = __real_g_once_init_enter(location);
    __tsan_acquire((void *)location);
    return is_first;
}

WRAP(g_once_init_leave, void, volatile void *location, gsize value)
{
    __tsan_release((void *)location);
    __real_g_once_init_leave(location, value);
}

/* A queue orders only the push of an item before the pop of the same item. */
static gpointer received(gpointer item)
{
    if (item)
        __tsan_acquire(item);
    return item;
}

WRAP(g_async_queue_push, void, GAsyncQueue *queue, gpointer item)
{
    __tsan_release(item);
    __real_g_async_queue_push(queue, item);
}

WRAP(g_async_queue_pop, gpointer, GAsyncQueue *queue)
{
    return received(__real_g_async_queue_pop(queue));
}

WRAP(g_async_queue_try_pop, gpointer, GAsyncQueue *queue)
{
    return received(__real_g_async_queue_try_pop(queue));
}

WRAP(g_async_queue_timeout_pop, gpointer, GAsyncQueue *queue, guint64 timeout_us)
{
    return received(__real_g_async_queue_timeout_pop(queue, timeout_us));
}

WRAP(g_async_queue_lock, void, GAsyncQueue *queue)
{
    __real_g_async_queue_lock(queue);
    __tsan_acquire(queue);
}

WRAP(g_async_queue_unlock, void, GAsyncQueue *queue)
{
    __tsan_release(queue);
    __real_g_async_queue_unlock(queue);
}

struct pool_function {
    GFunc run;
    gpointer context;
};

static void run_pool_task(gpointer task, gpointer pointer)
{
    const struct pool_function *function = pointer;
    __tsan_acquire(task);
    function->run(task, function->context);
    __tsan_release(pointer);
}

WRAP(g_thread_pool_new, GThreadPool *, GFunc run, gpointer context, gint threads, gboolean is_exclusive,
     GError **error)
{
    struct pool_function *function = g_new(struct pool_function, 1);
    *function = (struct pool_function){run, context};
    return __real_g_thread_pool_new(run_pool_task, function, threads, is_exclusive, error);
}

WRAP(g_thread_pool_push, gboolean, GThreadPool *pool, gpointer task, GError **error)
{
    __tsan_release(task);
    return __real_g_thread_pool_push(pool, task, error);
}

/* The profiler always waits for a pool's tasks. */
WRAP(g_thread_pool_free, void, GThreadPool *pool, gboolean drops_tasks, gboolean waits)
{
    g_assert(waits);
    gpointer function = pool->user_data;
    __real_g_thread_pool_free(pool, drops_tasks, waits);
    __tsan_acquire(function);
    g_free(function);
}

/* Whatever a thread did before it dropped its reference happens before the object is cleared. */
static _Thread_local GDestroyNotify clear_box;

static void acquire_and_clear(gpointer box)
{
    __tsan_acquire(box);
    clear_box(box);
}

WRAP(g_atomic_rc_box_release_full, void, gpointer box, GDestroyNotify clear)
{
    __tsan_release(box);
    clear_box = clear;
    __real_g_atomic_rc_box_release_full(box, acquire_and_clear);
}

WRAP(g_atomic_ref_count_dec, gboolean, gatomicrefcount *count)
{
    __tsan_release(count);
    gboolean is_last = __real_g_atomic_ref_count_dec(count);
    if (is_last)
        __tsan_acquire(count);
    return is_last;
}

/* Reports are about the profiler's code. GLib's own calls of memcpy() and free() are ordered by hidden locks.
 */
const char *__tsan_default_suppressions(void)
{
    return "called_from_lib:libglib-2.0.so\n";
}

/* The first report ends the run, so that it is at the end of the log. */
const char *__tsan_default_options(void)
{
    return "halt_on_error=1";
}
