#include "collect/native/unwinder.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

#include "base/blocking.h"
#include "base/thread_priority.h"
#include "collect/native/stack_walk.h"

struct unwind_request {
    struct code_map *map;
    struct native_event *event;     /* NULL in a request to free the map */
    const struct attach_plan *plan; /* the map's image keeps it alive */
    struct target_fs *fs;
    struct native_trace result;
    atomic_bool is_done;
};

struct unwinder {
    GThread *thread;
    int idle_fd;

    /* The unwinder's lock. It protects the files and all code maps, and is held while ELF is parsed. */
    GMutex lock;
    struct code_files *files;

    GMutex queue_lock; /* protects the fields below, and is only held briefly */
    GCond has_work, is_idle;
    GQueue requests; /* the first one is being served */
    bool is_stopping;
};

static void unwind_request_clear(gpointer pointer)
{
    struct unwind_request *request = pointer;
    g_clear_pointer(&request->result.frames, g_ptr_array_unref);
    target_fs_free(request->fs);
    g_free(request->event);
}

void unwind_request_free(struct unwind_request *request)
{
    if (request)
        g_atomic_rc_box_release_full(request, unwind_request_clear);
}

const struct native_trace *unwind_request_result(const struct unwind_request *request)
{
    return request->is_done ? &request->result : NULL;
}

static void serve(struct unwinder *unwinder, struct unwind_request *request)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&unwinder->lock);
    if (request->event)
        request->result = walk_native_stack(request->event, request->plan, request->map, request->fs);
    else
        code_map_free(request->map);
    request->is_done = true;
}

static gpointer run(gpointer context)
{
    struct unwinder *unwinder = context;
    thread_raise_priority();
    g_mutex_lock(&unwinder->queue_lock);
    while (!unwinder->is_stopping) {
        struct unwind_request *request = g_queue_peek_head(&unwinder->requests);
        if (!request) {
            eventfd_write(unwinder->idle_fd, 1);
            g_cond_broadcast(&unwinder->is_idle);
            g_cond_wait(&unwinder->has_work, &unwinder->queue_lock);
            continue;
        }
        g_mutex_unlock(&unwinder->queue_lock);
        serve(unwinder, request);
        unwind_request_free(request);
        g_mutex_lock(&unwinder->queue_lock);
        g_queue_pop_head(&unwinder->requests);
    }
    g_mutex_unlock(&unwinder->queue_lock);
    return NULL;
}

struct unwinder *unwinder_new(void)
{
    struct unwinder *unwinder = g_new0(struct unwinder, 1);
    unwinder->idle_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    unwinder->files = code_files_new();
    g_mutex_init(&unwinder->lock);
    g_mutex_init(&unwinder->queue_lock);
    g_cond_init(&unwinder->has_work);
    g_cond_init(&unwinder->is_idle);
    return unwinder;
}

void unwinder_start(struct unwinder *unwinder)
{
    unwinder->thread = g_thread_new("unwinder", run, unwinder);
}

void unwinder_free(struct unwinder *unwinder)
{
    if (!unwinder)
        return;
    g_mutex_lock(&unwinder->queue_lock);
    unwinder->is_stopping = true;
    g_cond_signal(&unwinder->has_work);
    g_mutex_unlock(&unwinder->queue_lock);
    if (unwinder->thread)
        g_thread_join(unwinder->thread);
    for (struct unwind_request *request; (request = g_queue_pop_head(&unwinder->requests));) {
        if (!request->event)
            serve(unwinder, request);
        unwind_request_free(request);
    }
    code_files_free(unwinder->files);
    g_cond_clear(&unwinder->is_idle);
    g_cond_clear(&unwinder->has_work);
    g_mutex_clear(&unwinder->queue_lock);
    g_mutex_clear(&unwinder->lock);
    close_fd(&unwinder->idle_fd);
    g_free(unwinder);
}

/* Takes one reference to the request. */
static void enqueue(struct unwinder *unwinder, struct unwind_request *request)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&unwinder->queue_lock);
    g_queue_push_tail(&unwinder->requests, request);
    if (unwinder->requests.length == 1)
        g_cond_signal(&unwinder->has_work);
}

struct code_map *unwinder_open_map(struct unwinder *unwinder, struct image *image,
                                   const volatile uint32_t *unloads)
{
    return code_map_new(unwinder->files, image, unloads);
}

void unwinder_close_map(struct unwinder *unwinder, struct code_map *map)
{
    if (!map)
        return;
    struct unwind_request *request = g_atomic_rc_box_new0(struct unwind_request);
    request->map = map;
    enqueue(unwinder, request);
}

void unwinder_refresh_map(struct unwinder *unwinder, struct code_map *map)
{
    assert_may_block();
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&unwinder->lock);
    code_map_refresh(map);
}

struct unwind_request *unwinder_submit(struct unwinder *unwinder, const struct native_event *event,
                                       size_t bytes, const struct image *image, struct code_map *map)
{
    g_assert(image->plan);
    struct unwind_request *request = g_atomic_rc_box_new0(struct unwind_request);
    request->map = map;
    request->event = g_memdup2(event, bytes);
    request->plan = image->plan;
    request->fs = image->fs ? target_fs_ref(image->fs) : NULL;
    enqueue(unwinder, g_atomic_rc_box_acquire(request));
    return request;
}

int unwinder_idle_fd(const struct unwinder *unwinder)
{
    return unwinder->idle_fd;
}

void unwinder_wait(struct unwinder *unwinder, gint64 timeout_us)
{
    assert_may_block();
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&unwinder->queue_lock);
    if (unwinder->requests.length)
        g_cond_wait_until(&unwinder->is_idle, &unwinder->queue_lock, g_get_monotonic_time() + timeout_us);
}
