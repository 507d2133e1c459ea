/*
 * How functions report failure. A function that can fail returns false or NULL and sets a GError, which its
 * caller owns. The message is one sentence for the user: what failed, on what, and what to do. A caller that
 * does not want the message passes NULL for the `GError **`. Any thread may call these functions.
 */
#pragma once

#include <stdbool.h>

#include <glib.h>

/* A failure has a kind of its own only if some caller handles it differently from the others. */
enum error_kind {
    ERROR_FAILED,      /* any other failure */
    ERROR_NOT_PYTHON,  /* the process is not Python, though it may still exec or load an interpreter */
    ERROR_NO_PROCESS,  /* the process does not exist, or has exited */
    ERROR_DENIED,      /* the profiler lacks a permission */
    ERROR_BUSY,        /* the cause is temporary, so a retry may succeed */
    ERROR_TOO_SHORT,   /* the warm-up has left nothing of a run */
    ERROR_CLOSED_PIPE, /* the reader of an output has closed it */
};

/*
 * Sets `*error`, which must not be set already, to a new error of kind ERROR_FAILED. Returns false, so that a
 * function can end with `return fail(...)`.
 */
bool fail(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Like fail(), for an error of the given kind. */
bool fail_as(GError **error, enum error_kind kind, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Returns whether `error` is of this kind. Returns false if `error` is NULL. */
bool error_is(const GError *error, enum error_kind kind);
