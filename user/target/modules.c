#include "target/modules.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

struct mapping {
    uint64_t start, end, file_offset;
    const char *file; /* the rest of the line: device, inode and path */
    const char *path;
};

static void module_free(gpointer pointer)
{
    struct module *module = pointer;
    binary_free(module->binary);
    g_free(module->path);
    g_free(module);
}

/* False unless the line of /proc/PID/maps is executable code from a file. */
static bool parse_code_mapping(const char *line, struct mapping *mapping)
{
    char permissions[5];
    int file_at = 0, path_at = 0;
    /* NOLINTNEXTLINE(cert-err34-c): the kernel wrote these numbers. */
    int fields = sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %n%*s %*s %n", &mapping->start,
                        &mapping->end, permissions, &mapping->file_offset, &file_at, &path_at);
    mapping->file = line + file_at;
    mapping->path = line + path_at;
    return fields == 4 && permissions[2] == 'x' && *mapping->path == '/';
}

/* Through map_files, which gives the very file that is mapped. Sets errno, to ENOENT for a device. */
static int open_mapped_file(const struct process *process, const struct mapping *mapping)
{
    g_autofree char *entry = g_strdup_printf("map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
    scoped_fd handle = openat(process->directory_fd, entry, O_PATH | O_CLOEXEC);
    struct stat status;
    if (handle < 0 || fstat(handle, &status) != 0)
        return -1;
    if (!S_ISREG(status.st_mode)) {
        errno = ENOENT;
        return -1;
    }
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", handle);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static bool exports_any(const struct binary *binary, const char *const *names)
{
    while (*names && !binary_export(binary, *names).address)
        names++;
    return *names != NULL;
}

GPtrArray *modules_exporting(const struct process *process, const char *const *names, GError **error)
{
    g_autoptr(GPtrArray) modules = g_ptr_array_new_with_free_func(module_free);
    g_autoptr(GString) maps = process_entry(process, "maps");
    g_auto(GStrv) lines = g_strsplit(maps->str, "\n", 0);
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (char **line = lines; *line; line++) {
        struct mapping mapping;
        if (!parse_code_mapping(*line, &mapping) || !g_hash_table_add(seen, (gpointer)mapping.file))
            continue;
        int fd = open_mapped_file(process, &mapping);
        if (fd < 0 && errno == EPERM) {
            fail(error, "cannot open the files of process %d: %s; run with sudo", process->pid,
                 g_strerror(errno));
            return NULL;
        }
        scoped(binary) binary = fd < 0 ? NULL : binary_open(fd);
        uint64_t address;
        if (!binary || !exports_any(binary, names) ||
            !binary_mapped_address(binary, mapping.file_offset, &address))
            continue;
        struct module module = {g_strdup(mapping.path), g_steal_pointer(&binary), mapping.start - address};
        g_ptr_array_add(modules, g_memdup2(&module, sizeof(module)));
    }
    return g_steal_pointer(&modules);
}

uint64_t module_export(const struct module *module, const char *name)
{
    uint64_t address = binary_export(module->binary, name).address;
    return address ? address + module->bias : 0;
}
