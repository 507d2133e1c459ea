#include "cli/connections.h"

#include <stdbool.h>

#include <event2/bufferevent.h>
#include <event2/event.h>
#include <glib.h>

#define CONNECTIONS_MAX 256
/* A client has this long to send its first request, and ANSWER_US after each request. */
#define REQUEST_US (10LL * G_USEC_PER_SEC)
#define ANSWER_US (60LL * G_USEC_PER_SEC)
/* Limits the input that is buffered, because a client can send requests without reading the answers. */
#define UNREAD_BYTES_MAX (32 << 10)

struct connection {
    struct bufferevent *stream; /* a reference of our own, so that is_served() can look at it */
    gint64 deadline_us;
};

struct connections {
    struct evconnlistener *listener;
    struct event *sweep;
    GArray *open;
};

static void connection_clear(gpointer connection)
{
    bufferevent_decref(((struct connection *)connection)->stream);
}

/* Returns whether libevent's server still uses the connection. It clears the callbacks when it is done. */
static bool is_served(const struct connection *connection)
{
    bufferevent_event_cb on_event;
    bufferevent_getcb(connection->stream, NULL, NULL, &on_event, NULL);
    return on_event != NULL;
}

/* Shuts the socket down. libevent's server then sees the end of the input and frees the connection. */
static void hang_up(const struct connection *connection)
{
    shutdown(bufferevent_getfd(connection->stream), SHUT_RDWR);
}

/*
 * Forgets closed connections, and closes those that are past their deadline. At the limit it also closes the
 * one with the least time left, so that idle clients cannot keep others out.
 */
static void on_sweep(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct connections *connections = context;
    GArray *open = connections->open;
    for (guint i = open->len; i > 0; i--) {
        if (!is_served(&g_array_index(open, struct connection, i - 1)))
            g_array_remove_index_fast(open, i - 1);
    }
    const struct connection *soonest = NULL;
    for (guint i = 0; i < open->len; i++) {
        const struct connection *connection = &g_array_index(open, struct connection, i);
        if (connection->deadline_us < g_get_monotonic_time())
            hang_up(connection);
        soonest = soonest && soonest->deadline_us <= connection->deadline_us ? soonest : connection;
    }
    bool is_full = open->len >= CONNECTIONS_MAX;
    if (is_full)
        hang_up(soonest);
    else
        evconnlistener_enable(connections->listener);
    event_add(connections->sweep,
              is_full ? &(struct timeval){.tv_usec = 1000} : &(struct timeval){.tv_sec = 1});
}

static struct bufferevent *on_accepted(struct event_base *loop, void *context)
{
    struct connections *connections = context;
    struct bufferevent *stream = bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE);
    bufferevent_setwatermark(stream, EV_READ, 0, UNREAD_BYTES_MAX);
    bufferevent_incref(stream);
    g_array_append_vals(connections->open, &(struct connection){stream, g_get_monotonic_time() + REQUEST_US},
                        1);
    if (connections->open->len >= CONNECTIONS_MAX) {
        evconnlistener_disable(connections->listener);
        event_active(connections->sweep, EV_TIMEOUT, 1);
    }
    return stream;
}

/*
 * An error such as running out of descriptors would recur at once, so accepting pauses until the next sweep.
 */
static void on_accept_failed(struct evconnlistener *listener, void *http G_GNUC_UNUSED)
{
    evconnlistener_disable(listener);
}

struct connections *connections_new(struct event_base *loop, struct evhttp *http,
                                    struct evconnlistener *listener)
{
    struct connections *connections = g_new(struct connections, 1);
    *connections = (struct connections){listener, evtimer_new(loop, on_sweep, connections),
                                        g_array_new(FALSE, FALSE, sizeof(struct connection))};
    g_array_set_clear_func(connections->open, connection_clear);
    evhttp_set_bevcb(http, on_accepted, connections);
    evconnlistener_set_error_cb(listener, on_accept_failed);
    event_active(connections->sweep, EV_TIMEOUT, 1);
    return connections;
}

void connections_free(struct connections *connections)
{
    if (!connections)
        return;
    g_array_unref(connections->open);
    event_free(connections->sweep);
    g_free(connections);
}

void connections_note_answer(struct connections *connections, struct evhttp_request *request)
{
    struct bufferevent *stream = evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
    for (guint i = 0; i < connections->open->len; i++) {
        struct connection *connection = &g_array_index(connections->open, struct connection, i);
        if (connection->stream == stream)
            connection->deadline_us = g_get_monotonic_time() + ANSWER_US;
    }
}
