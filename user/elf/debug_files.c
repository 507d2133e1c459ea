#include "elf/debug_files.h"

#include <elfutils/libdwelf.h>
#include <zlib.h>

#include "base/log.h"

#define DEBUG_DIRECTORY "/usr/lib/debug"
#define BUILD_ID_BYTES_MAX 64
#define CHECKED_BYTES_MAX (256U << 20)

static GBytes *build_id_of(const struct binary *binary)
{
    const void *id;
    ssize_t bytes = dwelf_elf_gnu_build_id(binary_elf(binary), &id);
    return bytes > 0 && bytes <= BUILD_ID_BYTES_MAX ? g_bytes_new(id, bytes) : NULL;
}

static bool has_checksum(const struct binary *binary, uint32_t wanted)
{
    uint8_t part[1 << 16];
    uLong sum = 0;
    off_t done = 0;
    for (ssize_t got;
         done < CHECKED_BYTES_MAX && (got = pread(binary_fd(binary), part, sizeof(part), done)) > 0;
         done += got)
        sum = crc32(sum, part, got);
    return sum == wanted;
}

/*
 * Opens the file at `path` if it has this build id or, when `build_id` is NULL, this CRC-32. Otherwise
 * returns NULL.
 */
static struct binary *open_matching(const struct target_fs *fs, const char *path, GBytes *build_id,
                                    uint32_t checksum)
{
    int fd = target_fs_open(fs, path);
    scoped(binary) binary = fd >= 0 ? binary_open(fd) : NULL;
    g_autoptr(GBytes) found = binary ? build_id_of(binary) : NULL;
    bool matches =
        build_id ? found && g_bytes_equal(found, build_id) : binary && has_checksum(binary, checksum);
    if (binary)
        log_debug("debug file %s %s", path, matches ? "matches" : "is for a different build");
    return matches ? g_steal_pointer(&binary) : NULL;
}

static struct binary *open_by_id(const struct target_fs *fs, GBytes *build_id)
{
    g_autoptr(GString) path = g_string_new(DEBUG_DIRECTORY "/.build-id/");
    gsize count;
    const uint8_t *bytes = g_bytes_get_data(build_id, &count);
    for (gsize i = 0; i < count; i++)
        g_string_append_printf(path, i ? "%02x" : "%02x/", bytes[i]);
    return open_matching(fs, g_string_append(path, ".debug")->str, build_id, 0);
}

struct binary *debug_file_of(const struct binary *binary, const char *path, const struct target_fs *fs)
{
    g_autoptr(GBytes) build_id = build_id_of(binary);
    struct binary *found = build_id ? open_by_id(fs, build_id) : NULL;
    GElf_Word checksum;
    const char *link = dwelf_elf_gnu_debuglink(binary_elf(binary), &checksum);
    g_autofree char *directory = g_path_get_dirname(path);
    /* Each row has what goes before the binary's directory, and what goes after it. */
    static const char *const locations[][2] = {{"", ""}, {"", ".debug"}, {DEBUG_DIRECTORY, ""}};
    for (size_t i = 0; link && !found && i < G_N_ELEMENTS(locations); i++) {
        g_autofree char *candidate =
            g_build_filename(locations[i][0], directory, locations[i][1], link, NULL);
        found = open_matching(fs, candidate, build_id, checksum);
    }
    return found;
}

struct binary *debug_file_shared(const char *path, GBytes *build_id, const struct target_fs *fs)
{
    struct binary *found = open_by_id(fs, build_id);
    return found ? found : open_matching(fs, path, build_id, 0);
}
