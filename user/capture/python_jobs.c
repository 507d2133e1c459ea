#include "capture/python_jobs.h"

#include "proc/identity.h"
#include "python/interpreter.h"
#include "python/process_name.h"

/* The parents are read one after another, so a reused pid could make a loop of them. */
#define ANCESTORS_MAX 1024

struct found {
    pid_t parent;
    GStrv arguments;
    struct python_process *python; /* NULL for another program */
};

static void found_free(gpointer found)
{
    g_strfreev(((struct found *)found)->arguments);
    g_free(found);
}

static void python_process_free(gpointer pointer)
{
    struct python_process *python = pointer;
    g_ptr_array_unref(python->children);
    g_free(python->name);
    g_free(python->version);
    g_free(python->container);
    g_free(python);
}

/* Returns whether the process is Python, or can only be judged by its command and looks like it. */
static bool find_version(struct module_finder *finder, pid_t pid, const char *command,
                         struct python_process *python)
{
    g_autoptr(GError) denial = NULL;
    scoped(process) process = process_open(pid, &denial);
    g_autoptr(GPtrArray) modules = process ? modules_find(finder, process, &denial, NULL) : NULL;
    if (!modules || !modules->len) {
        g_autofree char *name = g_path_get_basename(command);
        return (process ? !modules || denial : error_is(denial, ERROR_DENIED)) &&
               g_regex_match_simple("^python[0-9.]*t?$", name, 0, 0);
    }
    struct interpreter interpreter;
    python->is_supported = interpreter_find(&interpreter, process, modules, NULL);
    const struct module *module = python->is_supported ? interpreter.module : modules->pdata[0];
    python->version = interpreter_version(module->binary);
    python->version = python->version ? python->version : g_strdup("unknown");
    return true;
}

static struct found *examine(struct module_finder *finder, pid_t pid)
{
    scoped(process) entry = process_open_directory(pid);
    struct found found = {process_lineage(entry).parent, .arguments = process_arguments(entry)};
    struct python_process python = {.pid = pid};
    if (*found.arguments && find_version(finder, pid, *found.arguments, &python)) {
        g_autoptr(GString) cgroups = process_entry(entry, "cgroup"), status = process_entry(entry, "status");
        python.name = program_name(found.arguments);
        python.container = container_id_of(cgroups->str);
        python.rank = process_rank(entry);
        python.resident_bytes = status_bytes(status, "VmRSS");
        python.children = g_ptr_array_new_with_free_func(python_process_free);
        found.python = g_memdup2(&python, sizeof(python));
    }
    return g_memdup2(&found, sizeof(found));
}

/* Returns NULL if it has none, or if its ancestors form a loop. */
static const struct found *python_ancestor(GHashTable *all, const struct found *found)
{
    const struct found *nearest = NULL;
    for (int i = 0; i < ANCESTORS_MAX; i++) {
        if (!(found = g_hash_table_lookup(all, GINT_TO_POINTER(found->parent))))
            return nearest;
        nearest = nearest || !found->python ? nearest : found;
    }
    return NULL;
}

static void name_by_role(struct found *found, const struct found *ancestor)
{
    const char *role = g_strv_equal((const char **)found->arguments, (const char **)ancestor->arguments)
                           ? "worker"
                           : multiprocessing_role(found->arguments);
    if (!role)
        return;
    g_free(found->python->name);
    g_autofree char *family =
        multiprocessing_role(ancestor->arguments) ? NULL : program_name(ancestor->arguments);
    found->python->name = family ? g_strjoin(" ", family, role, NULL) : g_strdup(role);
}

static int largest_first(gconstpointer left, gconstpointer right)
{
    const struct python_process *a = *(struct python_process *const *)left,
                                *b = *(struct python_process *const *)right;
    return a->tree_bytes != b->tree_bytes ? (a->tree_bytes < b->tree_bytes ? 1 : -1) : a->pid - b->pid;
}

/* NOLINTNEXTLINE(misc-no-recursion): ANCESTORS_MAX bounds the depth. */
static uint64_t add_up_and_sort(GPtrArray *siblings)
{
    uint64_t bytes = 0;
    for (guint i = 0; i < siblings->len; i++) {
        struct python_process *python = siblings->pdata[i];
        bytes += python->tree_bytes = python->resident_bytes + add_up_and_sort(python->children);
    }
    g_ptr_array_sort(siblings, largest_first);
    return bytes;
}

GPtrArray *python_jobs_list(void)
{
    static const char *const markers[] = {PYTHON_MARKER, NULL};
    scoped(module_finder) finder = module_finder_new(markers);
    g_autoptr(GHashTable) all = g_hash_table_new_full(NULL, NULL, NULL, found_free);
    g_autoptr(GDir) directory = g_dir_open("/proc", 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        pid_t pid = (pid_t)g_ascii_strtoll(name, NULL, 10);
        if (pid && pid != getpid())
            g_hash_table_insert(all, GINT_TO_POINTER(pid), examine(finder, pid));
    }
    GPtrArray *roots = g_ptr_array_new_with_free_func(python_process_free);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, all);
    for (struct found *found; g_hash_table_iter_next(&iterator, NULL, (gpointer *)&found);) {
        const struct found *ancestor = found->python ? python_ancestor(all, found) : NULL;
        if (ancestor)
            name_by_role(found, ancestor);
        if (found->python)
            g_ptr_array_add(ancestor ? ancestor->python->children : roots, found->python);
    }
    add_up_and_sort(roots);
    return roots;
}
