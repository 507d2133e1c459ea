#include "proc/cgroup.h"

#include <fts.h>
#include <sys/types.h>

#include "proc/container.h"

#define PROCESSES_FILE "cgroup.procs"

char *cgroup_find(const char *path, GError **error)
{
    static const char *const prefixes[] = {"", "/sys/fs/cgroup", "/sys/fs/cgroup/memory",
                                           "/sys/fs/cgroup/unified"};
    for (size_t i = 0; *path && i < G_N_ELEMENTS(prefixes); i++) {
        g_autofree char *directory = g_build_filename(prefixes[i], path, NULL);
        g_autofree char *list = g_build_filename(directory, PROCESSES_FILE, NULL);
        if (g_file_test(list, G_FILE_TEST_IS_REGULAR))
            return g_canonicalize_filename(directory, NULL);
    }
    g_autoptr(GError) ambiguity = NULL;
    char *directory = container_find_cgroup(path, &ambiguity);
    if (ambiguity)
        g_propagate_error(error, g_steal_pointer(&ambiguity));
    else if (!directory)
        fail(error,
             "there is no cgroup or running container \"%s\"; give a container's name or id, a directory "
             "under "
             "/sys/fs/cgroup, or its name as in /proc/PID/cgroup",
             path);
    return directory;
}

static bool append_processes(const char *directory, GArray *pids)
{
    g_autofree char *path = g_build_filename(directory, PROCESSES_FILE, NULL), *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL))
        return false;
    for (char *at = text, *end;; at = end) {
        pid_t pid = (pid_t)g_ascii_strtoll(at, &end, 10);
        if (end == at)
            return true;
        g_array_append_val(pids, pid);
    }
}

bool cgroup_list(const char *directory, GArray *pids)
{
    FTS *tree = fts_open((char *[]){(char *)directory, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    if (!tree)
        return false;
    bool exists = false;
    for (const FTSENT *entry; (entry = fts_read(tree));)
        exists |= entry->fts_info == FTS_D && append_processes(entry->fts_path, pids);
    fts_close(tree);
    return exists;
}
