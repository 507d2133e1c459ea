#include "proc/target_fs.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/descriptor.h"

/* After the real, effective and saved ids in /proc/PID/status. */
#define FILE_SYSTEM_ID 3
#define READING_CAPABILITIES (1U << CAP_DAC_OVERRIDE | 1U << CAP_DAC_READ_SEARCH)

struct vantage {
    int root_fd;
    GArray *users, *own_groups, *other_groups; /* of uint32_t */
    uint32_t capabilities;
    gint64 taken_us;
};

static GArray *ids_in(const GString *status, const char *field)
{
    GArray *ids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    g_autofree char *list = status_field(status, field);
    for (char *at = list, *rest;; at = rest) {
        uint32_t id = g_ascii_strtoull(at, &rest, 10);
        if (rest == at)
            return ids;
        g_array_append_val(ids, id);
    }
}

/* Capabilities in another namespace reach only some files, so they count for none. */
static bool shares_user_namespace(const struct process *process)
{
    scoped_fd namespace = process_open_entry(process, "ns/user", O_PATH);
    struct stat theirs, ours;
    return fstat(namespace, &theirs) == 0 && stat("/proc/self/ns/user", &ours) == 0 &&
           theirs.st_ino == ours.st_ino;
}

struct vantage *vantage_new(const struct process *process)
{
    g_autoptr(GString) status = process_entry(process, "status");
    g_autofree char *capabilities = status_field(status, "CapEff");
    struct vantage *vantage = g_atomic_rc_box_new(struct vantage);
    *vantage = (struct vantage){
        .root_fd = process_open_entry(process, "root", O_PATH | O_DIRECTORY),
        .users = ids_in(status, "Uid"),
        .own_groups = ids_in(status, "Gid"),
        .other_groups = ids_in(status, "Groups"),
        .capabilities = shares_user_namespace(process) ? g_ascii_strtoull(capabilities, NULL, 16) : 0,
        .taken_us = g_get_monotonic_time(),
    };
    if (vantage->root_fd < 0 || MIN(vantage->users->len, vantage->own_groups->len) <= FILE_SYSTEM_ID)
        g_clear_pointer(&vantage, vantage_free);
    return vantage;
}

struct vantage *vantage_share(struct vantage *vantage)
{
    return g_atomic_rc_box_acquire(vantage);
}

static void vantage_clear(gpointer pointer)
{
    struct vantage *vantage = pointer;
    close_fd(&vantage->root_fd);
    g_array_unref(vantage->users);
    g_array_unref(vantage->own_groups);
    g_array_unref(vantage->other_groups);
}

void vantage_free(struct vantage *vantage)
{
    if (vantage)
        g_atomic_rc_box_release_full(vantage, vantage_clear);
}

double vantage_age_seconds(const struct vantage *vantage)
{
    return (double)(g_get_monotonic_time() - vantage->taken_us) / G_USEC_PER_SEC;
}

static bool use_capabilities(uint32_t wanted)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capget, &header, sets) != 0)
        return false;
    sets[0].effective = sets[0].permitted & wanted;
    sets[1].effective = 0;
    return syscall(SYS_capset, &header, sets) == 0;
}

/* The raw call, because glibc's setgroups changes every thread. setfsuid tells only the id before. */
static bool take_rights(const struct vantage *vantage)
{
    uid_t user = g_array_index(vantage->users, uint32_t, FILE_SYSTEM_ID);
    gid_t group = g_array_index(vantage->own_groups, uint32_t, FILE_SYSTEM_ID);
    if (!use_capabilities(1U << CAP_SETUID | 1U << CAP_SETGID) ||
        syscall(SYS_setgroups, vantage->other_groups->len, vantage->other_groups->data) != 0)
        return false;
    setfsgid(group);
    setfsuid(user);
    return (gid_t)setfsgid(group) == group && (uid_t)setfsuid(user) == user &&
           use_capabilities(vantage->capabilities & READING_CAPABILITIES);
}

/* Merely opening a device or a pipe can act on it, and reading a file of /proc, which has no size. */
int vantage_open(const struct vantage *vantage, const char *path)
{
    struct open_how how = {O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    scoped_fd place = vantage ? (int)syscall(SYS_openat2, vantage->root_fd, path, &how, sizeof(how)) : -1;
    struct stat status;
    bool is_file = fstat(place, &status) == 0 && S_ISREG(status.st_mode) && status.st_size;
    return is_file ? descriptor_reopen(place, O_RDONLY) : -1;
}

static FILE *open_source(const struct vantage *vantage, const char *path, double written_by_seconds)
{
    int fd = vantage_open(vantage, path);
    struct stat status;
    if (fstat(fd, &status) == 0 && status.st_size <= SOURCE_FILE_BYTES_MAX &&
        (double)status.st_mtime <= written_by_seconds)
        return fdopen(fd, "r");
    close_fd(&fd);
    return NULL;
}

char *vantage_read_line(const struct vantage *vantage, const char *path, int32_t line,
                        double written_by_seconds)
{
    FILE *file = take_rights(vantage) ? open_source(vantage, path, written_by_seconds) : NULL;
    if (!file)
        return NULL;
    g_autoptr(GString) text = g_string_new(NULL);
    for (int byte, count = 0;
         line > 0 && count < SOURCE_FILE_BYTES_MAX && (byte = getc_unlocked(file)) != EOF; count++) {
        if (byte == '\n')
            line--;
        else if (line == 1 && text->len <= SOURCE_LINE_BYTES_MAX && (text->len || !g_ascii_isspace(byte)))
            g_string_append_c(text, (char)(byte == '\t' ? ' ' : byte));
    }
    fclose(file);
    const char *cut = g_utf8_find_prev_char(text->str, text->str + text->len);
    if (text->len > SOURCE_LINE_BYTES_MAX && cut)
        g_string_append(g_string_truncate(text, cut - text->str), "...");
    return *g_strchomp(text->str) ? g_strdup(text->str) : NULL;
}
