#include "cli/doctor_command.h"

#include <string.h>

#include "base/text.h"
#include "capture/doctor_host.h"
#include "capture/doctor_target.h"
#include "capture/find_python.h"
#include "cli/terminal.h"
#include "report/screen.h"

#define MARK_COLUMNS 6
#define TOPIC_COLUMNS 13

static const struct {
    const char *mark, *style;
} outcomes[] = {
    [OUTCOME_OK] = {"ok", STYLE_GREEN},
    [OUTCOME_NOTE] = {"note", STYLE_YELLOW},
    [OUTCOME_FAILED] = {"FAIL", STYLE_RED},
};

static void start_row(struct screen *screen, const char *label)
{
    screen_row(screen, 0);
    screen_put(screen, STYLE_FAINT, "%*s ", MARK_COLUMNS + TOPIC_COLUMNS - 1, label);
}

/* Adds text to the current row, and wraps it at spaces into rows that line up with its start. */
static void put_words(struct screen *screen, const char *text)
{
    g_autoptr(GString) printable = g_string_new(NULL);
    append_printable(printable, text, "");
    g_auto(GStrv) words = g_strsplit(printable->str, " ", 0);
    for (char **word = words; *word; word++) {
        if (word > words && text_columns(*word) >= screen_columns_left(screen))
            start_row(screen, "");
        else if (word > words)
            screen_put(screen, STYLE_PLAIN, " ");
        g_autoptr(GString) fitted = g_string_new(*word);
        clip_middle(fitted, screen_columns_left(screen));
        screen_put(screen, STYLE_PLAIN, "%s", fitted->str);
    }
}

static void put_fix(struct screen *screen, const char *label, const char *text)
{
    if (!text)
        return;
    start_row(screen, label);
    put_words(screen, text);
}

/* Adds the rows of one check. Unless the check passed, what follows the first "; " in its text is the fix. */
static void put_check(struct screen *screen, const struct check *check)
{
    g_auto(GStrv) parts = g_strsplit(check->text, "; ", check->outcome == OUTCOME_OK ? 1 : 2);
    screen_row(screen, 0);
    screen_put(screen, outcomes[check->outcome].style, "%-*s", MARK_COLUMNS, outcomes[check->outcome].mark);
    screen_put(screen, STYLE_BOLD, "%-*s", TOPIC_COLUMNS, check->topic);
    put_words(screen, parts[0]);
    put_fix(screen, "fix:", parts[1]);
    put_fix(screen, "docker:", check->docker);
    put_fix(screen, "Kubernetes:", check->kubernetes);
}

int doctor_command(const struct options *options)
{
    struct bpf_settings settings = options->settings.bpf;
    settings.links_to_threads = any_main_thread_has_exited(options->pids);
    g_autoptr(GArray) checks = doctor_result_new();
    scoped(bpf_handle) bpf = check_host(checks, settings);
    for (guint i = 0; i < options->pids->len; i++)
        check_target(checks, g_array_index(options->pids, pid_t, i), bpf, settings);

    struct report_options display = terminal_options(isatty(STDOUT_FILENO) ? STDOUT_FILENO : -1, options);
    scoped(screen) screen = screen_new(&display);
    bool would_work = true;
    for (guint i = 0; i < checks->len; i++) {
        put_check(screen, &g_array_index(checks, struct check, i));
        would_work &= g_array_index(checks, struct check, i).outcome != OUTCOME_FAILED;
    }
    screen_row(screen, 0);
    screen_row(screen, 0);
    screen_put(screen, STYLE_BOLD, "Attaching %s%s.", settings.injects ? "with --inject " : "",
               would_work ? "would work" : "would fail");
    if (would_work && !options->pids->len)
        screen_put(screen, STYLE_PLAIN, " Give -p PID to check a process too.");
    screen_write(screen, stdout);
    return would_work ? EXIT_SUCCESS : EXIT_FAILURE;
}
