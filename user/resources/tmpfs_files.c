#include "resources/tmpfs_files.h"

#include <string.h>

struct tmpfs_file {
    struct tmpfs_record first; /* as it was before the job added to it */
    struct group *group;
    pid_t pid;
    bool was_empty; /* at the last poll */
};

struct tmpfs_files {
    struct groups *groups;
    GHashTable *by_inode;
};

static void tmpfs_file_free(gpointer pointer)
{
    struct tmpfs_file *file = pointer;
    file->group->files--;
    g_free(file);
}

struct tmpfs_files *tmpfs_files_new(struct groups *groups)
{
    struct tmpfs_files files = {groups, g_hash_table_new_full(NULL, NULL, NULL, tmpfs_file_free)};
    return g_memdup2(&files, sizeof(files));
}

void tmpfs_files_free(struct tmpfs_files *files)
{
    g_hash_table_unref(files->by_inode);
    g_free(files);
}

/* Returns the path of the file, or of the folder that is `levels_up` above it. */
static char *path_of(const struct tmpfs_event *event, unsigned levels_up)
{
    if (!event->names_in_mount && !event->is_cut)
        return g_str_has_prefix(event->name[0], "SYSV") ? g_strdup("SYSV")
                                                        : g_strndup(event->name[0], TMPFS_NAME_BYTES);
    GString *path = g_string_new(event->is_cut ? "..." : "");
    for (unsigned i = MIN(event->names, TMPFS_NAMES_MAX); i-- > levels_up;)
        g_string_append_printf(path, "/%.*s", TMPFS_NAME_BYTES, event->name[i]);
    return g_string_free(path, FALSE);
}

/* Shortens a group's name to the folder that also has `path`, or to the start that two memfds' names share.
 */
static void widen_name(char *name, const char *path)
{
    size_t common = 0;
    while (name[common] && name[common] == path[common])
        common++;
    if (!name[common] && (!path[common] || path[common] == '/'))
        return;
    name[common] = '\0';
    char *slash = strrchr(name, '/');
    if (slash)
        slash[slash == name] = '\0';
}

static bool is_same_file(const struct tmpfs_record *a, const struct tmpfs_record *b)
{
    return a->number == b->number && a->generation == b->generation;
}

bool tmpfs_files_note(struct tmpfs_files *files, const struct tmpfs_event *event, const struct frame *frame,
                      pid_t pid)
{
    g_autofree char *path = path_of(event, 0);
    /* An anonymous shared mapping has this name. It goes away with the mapping, so the page polls see all of
     * it. */
    if (g_str_equal(path, "dev/zero"))
        return true;
    const struct tmpfs_file *known =
        g_hash_table_lookup(files->by_inode, GSIZE_TO_POINTER(event->file.inode));
    if (!known && g_hash_table_size(files->by_inode) >= TMPFS_FILES_MAX)
        return false;
    struct group *group =
        groups_find(files->groups, (struct group_key){RESOURCE_TMPFS, event->device, frame});
    struct tmpfs_file file = {known && is_same_file(&known->first, &event->file) ? known->first : event->file,
                              group, pid, false};
    if (!group->files++) {
        g_free(group->name);
        group->name = g_strdup(path);
    }
    widen_name(group->name, path);
    if (!group->mount_point && event->names_in_mount && !event->is_cut)
        group->mount_point = path_of(event, event->names_in_mount);
    g_hash_table_insert(files->by_inode, GSIZE_TO_POINTER(event->file.inode), g_memdup2(&file, sizeof(file)));
    return true;
}

GArray *tmpfs_files_list(const struct tmpfs_files *files)
{
    GArray *list =
        g_array_sized_new(FALSE, FALSE, sizeof(struct tmpfs_record), g_hash_table_size(files->by_inode));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, files->by_inode);
    for (const struct tmpfs_file *file; g_hash_table_iter_next(&iterator, NULL, (gpointer *)&file);)
        g_array_append_val(list, file->first);
    return list;
}

/* A file that is still empty may be about to get its first page, so it is forgotten only at the second poll.
 */
void tmpfs_files_count(struct tmpfs_files *files, const GArray *measured)
{
    for (guint i = 0; i < measured->len; i++) {
        const struct tmpfs_record *now = &g_array_index(measured, struct tmpfs_record, i);
        struct tmpfs_file *file = g_hash_table_lookup(files->by_inode, GSIZE_TO_POINTER(now->inode));
        if (!file || !is_same_file(&file->first, now))
            continue;
        if (!now->exists || (!now->bytes && file->was_empty)) {
            g_hash_table_remove(files->by_inode, GSIZE_TO_POINTER(now->inode));
            continue;
        }
        file->was_empty = !now->bytes;
        file->first.bytes = MIN(file->first.bytes, now->bytes);
        int64_t bytes = (int64_t)(now->bytes - file->first.bytes);
        if (!now->bytes)
            continue;
        group_add(file->group, file->pid, bytes);
        file->group->mapped_bytes += now->is_mapped ? bytes : 0;
        file->group->ended_count += now->is_unlinked && file->group->mount_point;
    }
}

struct group *tmpfs_files_group_of(const struct tmpfs_files *files, uint64_t inode)
{
    const struct tmpfs_file *file = g_hash_table_lookup(files->by_inode, GSIZE_TO_POINTER(inode));
    return file ? file->group : NULL;
}
