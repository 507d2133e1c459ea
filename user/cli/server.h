/*
 * The HTTP server of --listen. It has a thread of its own, so that no client can block the profiler. The main
 * thread renders each response, and responses are cached, so rendering takes a small share of its time
 * however many clients ask. Only the main thread calls this module.
 */
#pragma once

#include <event2/event.h>

#include "base/error.h"
#include "cli/address.h"
#include "report/report.h"

struct server_hooks {
    void *context;
    /* Returns a current snapshot, which the server frees. It is called on the main thread. */
    struct snapshot *(*snapshot)(void *context);
};

struct server;

/*
 * Binds the address, but answers no request yet. `page` chooses the view that the HTML report opens with. It
 * borrows the main thread's loop. Returns a server that the caller owns, or NULL with `error` set.
 */
struct server *server_new(struct event_base *main_loop, const struct address *address,
                          struct report_options page, struct server_hooks hooks, GError **error);

/* Stops the server's thread and frees the server, which may be NULL. */
void server_free(struct server *server);

/*
 * Prints the server's address and starts its thread. Call it once. It is separate from server_new() so that a
 * command can be forked before the thread exists.
 */
void server_start(struct server *server);
