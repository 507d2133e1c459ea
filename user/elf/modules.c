#include "elf/modules.h"

#include <assert.h>
#include <errno.h>
#include <sys/stat.h>

#include "base/blocking.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "base/privilege.h"
#include "proc/mappings.h"

#define FILES_REMEMBERED_MAX 4096

struct module_finder {
    const char *const *names;
    GMutex lock;          /* protects `binaries`; it is not held while a file is parsed */
    GHashTable *binaries; /* by file_identity(); the value is NULL for a file that is not selected */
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
    finder->names = names;
    g_mutex_init(&finder->lock);
    finder->binaries = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)binary_free);
    return finder;
}

void module_finder_free(struct module_finder *finder)
{
    if (!finder)
        return;
    g_hash_table_unref(finder->binaries);
    g_mutex_clear(&finder->lock);
    g_free(finder);
}

static gboolean is_open(gpointer identity G_GNUC_UNUSED, gpointer binary, gpointer unused G_GNUC_UNUSED)
{
    return binary != NULL;
}

void module_finder_close_files(struct module_finder *finder)
{
    if (!finder)
        return;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&finder->lock);
    g_hash_table_foreach_remove(finder->binaries, is_open, NULL);
}

static bool exports_any(const struct binary *binary, const char *const *names)
{
    while (*names && !binary_export(binary, *names).address)
        names++;
    return *names != NULL;
}

/* Returns whether the file is in the cache. If it is, sets `*binary` to a new reference to it, or to NULL. */
static bool cache_lookup(struct module_finder *finder, const char *identity, struct binary **binary)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&finder->lock);
    gpointer cached = NULL;
    bool is_cached = g_hash_table_lookup_extended(finder->binaries, identity, NULL, &cached);
    *binary = cached ? binary_ref(cached) : NULL;
    return is_cached;
}

/* Caches a new reference to `binary`, or NULL for a file that exports none of the names. */
static void cache_insert(struct module_finder *finder, const char *identity, struct binary *binary)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&finder->lock);
    if (g_hash_table_size(finder->binaries) >= FILES_REMEMBERED_MAX)
        g_hash_table_remove_all(finder->binaries);
    g_hash_table_insert(finder->binaries, g_strdup(identity), binary ? binary_ref(binary) : NULL);
}

/*
 * Returns a new reference to the file behind a mapping, and adds its identity to `seen`. Returns NULL with
 * errno set if the file cannot be opened. Returns NULL with errno 0 if it was already in `seen`, or is not an
 * ELF file that exports one of the names.
 */
static struct binary *mapped_binary(struct module_finder *finder, const struct process *process,
                                    const struct mapping *mapping, GHashTable *seen)
{
    scoped_fd handle = process_mapped_file(process, mapping->range);
    struct stat status;
    if (handle < 0 || fstat(handle, &status) != 0)
        return NULL;
    g_autofree char *identity = file_identity(&status);
    struct binary *binary = NULL;
    if (S_ISREG(status.st_mode) && g_hash_table_add(seen, g_strdup(identity)) &&
        !cache_lookup(finder, identity, &binary)) {
        int fd = descriptor_reopen(handle, O_RDONLY);
        if (fd < 0)
            return NULL;
        binary = binary_open(fd);
        if (binary && !exports_any(binary, finder->names))
            g_clear_pointer(&binary, binary_free);
        if (binary)
            log_debug("read the symbols of %s in process %d", mapping->path, process->pid);
        cache_insert(finder, identity, binary);
    }
    errno = 0;
    return binary;
}

GPtrArray *modules_find(struct module_finder *finder, const struct process *process, GError **unreadable,
                        GError **error)
{
    assert_may_block();
    assert(unreadable);
    g_autoptr(GPtrArray) modules = g_ptr_array_new_with_free_func(module_free);
    g_autoptr(GString) maps = process_entry(process, "maps");
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    char *rest = maps->str;
    for (struct mapping mapping; mappings_next(&rest, &mapping);) {
        if (!mapping.is_executable || *mapping.path != '/')
            continue;
        scoped(binary) binary = mapped_binary(finder, process, &mapping, seen);
        if (!binary && (errno == EPERM || errno == EMFILE)) {
            fail(error, "cannot open the files of process %d: %s; %s", process->pid, g_strerror(errno),
                 errno == EPERM ? privilege_advice() : "raise the limit on open files (`ulimit -Hn`)");
            return NULL;
        }
        if (!binary && errno == EACCES && !*unreadable)
            fail_as(unreadable, ERROR_DENIED, "cannot read %s in process %d: %s; %s", mapping.path,
                    process->pid, g_strerror(errno),
                    has_capability(CAP_DAC_OVERRIDE) || has_capability(CAP_DAC_READ_SEARCH)
                        ? "if it is on a network file system, make it readable by all users"
                        : privilege_advice());
        uint64_t address;
        if (!binary || !binary_mapped_address(binary, mapping.file_offset, &address))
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
