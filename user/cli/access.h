/*
 * Decides which HTTP requests the server may answer. The HTML report shows source code, so even on a loopback
 * address it is not open to every local user. A struct access never changes after access_init(), so any
 * thread may read it.
 */
#pragma once

#include <event2/http.h>

#include "base/error.h"

#define TOKEN_BYTES 16

struct access {
    bool is_loopback;                /* the server listens at a loopback address */
    uid_t user;                      /* the user who started the profiler, or who ran sudo to start it */
    char token[2 * TOKEN_BYTES + 1]; /* in hexadecimal */
};

/*
 * Fills in `access` with a new random token. Returns false and sets `error` if the kernel gives no random
 * bytes. Only the main thread may call it.
 */
bool access_init(struct access *access, bool is_loopback, GError **error);

/*
 * Returns false if the server is on loopback and the request's Host header names something else. Such a
 * request can come from a web page that has pointed its own name at this machine (DNS rebinding).
 */
bool access_allows_host(const struct access *access, struct evhttp_request *request);

/*
 * Returns whether the request may see the HTML report: it has the right token, or it comes over loopback from
 * root or from the profiler's user. `token` is the one in the request, or NULL.
 */
bool access_allows_report(const struct access *access, struct evhttp_request *request, const char *token);
