#include "recording/directory.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "base/units.h"
#include "recording/gzip_tag.h"
#include "recording/recording.h"
#include "recording/retention.h"

#define TIME_GLOB "????????T??????.???Z"
#define TIME_BYTES (sizeof(TIME_GLOB) - 1)
/* A temporary file that is younger than this may belong to another profiler that is still running. */
#define STALE_TEMPORARY_SECONDS 60
/*
 * Deleting old snapshots reads the whole directory. To do that less often, it frees an extra 1/16 of the
 * limit.
 */
#define SPARE_PARTS 16
/* Room is made for twice the last snapshot, because the next may be larger. */
#define RESERVE_FACTOR 2

struct snapshot_directory {
    const char *directory;
    const char *const *extensions;
    uint64_t keep_bytes;
    uint64_t used_bytes;     /* an upper bound, as long as no other process writes there */
    uint64_t snapshot_bytes; /* of the last snapshot that was written */
    int64_t newest_ms;
    bool has_warned;
};

int64_t time_of_file_name(const char *name, const char *const *extensions)
{
    g_autofree char *start = g_strndup(name, TIME_BYTES);
    if (!g_pattern_match_simple(TIME_GLOB, start) || !g_strv_contains(extensions, name + TIME_BYTES))
        return 0;
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(start, NULL);
    return time ? g_date_time_to_unix(time) * 1000 + (g_date_time_get_microsecond(time) + 500) / 1000 : 0;
}

static int by_name(gconstpointer left, gconstpointer right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

GPtrArray *list_file_names(const char *directory, GError **error)
{
    g_autoptr(GDir) listing = g_dir_open(directory, 0, error);
    if (!listing)
        return NULL;
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    for (const char *name; (name = g_dir_read_name(listing));)
        g_ptr_array_add(names, g_strdup(name));
    g_ptr_array_sort(names, by_name);
    return names;
}

/*
 * Adds a file to the last snapshot of the list, or starts a new snapshot if its time differs. A snapshot
 * without a gzip tag is assumed to belong to the same run as the one before it.
 */
static void add_file(GArray *stored_list, int64_t ms, const char *path, uint64_t bytes)
{
    struct stored *last = stored_list->len ? &g_array_index(stored_list, struct stored, stored_list->len - 1)
                                           : &(struct stored){0};
    if (last->time_ms != ms) {
        g_array_append_vals(stored_list, &(struct stored){ms, .run = last->run, .oom_kills = last->oom_kills},
                            1);
        last = &g_array_index(stored_list, struct stored, stored_list->len - 1);
    }
    last->disk_bytes += bytes;
    struct gzip_tag tag;
    if (g_str_has_suffix(path, RECORDING_EXTENSION) && gzip_tag_read(path, &tag))
        *last = (struct stored){ms, last->disk_bytes, g_str_hash(tag.run), tag.held_bytes,
                                .oom_kills = tag.oom_kills};
}

static bool remove_if_stale_temporary(const char *name, const char *path, const struct stat *status)
{
    return g_pattern_match_simple(TEMPORARY_PREFIX "??????", name) &&
           time(NULL) - status->st_mtime >= STALE_TEMPORARY_SECONDS && unlink(path) == 0;
}

/*
 * Appends the snapshots to `stored_list` if there is a limit. Returns the bytes of everything else that
 * counts toward the limit: the directory itself, temporary files and the "latest" file.
 */
static uint64_t measure_files(struct snapshot_directory *snapshots, const GPtrArray *names,
                              GArray *stored_list)
{
    struct stat status = {0};
    stat(snapshots->directory, &status);
    uint64_t other_bytes = disk_bytes(&status);
    for (guint i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        int64_t ms = time_of_file_name(name, snapshots->extensions);
        snapshots->newest_ms = MAX(snapshots->newest_ms, ms);
        g_autofree char *path = g_build_filename(snapshots->directory, name, NULL);
        if ((ms && !snapshots->keep_bytes) || lstat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
            remove_if_stale_temporary(name, path, &status))
            continue;
        if (ms)
            add_file(stored_list, ms, path, disk_bytes(&status));
        else if (g_str_has_prefix(name, TEMPORARY_PREFIX) || g_str_has_prefix(name, LATEST_NAME "."))
            other_bytes += disk_bytes(&status);
    }
    return other_bytes;
}

static void remove_dropped(const struct snapshot_directory *snapshots, const GPtrArray *names,
                           const GArray *stored_list)
{
    g_autoptr(GHashTable) dropped = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (guint i = 0; i < stored_list->len; i++) {
        struct stored *stored = &g_array_index(stored_list, struct stored, i);
        if (stored->is_dropped)
            g_hash_table_add(dropped, &stored->time_ms);
    }
    if (g_hash_table_size(dropped))
        log_info("deleting %u of the %u snapshots in %s to stay under --keep", g_hash_table_size(dropped),
                 stored_list->len, snapshots->directory);
    for (guint i = 0; i < names->len; i++) {
        g_autofree char *path = g_build_filename(snapshots->directory, names->pdata[i], NULL);
        if (g_hash_table_contains(dropped,
                                  &(int64_t){time_of_file_name(names->pdata[i], snapshots->extensions)}) &&
            unlink(path) != 0)
            log_line("warning: cannot remove %s: %s", path, g_strerror(errno));
    }
}

/*
 * Measures the directory again, and deletes old snapshots until `wanted_bytes` more fit. With 0 it only
 * measures.
 */
static void enforce_limit(struct snapshot_directory *snapshots, uint64_t wanted_bytes)
{
    g_autoptr(GPtrArray) names = list_file_names(snapshots->directory, NULL);
    if (!names)
        return;
    g_autoptr(GArray) stored_list = g_array_new(FALSE, FALSE, sizeof(struct stored));
    uint64_t other_bytes = measure_files(snapshots, names, stored_list), keep = snapshots->keep_bytes;
    uint64_t budget = keep - MIN(other_bytes + wanted_bytes + keep / SPARE_PARTS, keep);
    snapshots->used_bytes = other_bytes + retention_prune(stored_list, wanted_bytes ? budget : UINT64_MAX);
    remove_dropped(snapshots, names, stored_list);
}

struct snapshot_directory *snapshot_directory_open(const char *directory, uint64_t keep_bytes,
                                                   const char *const *extensions)
{
    struct snapshot_directory *snapshots = g_new(struct snapshot_directory, 1);
    *snapshots = (struct snapshot_directory){directory, extensions, .keep_bytes = keep_bytes};
    enforce_limit(snapshots, 0);
    return snapshots;
}

void snapshot_directory_free(struct snapshot_directory *snapshots)
{
    g_free(snapshots);
}

int64_t snapshot_directory_newest_ms(const struct snapshot_directory *snapshots)
{
    return snapshots->newest_ms;
}

static void make_room(struct snapshot_directory *snapshots, uint64_t bytes)
{
    if (snapshots->keep_bytes && snapshots->used_bytes + bytes > snapshots->keep_bytes)
        enforce_limit(snapshots, bytes);
}

void snapshot_directory_make_room(struct snapshot_directory *snapshots)
{
    make_room(snapshots, snapshots->snapshot_bytes ? RESERVE_FACTOR * snapshots->snapshot_bytes
                                                   : snapshots->keep_bytes / SPARE_PARTS);
}

void snapshot_directory_add(struct snapshot_directory *snapshots, uint64_t bytes)
{
    snapshots->snapshot_bytes = bytes;
    snapshots->used_bytes += bytes;
    make_room(snapshots, 1);
    if (!snapshots->keep_bytes || snapshots->used_bytes <= snapshots->keep_bytes || snapshots->has_warned)
        return;
    snapshots->has_warned = true;
    log_line("warning: the snapshots that are never deleted (the first, the newest and the one with the most "
             "memory) take %s, which is over --keep; raise --keep, or add -f pprof to write only recordings",
             as_size((double)snapshots->used_bytes).text);
}
