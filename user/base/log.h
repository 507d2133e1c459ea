/*
 * Lines on stderr, from any thread. Whatever the target's text holds, each is one printable line. A writer's
 * thread writes them, so a stderr that nobody reads holds up nothing: lines past a limit are dropped and
 * counted.
 */
#pragma once

#include "base/writer.h"

enum log_level {
    LOG_LEVEL_DEFAULT, /* results, notes and warnings */
    LOG_LEVEL_INFO,    /* -v: each step of a run, such as an attach, a scan or a snapshot */
    LOG_LEVEL_DEBUG,   /* -vv: each poll, probe site and retry */
};

/* Call it before any other thread starts. */
void log_set_level(enum log_level level);

/* Prints a line at every level. It may wait a twentieth of a second for stderr. */
void log_line(const char *format, ...) G_GNUC_PRINTF(1, 2);

/*
 * Prints a line if the level is enabled, after the level's name and the seconds since log_set_level(). It
 * does not wait for stderr, so it may be called under the collect lock. Use the two macros below.
 */
void log_detail(enum log_level level, const char *format, ...) G_GNUC_PRINTF(2, 3);
#define log_info(...) log_detail(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_detail(LOG_LEVEL_DEBUG, __VA_ARGS__)

/* Text that is ready for the screen, such as a summary. It is never dropped. */
void log_text(GBytes *text);

/* For a terminal: a line that the next one, of either sort, replaces. */
void log_status(const char *text);
void log_clear_status(void);

/* The last two warnings, for a screen that is cleared. Takes the rows that they need from `rows`. */
char *log_latest_warnings(unsigned *rows);

/* Whether stderr is a terminal. Only the first call asks the file, which may be on a disk that hangs later.
 */
bool log_is_terminal(void);

/* The writer of stderr. Whatever else goes to the same file must use it too, to stay in order. */
struct writer *log_writer(void);

/* Before the exit. It waits for what is left, unless stderr has taken nothing for a few seconds. */
void log_flush(void);
