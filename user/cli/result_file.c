#include "cli/result_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/sudo_user.h"
#include "recording/directory.h"

#define FILE_MODE 0600
#define DIRECTORY_MODE 0700

/*
 * A hidden file in the directory of the file that it will replace. Freeing it deletes it, unless it was
 * renamed.
 */
struct temp_file {
    char *path;
    int fd;
};

static void temp_file_free(struct temp_file *temp)
{
    if (!temp)
        return;
    close(temp->fd);
    unlink(temp->path);
    g_free(temp->path);
    g_free(temp);
}
DEFINE_SCOPED(temp_file)

bool cannot_write(GError **error, const char *path)
{
    if (errno == EPIPE)
        return fail_as(error, ERROR_CLOSED_PIPE, "the reader has gone");
    return fail(error, "cannot write %s: %s; choose another place with -o", path, g_strerror(errno));
}

static bool has_looked_up, is_under_sudo;
static uid_t uid;
static gid_t gid;

void result_file_look_up_owner(void)
{
    if (has_looked_up)
        return;
    const struct passwd *user = sudo_user();
    has_looked_up = true;
    is_under_sudo = user != NULL;
    uid = user ? user->pw_uid : 0;
    gid = user ? user->pw_gid : 0;
}

/* Under sudo, makes the user who ran sudo the owner of a file. */
static void give_to_sudo_user(int directory_fd, const char *path)
{
    result_file_look_up_owner();
    /* This fails on a file system that has no owners, which does the result no harm. */
    if (is_under_sudo)
        (void)!fchownat(directory_fd, path, uid, gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW);
}

/* The new file gets no permission that the replaced file lacks. Returns NULL and sets errno on failure. */
static struct temp_file *temp_file_new(const char *replaced)
{
    g_autofree char *directory = g_path_get_dirname(replaced);
    g_autofree char *path = g_build_filename(directory, TEMPORARY_PREFIX "XXXXXX", NULL);
    struct stat status;
    int mode = stat(replaced, &status) == 0 ? (int)(status.st_mode & FILE_MODE) : FILE_MODE;
    int fd = g_mkstemp_full(path, O_WRONLY | O_CLOEXEC, mode);
    if (fd < 0)
        return NULL;
    give_to_sudo_user(fd, "");
    struct temp_file temp = {g_steal_pointer(&path), fd};
    return g_memdup2(&temp, sizeof(temp));
}

/* The check writes a byte, because an empty file can be created even on a full disk. */
bool result_file_check(const char *path, const char *shown, GError **error)
{
    if (access(path, W_OK) != 0 && errno != ENOENT)
        return cannot_write(error, shown);
    scoped(temp_file) temp = temp_file_new(path);
    return (temp && write(temp->fd, "\n", 1) == 1) || cannot_write(error, shown);
}

bool result_file_write(struct writer *writer, const char *path, GBytes *contents, uint64_t *written_bytes,
                       GError **error)
{
    scoped(temp_file) temp = temp_file_new(path);
    struct stat status;
    if (!temp ||
        !writer_write(writer, temp->fd, g_bytes_get_data(contents, NULL), g_bytes_get_size(contents)) ||
        fsync(temp->fd) != 0 || fstat(temp->fd, &status) != 0 || rename(temp->path, path) != 0)
        return cannot_write(error, path);
    *written_bytes += disk_bytes(&status);
    return true;
}

int result_file_open_in_place(const char *path, GError **error)
{
    bool exists = access(path, F_OK) == 0;
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, FILE_MODE);
    if (fd < 0)
        cannot_write(error, path);
    else if (!exists)
        give_to_sudo_user(fd, "");
    return fd;
}

bool result_directory_make(const char *path, GError **error)
{
    if (g_file_test(path, G_FILE_TEST_IS_DIR))
        return true;
    if (g_file_test(path, G_FILE_TEST_EXISTS))
        return fail(error, "%s is not a directory; with -i, give -o a directory", path);
    /* Only the last directory is made private. Otherwise the user who ran sudo could not reach it. */
    if (g_mkdir_with_parents(path, 0777) != 0)
        return cannot_write(error, path);
    chmod(path, DIRECTORY_MODE);
    give_to_sudo_user(AT_FDCWD, path);
    return true;
}
