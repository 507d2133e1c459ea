#include "top/top.h"

#include <stdatomic.h>

#include "base/units.h"
#include "recording/directory.h"
#include "recording/recording.h"
#include "report/report.h"
#include "top/draw.h"
#include "top/keys.h"
#include "top/terminal.h"

#define STACK_NODES_MAX 16000000
#define CLOSING_US (2LL * G_USEC_PER_SEC)
#define HOLDING_POLL_US 10000

struct update {
    GBytes *recording;
    enum top_source source;
};

/* The writers that it holds back may still look at it at the exit, so it is static. */
static struct top {
    struct top_settings settings;
    struct writer *writer; /* the view is its only task */
    bool is_open;
    _Atomic(struct update *) update; /* the newest that the view has not taken yet */
    _Atomic bool must_close, has_closed;
} only_top;

static void update_free(struct update *update)
{
    if (update)
        g_bytes_unref(update->recording);
    g_free(update);
}
DEFINE_SCOPED(update)

static bool take_update(struct top *top, struct top_state *state)
{
    scoped(update) update = atomic_exchange(&top->update, NULL);
    if (!update)
        return false;
    g_autoptr(GError) error = NULL;
    scoped(stack_table) stacks = stack_table_new(STACK_NODES_MAX);
    struct snapshot *snapshot = recording_parse(update->recording, stacks, &error);
    if (snapshot)
        top_state_set_snapshot(state, snapshot, g_steal_pointer(&stacks), update->source);
    else
        g_string_printf(state->message, "The view is out of date, because the snapshot cannot be read: %s",
                        error->message);
    return true;
}

static void save(struct top *top, struct top_state *state)
{
    g_autofree char *moment = format_utc_time(state->snapshot->time_us / 1000, MOMENT_PATTERN);
    g_autofree char *path = g_strconcat("pyheapbpf-", moment, RECORDING_EXTENSION, NULL);
    g_autoptr(GBytes) recording = report_render(write_pprof, state->snapshot, &(struct report_options){0});
    g_autoptr(GError) error = NULL;
    if (top->settings.save(top->writer, path, recording, &error))
        g_string_printf(state->message, "Saved %s", path);
    else
        g_string_assign(state->message, error->message);
}

static void run_view(struct writer *writer G_GNUC_UNUSED, void *context)
{
    struct top *top = context;
    scoped(top_state) state = top_state_new(top->settings.view, top->settings.shows_holders);
    enum key_result result = terminal_open() ? KEY_RESULT_REDRAW : KEY_RESULT_QUIT;
    while (result != KEY_RESULT_QUIT && !top->must_close) {
        if (result == KEY_RESULT_SAVE)
            save(top, state);
        if (take_update(top, state) | (result != KEY_RESULT_NONE))
            top_draw(state);
        result = top_handle_key(state, terminal_next_key());
    }
    terminal_close();
    top->has_closed = true;
}

struct top *top_new(struct top_settings settings, GError **error)
{
    if (!terminal_check(error))
        return NULL;
    only_top.settings = settings;
    only_top.writer = writer_new();
    return &only_top;
}

void top_free(struct top *top)
{
    top->must_close = true;
    if (writer_wait(top->writer, CLOSING_US))
        writer_free(g_steal_pointer(&top->writer));
    else
        terminal_restore_modes();
    top->has_closed = true;
    update_free(atomic_exchange(&top->update, NULL));
}

void top_show(struct top *top, GBytes *recording, enum top_source source)
{
    update_free(
        atomic_exchange(&top->update, g_memdup2(&(struct update){recording, source}, sizeof(struct update))));
    if (top->is_open)
        return;
    top->is_open = true;
    terminal_catch_crashes();
    writer_push(top->writer, run_view, top);
}

static void wait_for_view(struct writer *writer G_GNUC_UNUSED, void *top)
{
    while (!top_has_closed(top))
        g_usleep(HOLDING_POLL_US);
}

void top_hold_back(struct top *top, struct writer *writer)
{
    writer_push(writer, wait_for_view, top);
}

bool top_has_closed(struct top *top)
{
    return top->has_closed;
}
