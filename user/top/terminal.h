/*
 * Takes the terminal over with ncurses, reads its keys, and gives it back. The view's thread calls these
 * functions, except where a comment says otherwise.
 */
#pragma once

#include "base/error.h"

/* Returns false and sets `error` unless stdin and stdout are a terminal that ncurses knows. For the main
 * thread. */
bool terminal_check(GError **error);

/* Makes a crash restore the terminal, and keeps Ctrl-Z from stopping the profiler. For the main thread. */
void terminal_catch_crashes(void);

/* Returns whether the screen could be set up. Call terminal_close() in either case. */
bool terminal_open(void);
void terminal_close(void);

/* Turns echo and line editing back on without writing to the terminal. Any thread may call it. */
void terminal_restore_modes(void);

struct key {
    enum {
        INPUT_NONE,
        INPUT_CHARACTER,
        INPUT_FUNCTION, /* `code` is one of ncurses's, such as KEY_UP or KEY_RESIZE */
        INPUT_GONE,     /* the terminal has hung up */
    } input;
    unsigned code;
};

/* Waits up to a tenth of a second for a key, or for a change of size. */
struct key terminal_next_key(void);
