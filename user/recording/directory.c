#include "recording/directory.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "base/units.h"
#include "recording/gzip_tag.h"
#include "recording/recording.h"
#include "recording/retention.h"

#define MOMENT_GLOB "????????T??????.???Z"
#define MOMENT_BYTES (sizeof(MOMENT_GLOB) - 1)
/* One that is younger may be another profiler's. */
#define STALE_DRAFT_SECONDS 60
/* Thinning reads the whole directory, so it frees this part more than it must. */
#define SPARE_PARTS 16
/* The next snapshot may be larger than the last. */
#define RESERVE_FACTOR 2

struct snapshot_directory {
    const char *directory;
    const char *const *extensions;
    uint64_t keep_bytes;
    uint64_t used_bytes; /* an upper bound, while nobody else writes there */
    uint64_t snapshot_bytes;
    int64_t newest_ms;
    bool has_warned;
};

int64_t moment_of_name(const char *name, const char *const *extensions)
{
    g_autofree char *start = g_strndup(name, MOMENT_BYTES);
    if (!g_pattern_match_simple(MOMENT_GLOB, start) || !g_strv_contains(extensions, name + MOMENT_BYTES))
        return 0;
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(start, NULL);
    return time ? g_date_time_to_unix(time) * 1000 + (g_date_time_get_microsecond(time) + 500) / 1000 : 0;
}

static int by_name(gconstpointer left, gconstpointer right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

GPtrArray *list_names(const char *directory, GError **error)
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

/* A snapshot without a tag passes for one of the run before it. */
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

static bool remove_if_stale_draft(const char *name, const char *path, const struct stat *status)
{
    return g_pattern_match_simple(DRAFT_PREFIX "??????", name) &&
           time(NULL) - status->st_mtime >= STALE_DRAFT_SECONDS && unlink(path) == 0;
}

/* Lists the snapshots if they are wanted, and returns the bytes of all else that counts. */
static uint64_t take_stock(struct snapshot_directory *snapshots, const GPtrArray *names, GArray *stored_list)
{
    struct stat status = {0};
    stat(snapshots->directory, &status);
    uint64_t other_bytes = disk_bytes(&status);
    for (guint i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        int64_t ms = moment_of_name(name, snapshots->extensions);
        snapshots->newest_ms = MAX(snapshots->newest_ms, ms);
        g_autofree char *path = g_build_filename(snapshots->directory, name, NULL);
        if ((ms && !snapshots->keep_bytes) || lstat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
            remove_if_stale_draft(name, path, &status))
            continue;
        if (ms)
            add_file(stored_list, ms, path, disk_bytes(&status));
        else if (g_str_has_prefix(name, DRAFT_PREFIX) || g_str_has_prefix(name, LATEST_NAME "."))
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
    for (guint i = 0; i < names->len; i++) {
        g_autofree char *path = g_build_filename(snapshots->directory, names->pdata[i], NULL);
        if (g_hash_table_contains(dropped,
                                  &(int64_t){moment_of_name(names->pdata[i], snapshots->extensions)}) &&
            unlink(path) != 0)
            log_line("warning: cannot remove %s: %s", path, g_strerror(errno));
    }
}

/* Counts anew, and thins if `wanted_bytes` more would not fit. */
static void enforce_limit(struct snapshot_directory *snapshots, uint64_t wanted_bytes)
{
    g_autoptr(GPtrArray) names = list_names(snapshots->directory, NULL);
    if (!names)
        return;
    g_autoptr(GArray) stored_list = g_array_new(FALSE, FALSE, sizeof(struct stored));
    uint64_t other_bytes = take_stock(snapshots, names, stored_list), keep = snapshots->keep_bytes;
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
    log_line("warning: the first, the highest and the newest snapshot alone take %s, which is over --keep; "
             "raise that, or add -f pprof",
             as_size((double)snapshots->used_bytes).text);
}
