/*
 * Where results go: a stream, a file, or in continuous mode a directory. A snapshot is rendered on the main
 * thread and written on another, so no reader and no disk can hold up the main thread.
 */
#pragma once

#include "cli/options.h"

struct output;

/* Checks that the results can be written, and changes no file that exists. Borrows the options. */
struct output *output_open(const struct options *options, GError **error);

/* It does not wait. An output whose writer is stuck is left to the exit. */
void output_free(struct output *output);
DEFINE_SCOPED(output)

/*
 * Whether a snapshot can be written now. If not, it counts as skipped, and the user is told. A routine one
 * gives way to any earlier snapshot that is still being written, and an urgent one only to several.
 */
bool output_admits(struct output *output, bool is_urgent);

/* For a snapshot before the last. A failure is a warning, since each later snapshot holds all that this one
 * does. */
void output_write(struct output *output, const struct snapshot *snapshot);

/* Also closes a stream, so that its reader need not wait for the probes to come out. */
void output_write_last(struct output *output, const struct snapshot *snapshot);

/*
 * For a loop after output_write_last: returns whether to wait on. After one request to stop, it gives up on
 * an output that has taken nothing for some seconds. After two, it gives up at once.
 */
bool output_wait_briefly(struct output *output, unsigned stop_requests);

/* Whether the last snapshot was written. It fails with ERROR_CLOSED_PIPE if the reader has gone. */
bool output_finish(struct output *output, GError **error);

/* Whether a snapshot can be written before the last, with no change to how that one reads. */
bool output_takes_several(const struct output *output);

/* From now on a stream's snapshots are told apart as in continuous mode. */
bool output_start_series(struct output *output, GError **error);

bool output_is_pipe(const struct output *output);
bool output_is_terminal(const struct output *output);

/* Not after output_write_last. */
bool output_reader_is_gone(const struct output *output);
