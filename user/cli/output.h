/*
 * Delivers results to their destination: a stream, a file, or with -i a directory. Each snapshot is rendered
 * on the main thread and written on a writer thread, so a slow reader or disk cannot block the main thread.
 * Only the main thread calls this module.
 */
#pragma once

#include "cli/options.h"

struct output;

/*
 * Opens the destination and checks that it is writable, without changing any existing result. It borrows the
 * options. Returns an output that the caller owns, or NULL with `error` set.
 */
struct output *output_open(const struct options *options, GError **error);

/*
 * Frees the output, which may be NULL. If a snapshot is still being written, the writer thread still uses the
 * output, so it is not freed and the call returns at once.
 */
void output_free(struct output *output);
DEFINE_SCOPED(output)

/*
 * Returns whether a snapshot can be written now. If not, it counts the snapshot as skipped, and warns the
 * first time. A routine snapshot is skipped while any earlier one is still being written. An urgent one is
 * skipped only when several are waiting.
 */
bool output_accepts_snapshot(struct output *output, bool is_urgent);

/* Gives the later HTML reports these time ranges, which may be NULL. It borrows them. */
void output_set_ranges(struct output *output, const struct report_ranges *ranges);

/* Returns the writer of the results, which the output owns. */
struct writer *output_writer(const struct output *output);

/*
 * Renders a snapshot that is not the last, and queues it for writing. The caller keeps the snapshot. A
 * failure to write is only a warning, since each later snapshot covers everything that this one does.
 */
void output_write(struct output *output, const struct snapshot *snapshot);

/*
 * Like output_write(), for the last snapshot; output_finish() reports a failure. A stream is closed after the
 * write, so that its reader need not wait while the profiler detaches.
 */
void output_write_last(struct output *output, const struct snapshot *snapshot);

/*
 * Waits a short time for the writes to finish, and returns whether the caller should call it again. Use it
 * after output_write_last(). `stop_requests` is how many times the user has asked to stop. After one request,
 * it gives up on a destination that has accepted nothing for several seconds. After two, it gives up at once.
 */
bool output_wait_briefly(struct output *output, unsigned stop_requests);

/*
 * Warns of any snapshots that are missing, and returns whether the last one was written. If it was not, it
 * sets `error`, to ERROR_CLOSED_PIPE if the reader closed the pipe.
 */
bool output_finish(struct output *output, GError **error);

/*
 * Returns whether an extra snapshot can be written before the last without changing the form of the result.
 * That holds for files, and for a stream whose snapshots already have timestamps.
 */
bool output_takes_several(const struct output *output);

/*
 * Gives each later snapshot in a stream a timestamp, as -i does. Returns false and sets `error` if the
 * destination is a stream and the format allows only one snapshot in it.
 */
bool output_start_series(struct output *output, GError **error);

bool output_is_pipe(const struct output *output);
bool output_is_terminal(const struct output *output);

/*
 * Returns whether the stream's reader has closed it. Do not call it after output_write_last(), when the
 * writer thread may be closing the descriptor.
 */
bool output_reader_is_gone(const struct output *output);
