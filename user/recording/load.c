#include "recording/load.h"

#include "base/log.h"
#include "recording/directory.h"
#include "recording/gzip_tag.h"

/*
 * Older snapshots add nothing to the result. Only this many bytes of them are read, to warn about damaged
 * files.
 */
#define CHECKED_BYTES_MAX (1 << 20)

/*
 * Takes ownership of `snapshot`, and keeps it unless a newer one of the same run is already there. Each
 * snapshot covers everything since the attach, so two of one run must not be added up.
 */
static void keep_newest(GPtrArray *snapshots, struct snapshot *snapshot)
{
    for (guint i = 0; i < snapshots->len; i++) {
        struct snapshot *other = snapshots->pdata[i];
        if (g_str_equal(other->run.id, snapshot->run.id)) {
            bool is_newer = snapshot->watched_seconds > other->watched_seconds;
            snapshots->pdata[i] = is_newer ? snapshot : other;
            snapshot_free(is_newer ? other : snapshot);
            return;
        }
    }
    g_ptr_array_add(snapshots, snapshot);
}

/* Returns the names of the recordings in a directory, newest first, or NULL if it cannot be read. */
static GPtrArray *list_files(const char *directory, GError **error)
{
    g_autoptr(GPtrArray) all = list_file_names(directory, error);
    GPtrArray *names = all ? g_ptr_array_new_with_free_func(g_free) : NULL;
    for (guint i = all ? all->len : 0; i > 0; i--) {
        const char *name = all->pdata[i - 1];
        if (g_str_has_suffix(name, RECORDING_EXTENSION) &&
            !g_str_equal(name, LATEST_NAME RECORDING_EXTENSION))
            g_ptr_array_add(names, g_strdup(name));
    }
    return names;
}

/* The earlier runs whose snapshots share a directory with the run that is reported. */
struct earlier_runs {
    char *run;         /* the run id of the last file that was examined */
    char *last_file;   /* the last file of the latest earlier run */
    char *killed_file; /* the last file of the latest earlier run that had an OOM kill */
};

static void earlier_runs_clear(struct earlier_runs *runs)
{
    g_free(runs->run);
    g_free(runs->last_file);
    g_free(runs->killed_file);
}

static void note_file(struct earlier_runs *runs, const char *path, const char *run, int64_t oom_kills)
{
    if (g_str_equal(run, runs->run))
        return;
    g_free(runs->run);
    runs->run = g_strdup(run);
    runs->last_file = runs->last_file ? runs->last_file : g_strdup(path);
    runs->killed_file = runs->killed_file || !oom_kills ? runs->killed_file : g_strdup(path);
}

static void report_earlier_runs(const struct earlier_runs *runs, const char *directory)
{
    if (runs->last_file)
        log_line("note: %s also holds an earlier run, which is left out; to see it, name its last file, %s",
                 directory, runs->last_file);
    if (runs->killed_file)
        log_line("warning: an earlier run saw an OOM kill; `pyheapbpf report %s` shows it",
                 runs->killed_file);
}

static struct snapshot *read_or_warn(const char *path, const struct stat *status, struct stack_table *stacks)
{
    g_autoptr(GError) error = NULL;
    struct snapshot *snapshot = S_ISREG(status->st_mode) ? recording_read(path, stacks, &error) : NULL;
    if (!snapshot)
        log_line("warning: %s is skipped: %s", path, error ? error->message : "it is not a regular file");
    return snapshot;
}

/*
 * Of the files that are named by their time, only the newest readable one is used. Every recording with
 * another name is used too.
 */
static bool load_directory(GPtrArray *snapshots, const char *directory, struct stack_table *stacks,
                           GError **error)
{
    g_autoptr(GPtrArray) names = list_files(directory, error);
    if (!names)
        return false;
    __attribute__((cleanup(earlier_runs_clear))) struct earlier_runs runs = {0};
    bool has_any = false;
    off_t checked_bytes = 0;
    for (guint i = 0; i < names->len; i++) {
        g_autofree char *path = g_build_filename(directory, names->pdata[i], NULL);
        bool is_timed = time_of_file_name(names->pdata[i], (const char *[]){RECORDING_EXTENSION, NULL}),
             is_older = is_timed && runs.run;
        struct stat status = {0};
        stat(path, &status);
        if (is_older && (checked_bytes += status.st_size) > CHECKED_BYTES_MAX) {
            struct gzip_tag tag;
            if (gzip_tag_read(path, &tag))
                note_file(&runs, path, tag.run, tag.oom_kills);
            continue;
        }
        scoped(snapshot) snapshot = read_or_warn(path, &status, stacks);
        if (snapshot && is_older)
            note_file(&runs, path, snapshot->run.id, snapshot->kill.count);
        if (!snapshot || is_older)
            continue;
        log_info("read %s: run %s, %.1f s", path, snapshot->run.id, snapshot->watched_seconds);
        runs.run = is_timed ? g_strdup(snapshot->run.id) : runs.run;
        keep_newest(snapshots, g_steal_pointer(&snapshot));
        has_any = true;
    }
    report_earlier_runs(&runs, directory);
    return has_any || fail(error, "%s holds no %s; make one with `pyheapbpf -p PID -i 1m -o DIRECTORY`",
                           directory, names->len ? "recording that can be read" : "recording");
}

static bool load_file(GPtrArray *snapshots, const char *path, struct stack_table *stacks, GError **error)
{
    struct snapshot *snapshot = recording_read(path, stacks, error);
    if (snapshot) {
        log_info("read %s: run %s, %.1f s", path, snapshot->run.id, snapshot->watched_seconds);
        keep_newest(snapshots, snapshot);
    }
    g_prefix_error(error, "cannot read %s: ", path);
    return snapshot != NULL;
}

GPtrArray *recordings_load(const GPtrArray *paths, struct stack_table *stacks, GError **error)
{
    g_autoptr(GPtrArray) snapshots = g_ptr_array_new_with_free_func((GDestroyNotify)snapshot_free);
    bool is_read = true;
    for (guint i = 0; i < paths->len && is_read; i++) {
        const char *path = paths->pdata[i];
        if (paths->len > 1)
            log_progress(short_text("reading recording %u of %u", i + 1, paths->len).text);
        is_read = (g_file_test(path, G_FILE_TEST_IS_DIR) ? load_directory : load_file)(snapshots, path,
                                                                                       stacks, error);
    }
    log_progress(NULL);
    return is_read ? g_steal_pointer(&snapshots) : NULL;
}

static bool is_same_file(const char *path, const struct stat *other)
{
    struct stat status;
    return stat(path, &status) == 0 && status.st_dev == other->st_dev && status.st_ino == other->st_ino;
}

static bool includes_file(const char *path, const struct stat *file)
{
    g_autoptr(GPtrArray) names = g_file_test(path, G_FILE_TEST_IS_DIR) ? list_files(path, NULL) : NULL;
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *recording = g_build_filename(path, names->pdata[i], NULL);
        if (is_same_file(recording, file))
            return true;
    }
    return is_same_file(path, file);
}

bool recordings_check_not_output(const GPtrArray *paths, const char *output, GError **error)
{
    struct stat file;
    if ((output ? stat(output, &file) : fstat(STDOUT_FILENO, &file)) != 0 || !S_ISREG(file.st_mode) ||
        !file.st_size)
        return true;
    for (guint i = 0; i < paths->len; i++) {
        if (includes_file(paths->pdata[i], &file))
            return fail(error,
                        "%s is a recording that this report reads, and would be lost; write to another file",
                        output ? output : "stdout");
    }
    return true;
}
