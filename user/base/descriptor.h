/* Helpers for file descriptors and the files behind them. Any thread may call these functions. */
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <glib.h>

/* Returns a path to the open file, for calls that take no descriptor. The caller frees it. */
static inline char *descriptor_path(int fd)
{
    return g_strdup_printf("/proc/self/fd/%d", fd);
}

/*
 * Opens the file behind `fd` again with another access mode. This lets a caller open a path with O_PATH,
 * check the type of the file, and then read that same file. Returns a new descriptor, or -1 with errno set.
 */
static inline int descriptor_reopen(int fd, int access_mode)
{
    g_autofree char *path = descriptor_path(fd);
    return open(path, access_mode | O_CLOEXEC);
}

/*
 * Returns a cache key that is different for each file, and that changes when the file is modified. The caller
 * frees it.
 */
static inline char *file_identity(const struct stat *status)
{
    return g_strdup_printf("%lx %lx %lx %lx.%lx", status->st_dev, status->st_ino, status->st_size,
                           status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
}

/*
 * Raises the soft limit on open files to the hard limit. The profiler holds about ten descriptors for each
 * process of a job, or about thirty on an old kernel.
 */
static inline void allow_many_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}
