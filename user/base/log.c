#include "base/log.h"

#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define ERASE_LINE "\r\033[K"
#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"

#define ASSUMED_COLUMNS 80
#define WAITING_LINES_MAX 1024
/* A status line is soon repeated, but a step of progress is not, so it may wait behind a few others. */
#define WAITING_PROGRESS_MAX 8
/*
 * If stderr is keeping up, a caller waits this long for its line to be written. The line then appears before
 * the effects of whatever the caller does next.
 */
#define WRITE_WAIT_US (G_USEC_PER_SEC / 20)
#define FLUSH_TIMEOUT_US (2LL * G_USEC_PER_SEC)

/* Protects the variables after it, except the last three, which are set before other threads start. */
static GMutex lock;
static bool status_is_shown;
static char *status, *progress; /* the two parts of the status line; each may be NULL */
static unsigned dropped_lines;
static char *latest_warnings[2];
static enum log_level enabled_level;
static gint64 started_us;
static bool shows_progress;

struct writer *log_writer(void)
{
    static struct writer *writer;
    if (g_once_init_enter(&writer))
        g_once_init_leave(&writer, writer_new());
    return writer;
}

static void write_text(struct writer *writer, void *text)
{
    writer_write(writer, STDERR_FILENO, text, strlen(text));
    g_free(text);
}

/* Queues `text` for writing, and frees it. The caller holds the lock. */
static void push(char *text, bool is_status)
{
    writer_push(log_writer(), write_text, g_strconcat(status_is_shown ? ERASE_LINE : "", text, NULL));
    status_is_shown = is_status;
    g_free(text);
}

/*
 * Like push(), and then waits briefly for the write, unless stderr is already behind. The lock is released
 * during the wait, so that the wait delays no other thread.
 */
static void push_and_wait(char *text, bool is_status)
{
    bool keeps_up = !writer_pending(log_writer());
    push(text, is_status);
    g_mutex_unlock(&lock);
    if (keeps_up)
        writer_wait(log_writer(), WRITE_WAIT_US);
    g_mutex_lock(&lock);
}

static void report_dropped_lines(void)
{
    if (dropped_lines)
        push(g_strdup_printf("warning: %u lines were dropped while stderr was not being read\n",
                             dropped_lines),
             false);
    dropped_lines = 0;
}

void log_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    g_autoptr(GString) line = g_string_new(NULL);
    append_printable(line, text, "");
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    if (g_str_has_prefix(text, "warning")) {
        g_free(latest_warnings[0]);
        latest_warnings[0] = latest_warnings[1];
        latest_warnings[1] = g_strdup(line->str);
    }
    if (writer_pending(log_writer()) >= WAITING_LINES_MAX) {
        dropped_lines++;
        return;
    }
    report_dropped_lines();
    push_and_wait(g_strconcat(line->str, "\n", NULL), false);
}

void log_verbose(const char *format, ...)
{
    if (enabled_level == LOG_LEVEL_DEFAULT)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    log_line("%s", text);
}

void log_set_level(enum log_level level)
{
    enabled_level = level;
    started_us = g_get_monotonic_time();
}

void log_detail(enum log_level level, const char *format, ...)
{
    if (level > enabled_level)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    GString *line = g_string_new(NULL);
    g_string_printf(line, "%s: [%.3f] ", level == LOG_LEVEL_INFO ? "info" : "debug",
                    (double)(g_get_monotonic_time() - started_us) / G_USEC_PER_SEC);
    append_printable(line, text, "");
    g_autofree char *whole = g_string_free(g_string_append_c(line, '\n'), FALSE);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    /* Half of the queue stays free for warnings. */
    if (writer_pending(log_writer()) >= WAITING_LINES_MAX / 2)
        dropped_lines++;
    else
        push(g_steal_pointer(&whole), false);
}

void log_text(GBytes *text)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    push_and_wait(g_strndup(g_bytes_get_data(text, NULL), g_bytes_get_size(text)), false);
}

char *log_latest_warnings(unsigned *rows)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(latest_warnings); i++) {
        if (!latest_warnings[i])
            continue;
        g_string_append_printf(text, "%s\n", latest_warnings[i]);
        *rows -= MIN(text_columns(latest_warnings[i]) / ASSUMED_COLUMNS + 1, *rows - 1);
    }
    return g_string_free(text, FALSE);
}

/* The caller holds the lock. */
static void show_status(unsigned waiting_max)
{
    if (writer_pending(log_writer()) <= waiting_max)
        push_and_wait(g_strdup_printf("%s" WRAP_OFF "%s%s%s" WRAP_ON, status_is_shown ? "" : ERASE_LINE,
                                      status ? status : "", status && progress ? "  " : "",
                                      progress ? progress : ""),
                      true);
}

void log_status(const char *text)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    g_free(status);
    status = g_strdup(text);
    show_status(0);
}

void log_allow_progress(void)
{
    shows_progress = log_is_terminal();
}

void log_progress(const char *text)
{
    if (!shows_progress)
        return;
    g_autoptr(GString) printable = g_string_new(NULL);
    append_printable(printable, text ? text : "", "");
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    g_free(progress);
    progress = text ? g_strdup(printable->str) : NULL;
    if (status || progress)
        show_status(WAITING_PROGRESS_MAX);
    else if (status_is_shown)
        push_and_wait(g_strdup(""), false);
}

void log_clear_status(void)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    g_clear_pointer(&status, g_free);
    if (status_is_shown)
        push_and_wait(g_strdup(""), false);
}

static gpointer check_terminal(gpointer unused G_GNUC_UNUSED)
{
    return GINT_TO_POINTER(isatty(STDERR_FILENO));
}

bool log_is_terminal(void)
{
    static GOnce once = G_ONCE_INIT;
    return g_once(&once, check_terminal, NULL) != NULL;
}

void log_flush(void)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    report_dropped_lines();
    while (!writer_wait(log_writer(), WRITE_WAIT_US) && writer_stalled_us(log_writer()) < FLUSH_TIMEOUT_US)
        continue;
}
