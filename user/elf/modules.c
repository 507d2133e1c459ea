#include "elf/modules.h"

#include <errno.h>
#include <sys/stat.h>

#include "base/blocking.h"
#include "base/descriptor.h"
#include "base/privilege.h"
#include "proc/mappings.h"

#define FILES_REMEMBERED_MAX 4096

struct module_finder {
    const char *const *names;
    GHashTable *binaries; /* by the file's identity; NULL for a file of no interest */
};

static void module_free(gpointer pointer)
{
    struct module *module = pointer;
    binary_free(module->binary);
    g_free(module->path);
    g_free(module);
}

struct module_finder *module_finder_new(const char *const *names)
{
    struct module_finder *finder = g_new(struct module_finder, 1);
    *finder = (struct module_finder){
        names, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)binary_free)};
    return finder;
}

void module_finder_free(struct module_finder *finder)
{
    if (!finder)
        return;
    g_hash_table_unref(finder->binaries);
    g_free(finder);
}

static gboolean is_open(gpointer identity G_GNUC_UNUSED, gpointer binary, gpointer unused G_GNUC_UNUSED)
{
    return binary != NULL;
}

void module_finder_close_files(struct module_finder *finder)
{
    if (finder)
        g_hash_table_foreach_remove(finder->binaries, is_open, NULL);
}

static bool exports_any(const struct binary *binary, const char *const *names)
{
    while (*names && !binary_export(binary, *names).address)
        names++;
    return *names != NULL;
}

/* NULL with errno 0 if it is of no interest. */
static struct binary *mapped_binary(struct module_finder *finder, const struct process *process,
                                    const struct mapping *mapping)
{
    scoped_fd handle = process_mapped_file(process, mapping->range);
    struct stat status;
    if (handle < 0 || fstat(handle, &status) != 0)
        return NULL;
    g_autofree char *identity = file_identity(&status);
    if (S_ISREG(status.st_mode) && !g_hash_table_contains(finder->binaries, identity)) {
        int fd = descriptor_reopen(handle, O_RDONLY);
        if (fd < 0)
            return NULL;
        scoped(binary) binary = binary_open(fd);
        if (g_hash_table_size(finder->binaries) >= FILES_REMEMBERED_MAX)
            g_hash_table_remove_all(finder->binaries);
        g_hash_table_insert(finder->binaries, g_strdup(identity),
                            binary && exports_any(binary, finder->names) ? binary_ref(binary) : NULL);
    }
    errno = 0;
    return g_hash_table_lookup(finder->binaries, identity);
}

GPtrArray *modules_find(struct module_finder *finder, const struct process *process, GError **unreadable,
                        GError **error)
{
    assert_may_block();
    g_autoptr(GPtrArray) modules = g_ptr_array_new_with_free_func(module_free);
    g_autoptr(GString) maps = process_entry(process, "maps");
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    char *rest = maps->str;
    for (struct mapping mapping; mappings_next(&rest, &mapping);) {
        if (!mapping.is_executable || *mapping.path != '/')
            continue;
        struct binary *binary = mapped_binary(finder, process, &mapping);
        if (!binary && (errno == EPERM || errno == EMFILE)) {
            fail(error, "cannot open the files of process %d: %s; %s", process->pid, g_strerror(errno),
                 errno == EPERM ? privilege_advice() : "raise `ulimit -Hn`");
            return NULL;
        }
        if (!binary && errno == EACCES && !*unreadable)
            fail_as(unreadable, ERROR_DENIED, "cannot read %s in process %d: %s; %s", mapping.path,
                    process->pid, g_strerror(errno),
                    has_capability(CAP_DAC_OVERRIDE) || has_capability(CAP_DAC_READ_SEARCH)
                        ? "on a network file system, let all users read it"
                        : privilege_advice());
        uint64_t address;
        if (!binary || !g_hash_table_add(seen, binary) ||
            !binary_mapped_address(binary, mapping.file_offset, &address))
            continue;
        struct module module = {g_strdup(mapping.path), binary_ref(binary), mapping.range.start - address};
        g_ptr_array_add(modules, g_memdup2(&module, sizeof(module)));
    }
    return g_steal_pointer(&modules);
}

uint64_t module_export(const struct module *module, const char *name)
{
    uint64_t address = binary_export(module->binary, name).address;
    return address ? address + module->bias : 0;
}
