#include "cli/output.h"

#include <assert.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>

#include "base/log.h"
#include "base/units.h"
#include "cli/result_file.h"
#include "cli/terminal.h"
#include "recording/directory.h"

#define CLEAR_SCREEN "\033[H\033[J"
#define WAITING_SNAPSHOTS_MAX 4
/*
 * The main thread waits this long for a write, unless the output is already behind, so that the notes about a
 * snapshot appear after it.
 */
#define ORDER_US (G_USEC_PER_SEC / 4)
#define POLL_US (G_USEC_PER_SEC / 20)
/*
 * After a stop signal, an output that accepts nothing for this long is abandoned. A disk gets longer, since
 * one fsync can take seconds on a machine that is swapping.
 */
#define STREAM_STALL_US (2LL * G_USEC_PER_SEC)
#define DISK_STALL_US (10LL * G_USEC_PER_SEC)

struct output {
    const struct options *options;
    struct writer *writer;
    int fd;      /* the stream; -1 when each result is a file of its own */
    mode_t type; /* the S_IFMT bits of the stream; 0 if there is no stream */
    bool is_terminal;
    bool is_series;  /* the stream gets several snapshots */
    int64_t last_ms; /* the timestamp of the previous snapshot, since the epoch */
    const struct report_ranges *ranges;
    unsigned skipped;
    bool has_announced_wait;

    /* The writer thread uses these members. It must not use `options`, which it may outlive. */
    char *path;                           /* NULL for stdout */
    struct snapshot_directory *directory; /* NULL without -i and -o */
    _Atomic unsigned pending, failed;     /* counts of snapshots */
    _Atomic bool reader_is_gone;
    GError *last_error; /* of the last snapshot; the main thread may read it once `pending` is 0 */
};

/* One rendered snapshot, which the main thread hands to the writer thread. */
struct delivery {
    struct output *output;
    GPtrArray *contents; /* of GBytes */
    GPtrArray *paths;    /* one for each of `contents`; empty if they go to the stream */
    bool is_last;
};

static const char *name_of(const struct output *output)
{
    return output->path ? output->path : "stdout";
}

static char *path_in_directory(const struct output *output, const char *name, const struct format *format)
{
    return g_strconcat(output->path, "/", name, format->extension, NULL);
}

static bool open_directory(struct output *output, GError **error)
{
    g_autofree char *latest = path_in_directory(output, LATEST_NAME, output->options->format);
    if (!result_directory_make(output->path, error) || !result_file_check(latest, output->path, error))
        return false;
    output->directory =
        snapshot_directory_open(output->path, output->options->keep_bytes, format_extensions());
    output->last_ms = snapshot_directory_newest_ms(output->directory);
    return true;
}

static bool open_destination(struct output *output, GError **error)
{
    const char *path = output->path;
    if (!path) {
        int flags = fcntl(STDOUT_FILENO, F_GETFL);
        if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
            return fail(error, "stdout is not open for writing; redirect it, or use -o FILE");
        if (output->options->format == &pprof_format && isatty(STDOUT_FILENO))
            return fail(error, "pprof is not text; redirect it, or use -o heap.pb.gz");
        output->fd = STDOUT_FILENO;
        return true;
    }
    if (output->options->interval_seconds)
        return open_directory(output, error);
    if (g_file_test(path, G_FILE_TEST_IS_DIR) || g_str_has_suffix(path, "/"))
        return fail(error, "%s names a directory; give -o a file, or add -i for a snapshot every interval",
                    path);
    /* A regular file is replaced atomically. Anything else is written in place, as a stream. */
    struct stat status;
    if (lstat(path, &status) != 0 || S_ISREG(status.st_mode))
        return result_file_check(path, path, error);
    output->fd = result_file_open_in_place(path, error);
    return output->fd >= 0;
}

struct output *output_open(const struct options *options, GError **error)
{
    scoped(output) output = g_new0(struct output, 1);
    output->options = options;
    output->fd = -1;
    output->path = g_strdup(options->output);
    output->is_series = options->interval_seconds > 0;
    if (!open_destination(output, error))
        return NULL;
    struct stat stream = {0}, log;
    bool is_stderr = fstat(output->fd, &stream) == 0 && fstat(STDERR_FILENO, &log) == 0 &&
                     stream.st_dev == log.st_dev && stream.st_ino == log.st_ino;
    /*
     * Results that go to the same file as stderr share its writer, so that they stay in order with the notes.
     */
    output->writer = is_stderr ? log_writer() : writer_new();
    output->type = stream.st_mode & S_IFMT;
    output->is_terminal = isatty(output->fd);
    return g_steal_pointer(&output);
}

void output_free(struct output *output)
{
    if (!output || output->pending)
        return;
    if (output->writer && output->writer != log_writer()) {
        while (!writer_wait(output->writer, POLL_US))
            continue;
        writer_free(output->writer);
    }
    close_fd(&output->fd);
    snapshot_directory_free(output->directory);
    g_clear_error(&output->last_error);
    g_free(output->path);
    g_free(output);
}

static bool deliver_to_stream(struct writer *writer, const struct delivery *delivery, GError **error)
{
    const struct output *output = delivery->output;
    /*
     * This empties a file that -o reached through a symbolic link. It fails harmlessly on a device or a pipe.
     */
    if (output->path)
        (void)!ftruncate(output->fd, 0);
    for (guint i = 0; i < delivery->contents->len; i++) {
        GBytes *part = delivery->contents->pdata[i];
        if (!writer_write(writer, output->fd, g_bytes_get_data(part, NULL), g_bytes_get_size(part)))
            return cannot_write(error, output->path ? output->path : "to stdout");
    }
    return true;
}

static bool deliver_to_files(struct writer *writer, const struct delivery *delivery, GError **error)
{
    assert(delivery->paths->len == delivery->contents->len);
    struct snapshot_directory *directory = delivery->output->directory;
    if (directory)
        snapshot_directory_make_room(directory);
    uint64_t written_bytes = 0;
    bool is_written = true;
    for (guint i = 0; i < delivery->contents->len && is_written; i++)
        is_written = result_file_write(writer, delivery->paths->pdata[i], delivery->contents->pdata[i],
                                       &written_bytes, error);
    if (directory)
        snapshot_directory_add(directory, written_bytes);
    return is_written;
}

/* Runs on the writer thread, and frees the delivery. */
static void deliver(struct writer *writer, void *context)
{
    g_autofree struct delivery *delivery = context;
    struct output *output = delivery->output;
    g_autoptr(GError) error = NULL;
    (delivery->paths->len ? deliver_to_files : deliver_to_stream)(writer, delivery, &error);
    if (delivery->is_last) {
        close_fd(&output->fd);
        output->last_error = g_steal_pointer(&error);
    } else if (error_is(error, ERROR_CLOSED_PIPE)) {
        output->reader_is_gone = true;
    } else if (error) {
        output->failed++;
        log_line("warning: a snapshot is missing: %s", error->message);
    }
    g_ptr_array_unref(delivery->contents);
    g_ptr_array_unref(delivery->paths);
    output->pending--;
}

/*
 * Returns the snapshot's time in UTC, to the millisecond. Each result is later than the one before, even if
 * the clock was set back. The caller frees it.
 */
static char *next_timestamp(struct output *output, const struct snapshot *snapshot, const char *pattern)
{
    output->last_ms = MAX(snapshot->time_us / 1000, output->last_ms + 1);
    return format_utc_time(output->last_ms, pattern);
}

static void render_for_stream(struct output *output, const struct snapshot *snapshot, GPtrArray *contents)
{
    const struct options *options = output->options;
    int terminal_fd = output->is_terminal ? output->fd : -1;
    g_autofree char *moment =
        output->is_series ? next_timestamp(output, snapshot, "%Y-%m-%dT%H:%M:%S") : NULL;
    struct report_options report = terminal_options(terminal_fd, options);
    report.moment = moment;
    report.ranges = output->ranges;
    bool redraws = moment && options->format == &summary_format && terminal_is_capable(terminal_fd);
    char *warnings = redraws ? log_latest_warnings(&report.rows) : NULL;
    if (redraws)
        g_ptr_array_add(contents, g_bytes_new_static(CLEAR_SCREEN, strlen(CLEAR_SCREEN)));
    g_ptr_array_add(contents, report_render(options->format->write, snapshot, &report));
    if (redraws)
        g_ptr_array_add(contents, g_bytes_new_take(warnings, strlen(warnings)));
}

/* Takes ownership of `path`, and a new reference to `contents`. */
static void add_file(struct delivery *delivery, char *path, GBytes *contents)
{
    g_ptr_array_add(delivery->paths, path);
    g_ptr_array_add(delivery->contents, g_bytes_ref(contents));
}

static void render_for_files(struct output *output, const struct snapshot *snapshot,
                             struct delivery *delivery)
{
    const struct options *options = output->options;
    const struct format *format = options->format;
    struct report_options report = terminal_options(-1, options);
    report.ranges = output->ranges;
    g_autoptr(GBytes) result = report_render(format->write, snapshot, &report);
    if (!output->directory) {
        add_file(delivery, g_strdup(output->path), result);
        return;
    }
    /* The recording goes first in case the disk fills up, because every other format can be made from it. */
    g_autofree char *moment = next_timestamp(output, snapshot, MOMENT_PATTERN);
    if (format != &pprof_format) {
        g_autoptr(GBytes) recording = report_render(pprof_format.write, snapshot, &report);
        add_file(delivery, path_in_directory(output, moment, &pprof_format), recording);
    }
    add_file(delivery, path_in_directory(output, moment, format), result);
    add_file(delivery, path_in_directory(output, LATEST_NAME, format), result);
}

static void submit(struct output *output, const struct snapshot *snapshot, bool is_last)
{
    struct delivery delivery = {output, g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref),
                                g_ptr_array_new_with_free_func(g_free), is_last};
    if (output->fd >= 0)
        render_for_stream(output, snapshot, delivery.contents);
    else
        render_for_files(output, snapshot, &delivery);
    log_info("writing %s to %s as %s", is_last ? "the result" : "a snapshot", name_of(output),
             output->options->format->name);
    log_clear_status();
    bool keeps_up = !output->pending++;
    writer_push(output->writer, deliver, g_memdup2(&delivery, sizeof(delivery)));
    if (keeps_up)
        writer_wait(output->writer, ORDER_US);
}

void output_set_ranges(struct output *output, const struct report_ranges *ranges)
{
    output->ranges = ranges;
}

struct writer *output_writer(const struct output *output)
{
    return output->writer;
}

bool output_accepts_snapshot(struct output *output, bool is_urgent)
{
    if (output->pending < (is_urgent ? WAITING_SNAPSHOTS_MAX : 1))
        return true;
    if (!output->skipped++)
        log_line("warning: skipping snapshots, because the previous one is still being written to %s",
                 name_of(output));
    return false;
}

void output_write(struct output *output, const struct snapshot *snapshot)
{
    submit(output, snapshot, false);
}

void output_write_last(struct output *output, const struct snapshot *snapshot)
{
    submit(output, snapshot, true);
}

static bool is_stalled(const struct output *output)
{
    return writer_stalled_us(output->writer) >=
           (!output->type || S_ISREG(output->type) ? DISK_STALL_US : STREAM_STALL_US);
}

/*
 * This waits for the writer, not just for `pending`, because the notes after the result may share the writer.
 */
bool output_wait_briefly(struct output *output, unsigned stop_requests)
{
    if (writer_wait(output->writer, POLL_US) || stop_requests > 1)
        return false;
    if (!is_stalled(output))
        return true;
    if (!stop_requests && !output->has_announced_wait && output->options->action == ACTION_PROFILE)
        log_line("note: detached from the target; still writing the result to %s", name_of(output));
    output->has_announced_wait = true;
    return !stop_requests;
}

bool output_finish(struct output *output, GError **error)
{
    unsigned missing = output->skipped + output->failed;
    if (missing)
        log_line(
            "warning: %u snapshot%s not written; each later one still covers everything since the attach",
            missing, missing == 1 ? " was" : "s were");
    if (output->pending)
        return fail(error, "stopped before the result was written to %s; check its reader or its disk",
                    name_of(output));
    if (output->last_error)
        g_propagate_error(error, g_error_copy(output->last_error));
    return !output->last_error;
}

bool output_takes_several(const struct output *output)
{
    return !output->type || output->is_series;
}

bool output_start_series(struct output *output, GError **error)
{
    const struct format *format = output->options->format;
    if (output->type && format->needs_own_file)
        return fail(error, "a stream takes only one %s snapshot; give -o FILE", format->name);
    output->is_series = true;
    return true;
}

bool output_is_pipe(const struct output *output)
{
    return S_ISFIFO(output->type);
}

bool output_is_terminal(const struct output *output)
{
    return output->is_terminal;
}

/* A regular file is not polled: that would tell nothing, and can block if its file system hangs. */
bool output_reader_is_gone(const struct output *output)
{
    struct pollfd stream = {.fd = S_ISREG(output->type) ? -1 : output->fd};
    return output->reader_is_gone || poll(&stream, 1, 0) > 0;
}
