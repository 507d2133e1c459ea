#include "cli/server.h"

#include <assert.h>
#include <errno.h>
#include <sys/eventfd.h>

#include <event2/buffer.h>
#include <event2/keyvalq_struct.h>

#include "base/duty_cycle.h"
#include "base/log.h"
#include "base/thread.h"
#include "cli/access.h"
#include "cli/connections.h"

#define HEADER_BYTES_MAX (16 << 10)
#define BACKLOG 256
#define STATUS_FORBIDDEN 403
/* A response is reused for a second, or for 40 times as long as it took to render if that is longer. */
static const struct duty_limit rendering_limit = {.idle_ratio = 40, .idle_us_min = G_USEC_PER_SEC};

static const struct route {
    const char *path, *content_type;
    report_writer *write;
    enum view view;
} routes[] = {
    {"/", "text/html; charset=utf-8", write_html, VIEW_LIVE},
    {"/page-data", "application/json", write_page_data, VIEW_LIVE},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", write_metrics, VIEW_LIVE},
    {"/debug/pprof/heap", "application/octet-stream", write_heap_profile, VIEW_LIVE},
    {"/debug/pprof/allocs", "application/octet-stream", write_heap_profile, VIEW_ALLOC},
};

struct response {
    GBytes *body;
    struct duty_cycle rendering;
};

struct server {
    struct server_hooks hooks;
    struct report_options page;
    struct address address;
    struct access access;
    GThread *thread;

    /*
     * The server's thread pushes a route onto `requests` and writes to `wake_fd`. The main thread renders the
     * route and pushes a struct response onto `responses`. A response without a body means that the server is
     * stopping.
     */
    GAsyncQueue *requests, *responses;
    int wake_fd, stop_fd;
    struct event *wake, *stop;

    /* While the server's thread runs, no other thread uses these members. */
    struct event_base *loop;
    struct evhttp *http;
    struct connections *connections;
    struct response cache[G_N_ELEMENTS(routes)];
    bool is_stopping;
};

static void response_free(gpointer response)
{
    g_bytes_unref(((struct response *)response)->body);
    g_free(response);
}

/* The report and its data show source code and the names of variables. */
static bool is_report(const struct route *route)
{
    return route->write == write_html || route->write == write_page_data;
}

static GBytes *make_body(struct server *server, const struct route *route)
{
    scoped(snapshot) snapshot = server->hooks.snapshot(server->hooks.context);
    struct report_options options =
        is_report(route) ? server->page : (struct report_options){.view = route->view};
    options.shows_holders &= snapshot->holders != NULL;
    return report_render(route->write, snapshot, &options);
}

/* Runs on the main thread, and renders one response. */
static void on_render_request(evutil_socket_t fd, short what G_GNUC_UNUSED, void *context)
{
    struct server *server = context;
    eventfd_read(fd, &(eventfd_t){0});
    gint64 started_us = g_get_monotonic_time();
    const struct route *route = g_async_queue_pop(server->requests);
    struct response response = {.body = make_body(server, route)};
    response.rendering = duty_cycle_since(started_us);
    log_debug("rendered %s in %.3f s", route->path, (double)response.rendering.work_us / G_USEC_PER_SEC);
    g_async_queue_push(server->responses, g_memdup2(&response, sizeof(response)));
}

/*
 * Returns the route's cached body, after waiting for the main thread to render it again if it is too old.
 * Returns NULL if the server is stopping and the body could not be renewed.
 */
static GBytes *fresh_body(struct server *server, const struct route *route)
{
    struct response *response = &server->cache[route - routes];
    if (duty_cycle_is_due(response->rendering, rendering_limit) && !server->is_stopping) {
        g_async_queue_push(server->requests, (gpointer)route);
        eventfd_write(server->wake_fd, 1);
        g_autofree struct response *rendered = g_async_queue_pop(server->responses);
        g_bytes_unref(response->body);
        *response = *rendered;
        server->is_stopping = !response->body;
    }
    return response->body;
}

static void release_body(const void *data G_GNUC_UNUSED, size_t bytes G_GNUC_UNUSED, void *body)
{
    g_bytes_unref(body);
}

static void reply(struct evhttp_request *request, int status, const char *content_type, GBytes *body)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    g_autofree char *length = g_strdup_printf("%zu", g_bytes_get_size(body));
    evhttp_add_header(headers, "Content-Type", content_type);
    evhttp_add_header(headers, "Content-Length", length);
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Referrer-Policy", "no-referrer");
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add_reference(evhttp_request_get_output_buffer(request), g_bytes_get_data(body, NULL),
                               g_bytes_get_size(body), release_body, g_bytes_ref(body));
    evhttp_send_reply(request, status, NULL, NULL);
}

static void refuse(struct evhttp_request *request, int status, const char *reason)
{
    g_autoptr(GBytes) body = g_string_free_to_bytes(g_string_append_c(g_string_new(reason), '\n'));
    /* This header makes `go tool pprof` show the reason. */
    evhttp_add_header(evhttp_request_get_output_headers(request), "X-Go-Pprof", "1");
    reply(request, status, "text/plain; charset=utf-8", body);
}

static void respond(struct server *server, struct evhttp_request *request)
{
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const struct route *route = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(routes); i++)
        route = g_strcmp0(evhttp_uri_get_path(uri), routes[i].path) == 0 ? &routes[i] : route;
    const char *query = evhttp_uri_get_query(uri);
    g_autoptr(GHashTable) parameters =
        query ? g_uri_parse_params(query, -1, "&", G_URI_PARAMS_NONE, NULL) : NULL;
    const char *token = parameters ? g_hash_table_lookup(parameters, "token") : NULL;
    if (!access_allows_host(&server->access, request))
        refuse(request, STATUS_FORBIDDEN, "this server is on loopback; ask for it as localhost or 127.0.0.1");
    else if (!route)
        refuse(request, HTTP_NOTFOUND,
               "there are only /, /metrics, /debug/pprof/heap and /debug/pprof/allocs");
    else if (is_report(route) && !access_allows_report(&server->access, request, token))
        refuse(request, STATUS_FORBIDDEN,
               "the report shows source code; open the address with ?token= that pyheapbpf printed at its "
               "start");
    /*
     * With seconds=, Go's runtime answers with the change over that time. A client would mistake totals for
     * such a change.
     */
    else if (parameters && g_hash_table_contains(parameters, "seconds"))
        refuse(request, HTTP_BADREQUEST,
               "each profile covers everything since the attach; leave out seconds=, and subtract an earlier "
               "profile with pprof -base");
    else if (!fresh_body(server, route))
        refuse(request, HTTP_SERVUNAVAIL, "the profiler is stopping");
    else
        reply(request, HTTP_OK, route->content_type, server->cache[route - routes].body);
}

static void on_request(struct evhttp_request *request, void *context)
{
    struct server *server = context;
    connections_note_answer(server->connections, request);
    respond(server, request);
}

static void on_stop(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *loop)
{
    event_base_loopbreak(loop);
}

static gpointer serve(gpointer loop)
{
    thread_block_signals();
    event_base_dispatch(loop);
    return NULL;
}

static bool listen_at(struct server *server, GError **error)
{
    struct sockaddr *socket = (struct sockaddr *)&server->address.socket;
    struct evconnlistener *listener = evconnlistener_new_bind(
        server->loop, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE, BACKLOG,
        socket, (int)server->address.length);
    if (!listener) {
        const char *cause = g_strerror(errno);
        g_autofree char *url = address_url(&server->address);
        return fail(error, "cannot listen at %s: %s; give --listen another address", url, cause);
    }
    getsockname(evconnlistener_get_fd(listener), socket, &server->address.length);
    evhttp_bind_listener(server->http, listener);
    evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(server->http, HEADER_BYTES_MAX);
    evhttp_set_max_body_size(server->http, 0);
    evhttp_set_gencb(server->http, on_request, server);
    server->connections = connections_new(server->loop, server->http, listener);
    return true;
}

struct server *server_new(struct event_base *main_loop, const struct address *address,
                          struct report_options page, struct server_hooks hooks, GError **error)
{
    struct server *server = g_new(struct server, 1);
    *server = (struct server){hooks,
                              page,
                              *address,
                              .requests = g_async_queue_new(),
                              g_async_queue_new_full(response_free),
                              eventfd(0, EFD_CLOEXEC),
                              eventfd(0, EFD_CLOEXEC),
                              .loop = event_base_new()};
    server->wake = event_new(main_loop, server->wake_fd, EV_READ | EV_PERSIST, on_render_request, server);
    server->stop = event_new(server->loop, server->stop_fd, EV_READ, on_stop, server->loop);
    server->http = evhttp_new(server->loop);
    if (!access_init(&server->access, address_is_loopback(address), error) || !listen_at(server, error))
        g_clear_pointer(&server, server_free);
    return server;
}

void server_free(struct server *server)
{
    if (!server)
        return;
    if (server->thread) {
        /* This releases the server's thread if it is waiting for a response. */
        g_async_queue_push(server->responses, g_new0(struct response, 1));
        eventfd_write(server->stop_fd, 1);
        g_thread_join(server->thread);
    }
    evhttp_free(server->http);
    connections_free(server->connections);
    for (size_t i = 0; i < G_N_ELEMENTS(routes); i++)
        g_bytes_unref(server->cache[i].body);
    event_free(server->stop);
    event_free(server->wake);
    event_base_free(server->loop);
    close_fd(&server->stop_fd);
    close_fd(&server->wake_fd);
    g_async_queue_unref(server->responses);
    g_async_queue_unref(server->requests);
    g_free(server);
}

void server_start(struct server *server)
{
    assert(!server->thread);
    g_autofree char *url = address_url(&server->address);
    log_line("listening at %s with the report at %s?token=%s", url, url, server->access.token);
    if (!server->access.is_loopback)
        log_line(
            "note: anyone who can connect sees the job's function names and paths, and nothing is encrypted");
    event_add(server->wake, NULL);
    event_add(server->stop, NULL);
    server->thread = g_thread_new("server", serve, server->loop);
}
