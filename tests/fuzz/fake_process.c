#include "fake_process.h"

#include <ftw.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "fuzz.h"
#include "page_sampler.h"

#define ADDRESS_END (1LL << 47)

int scratch_file_new(void)
{
    int fd = memfd_create("fuzz", MFD_CLOEXEC);
    require(fd >= 0);
    return fd;
}

void scratch_file_set(int fd, const void *data, size_t bytes)
{
    require(pwrite(fd, data, bytes, 0) == (ssize_t)bytes && ftruncate(fd, (off_t)bytes) == 0);
}

static int sparse_file_new(off_t bytes)
{
    int fd = scratch_file_new();
    require(ftruncate(fd, bytes) == 0);
    return fd;
}

static int remove_entry(const char *path, const struct stat *status G_GNUC_UNUSED, int type G_GNUC_UNUSED,
                        struct FTW *position G_GNUC_UNUSED)
{
    return remove(path);
}

static void remove_directory(int status G_GNUC_UNUSED, void *path)
{
    nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    g_free(path);
}

struct process *fake_process_new(void)
{
    char *directory = g_dir_make_tmp("pyheapbpf-fuzz-XXXXXX", NULL);
    require(directory);
    on_exit(remove_directory, directory);
    struct process *process = process_new_unopened(1);
    process->pidfd = eventfd(0, EFD_CLOEXEC);
    process->directory_fd = open(directory, O_PATH | O_CLOEXEC);
    process->memory_fd = sparse_file_new(ADDRESS_END);
    process->pagemap_fd = sparse_file_new(ADDRESS_END / PAGE_BYTES * sizeof(uint64_t));
    require(mkdirat(process->directory_fd, "task", 0700) == 0 &&
            mkdirat(process->directory_fd, "task/1", 0700) == 0 &&
            mkdirat(process->directory_fd, "root", 0700) == 0);
    fake_process_link(process, "exe", process->memory_fd);
    return process;
}

void fake_process_link(struct process *process, const char *entry, int fd)
{
    g_autofree char *path = descriptor_path(fd);
    require(symlinkat(path, process->directory_fd, entry) == 0);
}
