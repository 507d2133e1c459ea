#include "base/message_queue.h"

#include <sys/eventfd.h>

#define WARNINGS_REMEMBERED_MAX 1024

struct notices {
    GAsyncQueue *queue;
    GHashTable *warned;
    int fd;
};

struct notices *notices_new(void)
{
    struct notices *notices = g_new(struct notices, 1);
    *notices = (struct notices){g_async_queue_new_full(g_free),
                                g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                                eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    return notices;
}

void notices_free(struct notices *notices)
{
    if (!notices)
        return;
    close_fd(&notices->fd);
    g_hash_table_unref(notices->warned);
    g_async_queue_unref(notices->queue);
    g_free(notices);
}

void notices_post(struct notices *notices, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_async_queue_push(notices->queue, g_strdup_vprintf(format, arguments));
    va_end(arguments);
    notices_ring(notices);
}

void notices_warn_once(struct notices *notices, const char *text)
{
    g_auto(GStrv) between_digits = g_strsplit_set(text, "0123456789", 0);
    if (g_hash_table_size(notices->warned) >= WARNINGS_REMEMBERED_MAX)
        g_hash_table_remove_all(notices->warned);
    if (g_hash_table_add(notices->warned, g_strjoinv("", between_digits)))
        notices_post(notices, "warning: %s", text);
}

void notices_ring(struct notices *notices)
{
    eventfd_write(notices->fd, 1);
}

int notices_fd(const struct notices *notices)
{
    return notices->fd;
}

char *notices_take(struct notices *notices)
{
    eventfd_t count;
    eventfd_read(notices->fd, &count);
    return g_async_queue_try_pop(notices->queue);
}
