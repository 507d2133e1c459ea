#include "cli/live_view.h"

#include <math.h>

#include "base/duty_cycle.h"
#include "cli/result_file.h"
#include "cli/stop_signals.h"

#define POLL_US (G_USEC_PER_SEC / 50)
#define IDLE_RATIO 20

struct live_view {
    struct top *top;
    struct duty_limit limit;
    struct duty_cycle rendering;
};

static bool save(struct writer *writer, const char *path, GBytes *contents, GError **error)
{
    return result_file_write(writer, path, contents, &(uint64_t){0}, error);
}

struct live_view *live_view_new(const struct options *options, GError **error)
{
    result_file_look_up_owner();
    struct top *top = top_new(
        (struct top_settings){options->view, options->has_view && options->shows_holders, save}, error);
    if (!top)
        return NULL;
    double seconds = options->refresh_seconds ? options->refresh_seconds : 1;
    struct live_view view = {top,
                             .limit = {IDLE_RATIO, .idle_us_min = llround(0.9 * seconds * G_USEC_PER_SEC)}};
    return g_memdup2(&view, sizeof(view));
}

void live_view_free(struct live_view *view)
{
    if (view)
        top_free(view->top);
    g_free(view);
}

void live_view_hold_back(struct live_view *view, struct writer *writer)
{
    top_hold_back(view->top, writer);
}

bool live_view_is_due(const struct live_view *view)
{
    return duty_cycle_is_due(view->rendering, view->limit);
}

void live_view_show(struct live_view *view, const struct snapshot *snapshot, enum top_source source)
{
    gint64 started_us = g_get_monotonic_time();
    if (!view->rendering.ended_us && log_is_terminal()) {
        log_clear_status();
        writer_wait(log_writer(), 10 * POLL_US);
        top_hold_back(view->top, log_writer());
    }
    top_show(view->top, report_render(write_pprof, snapshot, &(struct report_options){0}), source);
    view->rendering = duty_cycle_since(started_us);
}

bool live_view_has_closed(const struct live_view *view)
{
    return top_has_closed(view->top);
}

void live_view_wait(struct live_view *view)
{
    while (!top_has_closed(view->top) && !stop_signals_count())
        g_usleep(POLL_US);
}
