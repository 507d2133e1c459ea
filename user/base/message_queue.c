#include "base/message_queue.h"

#include <stdbool.h>
#include <sys/eventfd.h>

#define WARNINGS_REMEMBERED_MAX 1024

struct message_queue {
    GAsyncQueue *queue;
    GHashTable *warned; /* earlier warnings without their digits; protected by the queue's lock */
    int fd;             /* an eventfd */
};

struct message_queue *message_queue_new(void)
{
    struct message_queue *messages = g_new(struct message_queue, 1);
    *messages = (struct message_queue){g_async_queue_new_full(g_free),
                                       g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                                       eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    return messages;
}

void message_queue_free(struct message_queue *messages)
{
    if (!messages)
        return;
    close_fd(&messages->fd);
    g_hash_table_unref(messages->warned);
    g_async_queue_unref(messages->queue);
    g_free(messages);
}

void message_queue_post(struct message_queue *messages, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_async_queue_push(messages->queue, g_strdup_vprintf(format, arguments));
    va_end(arguments);
    message_queue_wake(messages);
}

void message_queue_warn_once(struct message_queue *messages, const char *text)
{
    g_auto(GStrv) between_digits = g_strsplit_set(text, "0123456789", 0);
    g_async_queue_lock(messages->queue);
    if (g_hash_table_size(messages->warned) >= WARNINGS_REMEMBERED_MAX)
        g_hash_table_remove_all(messages->warned);
    bool is_new = g_hash_table_add(messages->warned, g_strjoinv("", between_digits));
    g_async_queue_unlock(messages->queue);
    if (is_new)
        message_queue_post(messages, "warning: %s", text);
}

void message_queue_wake(struct message_queue *messages)
{
    eventfd_write(messages->fd, 1);
}

int message_queue_fd(const struct message_queue *messages)
{
    return messages->fd;
}

char *message_queue_take(struct message_queue *messages)
{
    eventfd_t count;
    eventfd_read(messages->fd, &count);
    return g_async_queue_try_pop(messages->queue);
}
