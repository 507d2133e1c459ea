/*
 * Limits how many connections an HTTP server has and how long each may last, which libevent 2.1 cannot do by
 * itself. While the server's loop runs, only the loop's thread may call this module.
 */
#pragma once

#include <event2/http.h>
#include <event2/listener.h>

struct connections;

/*
 * Starts to track the connections that `listener` accepts. It borrows its arguments. The caller owns the
 * result.
 */
struct connections *connections_new(struct event_base *loop, struct evhttp *http,
                                    struct evconnlistener *listener);

/* Frees the tracker, which may be NULL. Call it after evhttp_free() and before the loop is freed. */
void connections_free(struct connections *connections);

/* Extends the deadline of the request's connection, so that the client can read the answer and ask again. */
void connections_note_answer(struct connections *connections, struct evhttp_request *request);
