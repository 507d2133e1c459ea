#include "proc/container.h"

#include <fts.h>
#include <string.h>

/* A shorter word could be the start of an id by chance. */
#define ID_DIGITS_MIN 4
#define ENGINE_TIMEOUT "10"

/* Engines put a prefix before the id, as in docker-ID.scope. Podman's monitor gets a cgroup with the id too.
 */
static bool is_named_for(const char *directory, const char *name)
{
    if (g_str_equal(directory, name))
        return true;
    g_autoptr(GRegex) pattern =
        g_regex_new("^(?!.*conmon)(?:.*[-:])?([0-9a-f]{64})(?:\\.scope)?$", 0, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    g_autofree char *id = g_regex_match(pattern, directory, 0, &match) ? g_match_info_fetch(match, 1) : NULL;
    return id && strlen(name) >= ID_DIGITS_MIN && g_str_has_prefix(id, name);
}

static char *find_directory(const char *name, GError **error)
{
    const char *root = g_file_test("/sys/fs/cgroup/memory/memory.stat", G_FILE_TEST_EXISTS) &&
                               !g_file_test("/sys/fs/cgroup/cgroup.controllers", G_FILE_TEST_EXISTS)
                           ? "/sys/fs/cgroup/memory"
                           : "/sys/fs/cgroup";
    FTS *tree = fts_open((char *[]){(char *)root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);
    for (FTSENT *entry; tree && (entry = fts_read(tree));) {
        if (entry->fts_info != FTS_D || !entry->fts_level || !is_named_for(entry->fts_name, name))
            continue;
        g_ptr_array_add(found, g_strdup(entry->fts_path));
        fts_set(tree, entry, FTS_SKIP);
    }
    g_clear_pointer(&tree, fts_close);
    if (found->len > 1)
        fail(error, "\"%s\" could be %s or %s; give the whole id, or one of these paths", name,
             (char *)found->pdata[0], (char *)found->pdata[1]);
    return found->len == 1 ? g_ptr_array_steal_index(found, 0) : NULL;
}

/* Returns NULL if the engine is not installed, does not answer, or has no such container. */
static char *ask_engine_for_id(const char *engine, const char *name)
{
    const char *command[] = {"timeout",          ENGINE_TIMEOUT, engine, "container", "inspect",
                             "--format={{.Id}}", "--",           name,   NULL};
    g_autofree char *id = NULL;
    int status;
    bool has_answered =
        g_spawn_sync(NULL, (char **)command, NULL, G_SPAWN_SEARCH_PATH | G_SPAWN_STDERR_TO_DEV_NULL, NULL,
                     NULL, &id, NULL, &status, NULL) &&
        !status;
    return has_answered ? g_strdup(g_strstrip(id)) : NULL;
}

char *container_find_cgroup(const char *name, GError **error)
{
    static const char *const engines[] = {"docker", "podman", "nerdctl"};
    if (!*name || strchr(name, '/'))
        return NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(engines); i++) {
        g_autofree char *id = ask_engine_for_id(engines[i], name);
        char *directory = id ? find_directory(id, NULL) : NULL;
        if (directory)
            return directory;
    }
    return find_directory(name, error);
}
