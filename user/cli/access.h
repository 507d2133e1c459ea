/* Who may ask the HTTP server for what. The report shows source code, so it is not for every local user. */
#pragma once

#include <event2/http.h>

#include "base/error.h"

#define TOKEN_BYTES 16

struct access {
    bool is_loopback; /* the address that the server listens at */
    uid_t user;       /* who started the profiler, before any sudo */
    char token[2 * TOKEN_BYTES + 1];
};

/* Draws a new token. */
bool access_init(struct access *access, bool is_loopback, GError **error);

/* On loopback, a foreign Host means a web page that has pointed a name of its own at this machine. */
bool access_allows_host(const struct access *access, struct evhttp_request *request);

/* `token` is what the request gave, or NULL. */
bool access_allows_report(const struct access *access, struct evhttp_request *request, const char *token);
