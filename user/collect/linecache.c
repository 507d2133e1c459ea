#include "collect/linecache.h"

#define TEXTS_MAX 65536
#define WAIT_US (G_USEC_PER_SEC / 4)
/* A process can give up rights, or change its root. */
#define VANTAGE_SECONDS_MAX 1
/* Each holds a descriptor while its request waits. */
#define VANTAGES_WAITING_MAX 256

struct request {
    const struct frame *frame; /* only a key: it may be gone by the time that a hung read returns */
    char *path;
    int32_t line;
    struct vantage *vantage;
    double written_by_seconds;
};

/* Shared with the reader, which frees it if it is the last. */
struct sources {
    GMutex lock;
    GCond changed;
    GQueue requests;   /* the first is being read */
    GHashTable *texts; /* by frame; NULL for a line that is unread or unreadable */
    bool has_reader, is_closed;
};

static void request_free(gpointer pointer)
{
    struct request *request = pointer;
    vantage_free(request->vantage);
    g_free(request->path);
    g_free(request);
}

struct sources *sources_new(void)
{
    struct sources *sources = g_atomic_rc_box_new0(struct sources);
    g_mutex_init(&sources->lock);
    g_cond_init(&sources->changed);
    sources->texts = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return sources;
}

static void sources_clear(gpointer pointer)
{
    struct sources *sources = pointer;
    g_queue_clear_full(&sources->requests, request_free);
    g_hash_table_unref(sources->texts);
    g_cond_clear(&sources->changed);
    g_mutex_clear(&sources->lock);
}

void sources_free(struct sources *sources)
{
    if (!sources)
        return;
    g_mutex_lock(&sources->lock);
    sources->is_closed = true;
    g_cond_broadcast(&sources->changed);
    g_mutex_unlock(&sources->lock);
    g_atomic_rc_box_release_full(sources, sources_clear);
}

static gpointer read_requests(gpointer context)
{
    struct sources *sources = context;
    g_mutex_lock(&sources->lock);
    while (!sources->is_closed) {
        struct request *request = g_queue_peek_head(&sources->requests);
        if (!request) {
            g_cond_wait(&sources->changed, &sources->lock);
            continue;
        }
        g_mutex_unlock(&sources->lock);
        char *text =
            vantage_read_line(request->vantage, request->path, request->line, request->written_by_seconds);
        g_mutex_lock(&sources->lock);
        g_hash_table_insert(sources->texts, (gpointer)request->frame, text);
        request_free(g_queue_pop_head(&sources->requests));
        g_cond_broadcast(&sources->changed);
    }
    g_mutex_unlock(&sources->lock);
    g_atomic_rc_box_release_full(sources, sources_clear);
    return NULL;
}

void sources_request(struct sources *sources, const struct frame *frame, struct image *image)
{
    if (!frame || !frame->path || frame->line <= 0 || *frame->path == '<')
        return;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&sources->lock);
    if (g_hash_table_contains(sources->texts, frame) || g_hash_table_size(sources->texts) >= TEXTS_MAX)
        return;
    if (!image->vantage || vantage_age_seconds(image->vantage) > VANTAGE_SECONDS_MAX) {
        if (sources->requests.length >= VANTAGES_WAITING_MAX)
            return;
        image_renew_vantage(image);
    }
    if (!image->vantage)
        return;
    struct request request = {frame, image_absolute_path(image, frame->path), frame->line,
                              vantage_share(image->vantage), image->loaded_seconds};
    g_hash_table_insert(sources->texts, (gpointer)frame, NULL);
    g_queue_push_tail(&sources->requests, g_memdup2(&request, sizeof(request)));
    g_cond_broadcast(&sources->changed);
    if (!sources->has_reader)
        g_thread_unref(g_thread_new("sources", read_requests, g_atomic_rc_box_acquire(sources)));
    sources->has_reader = true;
}

void sources_fill(struct sources *sources, struct snapshot *snapshot)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&sources->lock);
    gint64 deadline_us = g_get_monotonic_time() + WAIT_US;
    while (sources->requests.length && g_cond_wait_until(&sources->changed, &sources->lock, deadline_us))
        continue;
    for (guint i = 0; i < snapshot->timelines->len; i++) {
        struct timeline *timeline = snapshot_timeline(snapshot, i);
        timeline->source =
            snapshot_keep_text(snapshot, g_hash_table_lookup(sources->texts, timeline->key.frame));
    }
}

static gboolean is_unmarked(gpointer frame, gpointer text G_GNUC_UNUSED, gpointer marks)
{
    return !is_marked(marks, frame);
}

void sources_tidy(struct sources *sources, struct marks *marks)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&sources->lock);
    for (GList *link = sources->requests.head; link; link = link->next)
        mark(marks, ((struct request *)link->data)->frame);
    g_hash_table_foreach_remove(sources->texts, is_unmarked, marks);
}
