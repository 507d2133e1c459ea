/*
 * Lines on stderr, from any thread. Whatever the target's text holds, each is one printable line. A writer's
 * thread writes them, so a stderr that nobody reads holds up nothing: lines past a limit are dropped and
 * counted.
 */
#pragma once

#include "base/writer.h"

void log_line(const char *format, ...) G_GNUC_PRINTF(1, 2);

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
