#include "proc/target_fs.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/blocking.h"
#include "base/descriptor.h"

/*
 * The Uid and Gid lines of /proc/PID/status list the real, effective, saved and file system ids, in that
 * order.
 */
#define FILE_SYSTEM_ID 3
#define READING_CAPABILITIES (1U << CAP_DAC_OVERRIDE | 1U << CAP_DAC_READ_SEARCH)

struct target_fs {
    int root_fd;
    GArray *users, *groups, *supplementary_groups; /* of uint32_t */
    uint32_t capabilities;                         /* the low 32 bits of the effective set */
    gint64 created_us;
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

/*
 * Capabilities in another user namespace apply only to some files, so a target in one is treated as having
 * none.
 */
static bool shares_user_namespace(const struct process *process)
{
    scoped_fd namespace = process_open_entry(process, "ns/user", O_PATH);
    struct stat theirs, ours;
    return fstat(namespace, &theirs) == 0 && stat("/proc/self/ns/user", &ours) == 0 &&
           theirs.st_ino == ours.st_ino;
}

struct target_fs *target_fs_new(const struct process *process)
{
    g_autoptr(GString) status = process_entry(process, "status");
    g_autofree char *capabilities = status_field(status, "CapEff");
    struct target_fs *fs = g_atomic_rc_box_new(struct target_fs);
    *fs = (struct target_fs){
        .root_fd = process_open_entry(process, "root", O_PATH | O_DIRECTORY),
        .users = ids_in(status, "Uid"),
        .groups = ids_in(status, "Gid"),
        .supplementary_groups = ids_in(status, "Groups"),
        .capabilities = shares_user_namespace(process) ? g_ascii_strtoull(capabilities, NULL, 16) : 0,
        .created_us = g_get_monotonic_time(),
    };
    if (fs->root_fd < 0 || MIN(fs->users->len, fs->groups->len) <= FILE_SYSTEM_ID)
        g_clear_pointer(&fs, target_fs_free);
    return fs;
}

struct target_fs *target_fs_ref(struct target_fs *fs)
{
    return g_atomic_rc_box_acquire(fs);
}

static void target_fs_clear(gpointer pointer)
{
    struct target_fs *fs = pointer;
    close_fd(&fs->root_fd);
    g_array_unref(fs->users);
    g_array_unref(fs->groups);
    g_array_unref(fs->supplementary_groups);
}

void target_fs_free(struct target_fs *fs)
{
    if (fs)
        g_atomic_rc_box_release_full(fs, target_fs_clear);
}

double target_fs_age_seconds(const struct target_fs *fs)
{
    return (double)(g_get_monotonic_time() - fs->created_us) / G_USEC_PER_SEC;
}

/* Sets the calling thread's effective capabilities to those of `wanted` that it is permitted. */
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

/*
 * Gives the calling thread the target's file system credentials. It makes the setgroups system call directly,
 * because glibc's wrapper changes every thread. setfsuid() and setfsgid() report no errors and return the
 * previous id, so each is called a second time to check the first.
 */
static bool assume_credentials(const struct target_fs *fs)
{
    uid_t user = g_array_index(fs->users, uint32_t, FILE_SYSTEM_ID);
    gid_t group = g_array_index(fs->groups, uint32_t, FILE_SYSTEM_ID);
    if (!use_capabilities(1U << CAP_SETUID | 1U << CAP_SETGID) ||
        syscall(SYS_setgroups, fs->supplementary_groups->len, fs->supplementary_groups->data) != 0)
        return false;
    setfsgid(group);
    setfsuid(user);
    return (gid_t)setfsgid(group) == group && (uid_t)setfsuid(user) == user &&
           use_capabilities(fs->capabilities & READING_CAPABILITIES);
}

/*
 * The file is opened with O_PATH and checked first, because merely opening a device or a pipe can have side
 * effects. So can reading a file of /proc, and those have a size of 0.
 */
int target_fs_open(const struct target_fs *fs, const char *path)
{
    struct open_how how = {O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    scoped_fd handle = fs ? (int)syscall(SYS_openat2, fs->root_fd, path, &how, sizeof(how)) : -1;
    struct stat status;
    bool is_file = fstat(handle, &status) == 0 && S_ISREG(status.st_mode) && status.st_size;
    return is_file ? descriptor_reopen(handle, O_RDONLY) : -1;
}

static FILE *open_source(const struct target_fs *fs, const char *path, double written_by_seconds)
{
    int fd = target_fs_open(fs, path);
    struct stat status;
    if (fstat(fd, &status) == 0 && status.st_size <= SOURCE_FILE_BYTES_MAX &&
        (double)status.st_mtime <= written_by_seconds)
        return fdopen(fd, "r");
    close_fd(&fd);
    return NULL;
}

char *target_fs_read_line(const struct target_fs *fs, const char *path, int32_t line,
                          double written_by_seconds)
{
    assert_may_block();
    FILE *file = assume_credentials(fs) ? open_source(fs, path, written_by_seconds) : NULL;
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
