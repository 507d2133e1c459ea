#include "proc/memory_cgroup.h"

#include <glob.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/text.h"

/* The kernel's PROC_CGROUP_INIT_INO. */
#define INITIAL_CGROUP_NAMESPACE_INODE 0xeffffffbU
#define CACHED_MAX 4096
/* A search that found no directory is repeated after this long. */
#define SEARCH_PERIOD_US G_USEC_PER_SEC

struct cached_cgroup {
    struct memory_cgroup cgroup;
    gint64 searched_us;
};

/*
 * The kernel shows a cgroup's path relative to the root of the reader's cgroup namespace, as in "/../../a/b".
 */
struct relative_path {
    unsigned levels_up; /* how many "/.." the path starts with */
    const char *rest;   /* what follows them: empty, or starting with a slash */
};

static struct relative_path parse_path(const char *path)
{
    struct relative_path parsed = {0, g_str_equal(path, "/") ? "" : path};
    for (; g_str_has_prefix(parsed.rest, "/../") || g_str_equal(parsed.rest, "/.."); parsed.levels_up++)
        parsed.rest += strlen("/..");
    return parsed;
}

static bool lists(const char *controllers, const char *wanted)
{
    g_auto(GStrv) words = g_strsplit(controllers, ",", 0);
    return g_strv_contains((const char **)words, wanted);
}

/*
 * Returns the path of a controller's cgroup, or NULL, and sets `*version`. If a v1 hierarchy lists the
 * controller, that is the one. Otherwise it is the v2 hierarchy, whose line lists no controllers.
 */
static char *path_of(const char *cgroups, const char *controller, int *version)
{
    g_auto(GStrv) lines = g_strsplit(cgroups, "\n", 0);
    char *path = NULL;
    for (char **line = lines; *line && *version != 1; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
        if (g_strv_length(fields) < 3 || (*fields[1] && !lists(fields[1], controller)))
            continue;
        *version = *fields[1] ? 1 : 2;
        g_free(path);
        path = g_strdup(fields[2]);
    }
    return path;
}

static bool is_cgroup(const char *directory)
{
    g_autofree char *path = g_build_filename(directory, "cgroup.procs", NULL);
    return access(path, R_OK) == 0;
}

static bool holds_process(const char *directory, pid_t pid)
{
    g_autofree char *path = g_build_filename(directory, "cgroup.procs", NULL),
                    *id = g_strdup_printf("%d", pid);
    g_auto(GStrv) ids = read_lines(path);
    return g_strv_contains((const char **)ids, id);
}

/*
 * Finds the cgroup when the root of our namespace is `depth` levels below the mount point. The kernel does
 * not reveal the names of those levels, so this tries every directory at that depth for one that lists the
 * process.
 */
static char *search_below(const char *mount_point, unsigned depth, const char *rest, pid_t pid)
{
    g_autoptr(GString) pattern = g_string_new(mount_point);
    while (depth--)
        g_string_append(pattern, "/*");
    glob_t matches = {0};
    glob(pattern->str, GLOB_ONLYDIR | GLOB_NOSORT | GLOB_NOESCAPE, NULL, &matches);
    char *found = NULL;
    for (size_t i = 0; i < matches.gl_pathc && !found; i++) {
        g_autofree char *directory = g_strconcat(matches.gl_pathv[i], rest, NULL);
        found = holds_process(directory, pid) ? g_steal_pointer(&directory) : NULL;
    }
    globfree(&matches);
    return found;
}

/*
 * Returns the cgroup's directory under a mount whose root is the cgroup `root`. Returns NULL if the cgroup is
 * outside the mount, which happens because a container often has only its own part of the hierarchy mounted.
 */
static char *directory_in_mount(const char *mount_point, struct relative_path root,
                                struct relative_path cgroup, pid_t pid)
{
    if (cgroup.levels_up < root.levels_up && !*root.rest)
        return search_below(mount_point, root.levels_up - cgroup.levels_up, cgroup.rest, pid);
    size_t length = strlen(root.rest);
    if (cgroup.levels_up != root.levels_up || !g_str_has_prefix(cgroup.rest, root.rest) ||
        (cgroup.rest[length] && cgroup.rest[length] != '/'))
        return NULL;
    g_autofree char *directory = g_strconcat(mount_point, cgroup.rest + length, NULL);
    return is_cgroup(directory) ? g_steal_pointer(&directory) : NULL;
}

/*
 * Tries one line of mountinfo. If that mount shows more of the cgroup and its ancestors than `found` has,
 * they replace the directories in `found`.
 */
static void try_mount(struct memory_cgroup *found, const char *mount, const char *path_prefix,
                      const char *path, const char *controller, pid_t pid)
{
    const char *dash = strstr(mount, " - ");
    g_auto(GStrv) front = g_strsplit(mount, " ", 6);
    g_auto(GStrv) back = g_strsplit(dash ? dash + 3 : "", " ", 3);
    if (g_strv_length(front) < 6 || g_strv_length(back) < 3 ||
        !(found->version == 2 ? g_str_equal(back[0], "cgroup2")
                              : g_str_equal(back[0], "cgroup") && lists(back[2], controller)))
        return;
    g_autofree char *root = g_strcompress(front[3]), *mounted_at = g_strcompress(front[4]);
    g_autofree char *mount_point = g_strconcat(path_prefix, mounted_at, NULL);
    g_autofree char *directory = directory_in_mount(mount_point, parse_path(root), parse_path(path), pid);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (char *end = directory ? strchr(directory, '\0') : NULL;
         end && end >= directory + strlen(mount_point); end = strrchr(directory, '/')) {
        *end = '\0';
        g_strv_builder_add(builder, directory);
    }
    g_auto(GStrv) directories = g_strv_builder_end(builder);
    if (g_strv_length(directories) > g_strv_length(found->directories)) {
        g_strfreev(found->directories);
        found->directories = g_steal_pointer(&directories);
    }
}

static bool is_root_of_machine(const char *path)
{
    struct stat status;
    return g_str_equal(path, "/") &&
           (stat("/proc/self/ns/cgroup", &status) != 0 || status.st_ino == INITIAL_CGROUP_NAMESPACE_INODE);
}

static struct memory_cgroup search(pid_t pid, const char *cgroups, const char *controller)
{
    /* A container that shares the host's PID namespace can reach the host's mounts through process 1. */
    static const struct {
        const char *mounts, *path_prefix;
    } views[] = {{"/proc/self/mountinfo", ""}, {"/proc/1/mountinfo", "/proc/1/root"}};
    struct memory_cgroup found = {0, g_new0(char *, 1)};
    g_autofree char *path = path_of(cgroups, controller, &found.version);
    if (!path || is_root_of_machine(path))
        found.version = 0;
    for (size_t i = 0; found.version && !*found.directories && i < G_N_ELEMENTS(views); i++) {
        g_auto(GStrv) mounts = read_lines(views[i].mounts);
        for (char **mount = mounts; *mount; mount++)
            try_mount(&found, *mount, views[i].path_prefix, path, controller, pid);
    }
    if (found.version)
        log_debug("the %s cgroup of process %d is %s (v%d)", controller, pid,
                  *found.directories ? *found.directories : "not visible in any mount", found.version);
    return found;
}

static bool is_current(const struct cached_cgroup *cached)
{
    if (*cached->cgroup.directories)
        return is_cgroup(*cached->cgroup.directories);
    return !cached->cgroup.version || g_get_monotonic_time() - cached->searched_us < SEARCH_PERIOD_US;
}

static struct memory_cgroup *find(pid_t pid, const char *cgroups, const char *controller)
{
    static GMutex lock;
    static GHashTable *cache;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    if (!cache)
        cache = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)memory_cgroup_free);
    if (g_hash_table_size(cache) >= CACHED_MAX)
        g_hash_table_remove_all(cache);
    g_autofree char *key = g_strconcat(controller, cgroups, NULL);
    struct cached_cgroup *cached = g_hash_table_lookup(cache, key);
    if (!cached || !is_current(cached)) {
        cached = g_new(struct cached_cgroup, 1);
        *cached = (struct cached_cgroup){search(pid, cgroups, controller), g_get_monotonic_time()};
        g_hash_table_insert(cache, g_steal_pointer(&key), cached);
    }
    struct memory_cgroup copy = {cached->cgroup.version, g_strdupv(cached->cgroup.directories)};
    return g_memdup2(&copy, sizeof(copy));
}

struct memory_cgroup *memory_cgroup_find(pid_t pid, const char *cgroups)
{
    return find(pid, cgroups, "memory");
}

GStrv pids_cgroup_directories(pid_t pid, const char *cgroups)
{
    scoped(memory_cgroup) cgroup = find(pid, cgroups, "pids");
    return g_steal_pointer(&cgroup->directories);
}

void memory_cgroup_free(struct memory_cgroup *cgroup)
{
    if (cgroup)
        g_strfreev(cgroup->directories);
    g_free(cgroup);
}
