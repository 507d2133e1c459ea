#include "collect/linecache.h"

#include "base/blocking.h"

#define TEXTS_MAX 65536
#define WAIT_US (G_USEC_PER_SEC / 4)
#define SHORT_WAIT_US (G_USEC_PER_SEC / 20)
/* A process can drop privileges or change its root, so its target_fs is renewed after this long. */
#define TARGET_FS_SECONDS_MAX 1
/* Each target_fs holds a descriptor, so no new one is opened while this many requests wait. */
#define WAITING_REQUESTS_MAX 256

struct request {
    const struct frame *frame; /* never dereferenced: it may be gone when a hung read returns */
    char *path;
    int32_t line;
    struct target_fs *fs;
    double written_by_seconds;
};

/* The reader thread holds a reference too, because it may be stuck in a read when the cache is freed. */
struct linecache {
    GMutex lock;
    GCond changed;
    GQueue requests;   /* the first is being read */
    GHashTable *texts; /* by frame; NULL for a line that is unread or unreadable */
    bool has_reader, is_closed;
};

static void request_free(gpointer pointer)
{
    struct request *request = pointer;
    target_fs_free(request->fs);
    g_free(request->path);
    g_free(request);
}

struct linecache *linecache_new(void)
{
    struct linecache *linecache = g_atomic_rc_box_new0(struct linecache);
    g_mutex_init(&linecache->lock);
    g_cond_init(&linecache->changed);
    linecache->texts = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return linecache;
}

static void linecache_clear(gpointer pointer)
{
    struct linecache *linecache = pointer;
    g_queue_clear_full(&linecache->requests, request_free);
    g_hash_table_unref(linecache->texts);
    g_cond_clear(&linecache->changed);
    g_mutex_clear(&linecache->lock);
}

void linecache_free(struct linecache *linecache)
{
    if (!linecache)
        return;
    g_mutex_lock(&linecache->lock);
    linecache->is_closed = true;
    g_cond_broadcast(&linecache->changed);
    g_mutex_unlock(&linecache->lock);
    g_atomic_rc_box_release_full(linecache, linecache_clear);
}

static gpointer read_requests(gpointer context)
{
    struct linecache *linecache = context;
    g_mutex_lock(&linecache->lock);
    while (!linecache->is_closed) {
        struct request *request = g_queue_peek_head(&linecache->requests);
        if (!request) {
            g_cond_wait(&linecache->changed, &linecache->lock);
            continue;
        }
        g_mutex_unlock(&linecache->lock);
        char *text =
            target_fs_read_line(request->fs, request->path, request->line, request->written_by_seconds);
        g_mutex_lock(&linecache->lock);
        g_hash_table_insert(linecache->texts, (gpointer)request->frame, text);
        request_free(g_queue_pop_head(&linecache->requests));
        g_cond_broadcast(&linecache->changed);
    }
    g_mutex_unlock(&linecache->lock);
    g_atomic_rc_box_release_full(linecache, linecache_clear);
    return NULL;
}

void linecache_request(struct linecache *linecache, const struct frame *frame, struct image *image)
{
    if (!frame || !frame->path || frame->line <= 0 || *frame->path == '<')
        return;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&linecache->lock);
    if (g_hash_table_contains(linecache->texts, frame) || g_hash_table_size(linecache->texts) >= TEXTS_MAX)
        return;
    if (!image->fs || target_fs_age_seconds(image->fs) > TARGET_FS_SECONDS_MAX) {
        if (linecache->requests.length >= WAITING_REQUESTS_MAX)
            return;
        image_refresh_fs(image);
    }
    if (!image->fs)
        return;
    struct request request = {frame, image_absolute_path(image, frame->path), frame->line,
                              target_fs_ref(image->fs), image->loaded_seconds};
    g_hash_table_insert(linecache->texts, (gpointer)frame, NULL);
    g_queue_push_tail(&linecache->requests, g_memdup2(&request, sizeof(request)));
    g_cond_broadcast(&linecache->changed);
    if (!linecache->has_reader)
        g_thread_unref(g_thread_new("linecache", read_requests, g_atomic_rc_box_acquire(linecache)));
    linecache->has_reader = true;
}

/* The caller holds the cache's lock. */
static void await_reads(struct linecache *linecache, gint64 wait_us)
{
    assert_may_block();
    gint64 deadline_us = g_get_monotonic_time() + wait_us;
    while (linecache->requests.length &&
           g_cond_wait_until(&linecache->changed, &linecache->lock, deadline_us))
        continue;
}

char *linecache_text(struct linecache *linecache, const struct frame *frame)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&linecache->lock);
    return g_strdup(g_hash_table_lookup(linecache->texts, frame));
}

char *linecache_await_text(struct linecache *linecache, const struct frame *frame)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&linecache->lock);
    if (!g_hash_table_lookup(linecache->texts, frame))
        await_reads(linecache, SHORT_WAIT_US);
    return g_strdup(g_hash_table_lookup(linecache->texts, frame));
}

void linecache_fill(struct linecache *linecache, struct snapshot *snapshot)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&linecache->lock);
    await_reads(linecache, WAIT_US);
    for (guint i = 0; i < snapshot->timelines->len; i++) {
        struct timeline *timeline = snapshot_timeline(snapshot, i);
        timeline->source =
            snapshot_keep_text(snapshot, g_hash_table_lookup(linecache->texts, timeline->key.frame));
    }
}

static gboolean is_unmarked(gpointer frame, gpointer text G_GNUC_UNUSED, gpointer marks)
{
    return !is_marked(marks, frame);
}

void linecache_gc(struct linecache *linecache, struct marks *marks)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&linecache->lock);
    for (GList *link = linecache->requests.head; link; link = link->next)
        mark(marks, ((struct request *)link->data)->frame);
    g_hash_table_foreach_remove(linecache->texts, is_unmarked, marks);
}
