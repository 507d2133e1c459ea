#include "recording/history.h"

#include "base/log.h"
#include "recording/directory.h"
#include "recording/gzip_tag.h"

/* A file's name has its time only to the millisecond, and may have been moved on by a few. */
#define SAME_SECONDS 0.05

static void file_clear(gpointer file)
{
    g_free(((struct snapshot_file *)file)->path);
}

static void consider(GArray *history, const struct snapshot *last, const char *path)
{
    g_autofree char *name = g_path_get_basename(path);
    int64_t ms = time_of_file_name(name, (const char *[]){RECORDING_EXTENSION, NULL});
    double seconds = last->watched_seconds - ((double)last->time_us / 1000 - (double)ms) / 1000;
    struct gzip_tag tag;
    if (ms && seconds > 0 && seconds < last->watched_seconds - SAME_SECONDS &&
        (!gzip_tag_read(path, &tag) || g_str_equal(tag.run, last->run.id)))
        g_array_append_vals(history, &(struct snapshot_file){g_strdup(path), seconds}, 1);
}

static int oldest_first(gconstpointer left, gconstpointer right)
{
    double a = ((const struct snapshot_file *)left)->seconds,
           b = ((const struct snapshot_file *)right)->seconds;
    return (a > b) - (a < b);
}

GArray *history_of(const struct snapshot *last, const GPtrArray *paths)
{
    GArray *history = g_array_new(FALSE, FALSE, sizeof(struct snapshot_file));
    g_array_set_clear_func(history, file_clear);
    for (guint i = 0; i < paths->len && !last->is_difference; i++) {
        g_autoptr(GPtrArray) names = list_file_names(paths->pdata[i], NULL);
        for (guint j = 0; names && j < names->len; j++) {
            g_autofree char *path = g_build_filename(paths->pdata[i], names->pdata[j], NULL);
            consider(history, last, path);
        }
        if (!names)
            consider(history, last, paths->pdata[i]);
    }
    g_array_sort(history, oldest_first);
    return history;
}

struct snapshot *history_read(const struct snapshot_file *file, const char *run_id,
                              struct stack_table *stacks)
{
    scoped(snapshot) snapshot =
        g_file_test(file->path, G_FILE_TEST_IS_REGULAR) ? recording_read(file->path, stacks, NULL) : NULL;
    if (snapshot && g_str_equal(snapshot->run.id, run_id) && !snapshot->is_difference)
        return g_steal_pointer(&snapshot);
    log_info("%s is not a snapshot of run %s that can be read", file->path, run_id);
    return NULL;
}
