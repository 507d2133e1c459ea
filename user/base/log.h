/*
 * Writes messages to stderr. Any thread may call these functions, except where a comment says otherwise.
 *
 * A message may contain text from the target, so each is escaped to a single printable line. A background
 * thread does the writing, so a stderr that nobody reads blocks no other thread. Once 1,024 lines are
 * waiting, further lines are dropped, and a later warning says how many.
 */
#pragma once

#include "base/writer.h"

enum log_level {
    LOG_LEVEL_DEFAULT, /* results, notes and warnings */
    LOG_LEVEL_INFO,    /* -v: each step of a run, such as an attach, a scan or a snapshot */
    LOG_LEVEL_DEBUG,   /* -vv: each poll, probe site and retry */
};

/* Sets how much log_detail() prints. Call it before any other thread starts. */
void log_set_level(enum log_level level);

/*
 * Prints a line at every log level. It may wait up to 50 ms for the line to be written, so a thread that
 * holds the collect lock should post to a message queue instead.
 */
void log_line(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Like log_line(), but prints only with -v. It is for figures about the run that are not warnings. */
void log_verbose(const char *format, ...) G_GNUC_PRINTF(1, 2);

/*
 * Prints a line if the level is enabled, after the level's name and the seconds since log_set_level(). It
 * does not wait for stderr, so it may be called under the collect lock. Use the two macros below.
 */
void log_detail(enum log_level level, const char *format, ...) G_GNUC_PRINTF(2, 3);
#define log_info(...) log_detail(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_detail(LOG_LEVEL_DEBUG, __VA_ARGS__)

/*
 * Prints text that is already formatted for the screen, such as a summary. The text is not escaped, and is
 * never dropped.
 */
void log_text(GBytes *text);

/*
 * Shows a status line, which the next status line or message replaces. Call it only if stderr is a terminal.
 * It does nothing while earlier output is still waiting to be written.
 */
void log_status(const char *text);

/*
 * Shows how far some long work has got, or ends that if `text` is NULL. The text follows the status line if
 * there is one. It does nothing unless log_allow_progress() has been called.
 */
void log_progress(const char *text);

/* Turns log_progress() on if stderr is a terminal. Call it before any other thread starts. */
void log_allow_progress(void);

/* Erases the status line, if one is shown. */
void log_clear_status(void);

/*
 * Returns the last two warnings, so that they can be shown again after the screen is cleared. The caller
 * frees the text. `*rows` is the height of the screen: it is reduced by the rows that the warnings need, but
 * not below 1.
 */
char *log_latest_warnings(unsigned *rows);

/*
 * Returns whether stderr is a terminal. The first answer is cached, because stderr may be a file on a disk
 * that hangs later.
 */
bool log_is_terminal(void);

/*
 * Returns the writer of stderr, which is never freed. Any other output to the same file must go through it
 * too, to stay in order with the messages.
 */
struct writer *log_writer(void);

/*
 * Waits until all output is written, or until stderr has accepted nothing for two seconds. Call it before the
 * program exits.
 */
void log_flush(void);
