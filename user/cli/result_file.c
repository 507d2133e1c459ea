#include "cli/result_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/sudo_user.h"
#include "recording/directory.h"

#define FILE_MODE 0600
#define DIRECTORY_MODE 0700

/* A file under a hidden name beside another, which is removed unless it has been renamed. */
struct draft {
    char *path;
    int fd;
};

static void draft_free(struct draft *draft)
{
    if (!draft)
        return;
    close(draft->fd);
    unlink(draft->path);
    g_free(draft->path);
    g_free(draft);
}
DEFINE_SCOPED(draft)

bool cannot_write(GError **error, const char *path)
{
    if (errno == EPIPE)
        return fail_as(error, ERROR_CLOSED_PIPE, "the reader has gone");
    return fail(error, "cannot write %s: %s; choose another place with -o", path, g_strerror(errno));
}

static void give_to_sudo_user(int directory_fd, const char *path)
{
    const struct passwd *user = sudo_user();
    /* A file system without owners refuses, and the result is no worse for that. */
    if (user)
        (void)!fchownat(directory_fd, path, user->pw_uid, user->pw_gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW);
}

/* It gets no permission that the file which it replaces lacks. Sets errno. */
static struct draft *draft_new(const char *replaced)
{
    g_autofree char *directory = g_path_get_dirname(replaced);
    g_autofree char *path = g_build_filename(directory, DRAFT_PREFIX "XXXXXX", NULL);
    struct stat status;
    int mode = stat(replaced, &status) == 0 ? (int)(status.st_mode & FILE_MODE) : FILE_MODE;
    int fd = g_mkstemp_full(path, O_WRONLY | O_CLOEXEC, mode);
    if (fd < 0)
        return NULL;
    give_to_sudo_user(fd, "");
    struct draft draft = {g_steal_pointer(&path), fd};
    return g_memdup2(&draft, sizeof(draft));
}

/* Writes a byte, because a full disk still lets an empty file be made. */
bool result_file_check(const char *path, const char *shown, GError **error)
{
    if (access(path, W_OK) != 0 && errno != ENOENT)
        return cannot_write(error, shown);
    scoped(draft) draft = draft_new(path);
    return (draft && write(draft->fd, "\n", 1) == 1) || cannot_write(error, shown);
}

bool result_file_write(struct writer *writer, const char *path, GBytes *contents, uint64_t *written_bytes,
                       GError **error)
{
    scoped(draft) draft = draft_new(path);
    struct stat status;
    if (!draft ||
        !writer_write(writer, draft->fd, g_bytes_get_data(contents, NULL), g_bytes_get_size(contents)) ||
        fsync(draft->fd) != 0 || fstat(draft->fd, &status) != 0 || rename(draft->path, path) != 0)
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
    /* The parents stay open, or the user who called sudo could not reach the directory. */
    if (g_mkdir_with_parents(path, 0777) != 0)
        return cannot_write(error, path);
    chmod(path, DIRECTORY_MODE);
    give_to_sudo_user(AT_FDCWD, path);
    return true;
}
