#include "proc/limits.h"

#include <sys/stat.h>

#include "base/blocking.h"
#include "base/text.h"
#include "proc/kernel_files.h"
#include "proc/memory_cgroup.h"

/* From the kernel's Documentation/admin-guide/cgroup-v1/memory.rst and cgroup-v2.rst. */
static const struct cgroup_files {
    const char *limit, *usage, *active_files, *inactive_files;
    const char *swap_limit, *swap_usage; /* in v1, both count memory plus swap */
} files_by_version[] = {
    [1] = {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file ", "total_inactive_file ",
           "memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"},
    [2] = {"memory.max", "memory.current", "active_file ", "inactive_file ", "memory.swap.max",
           "memory.swap.current"},
};

struct limits {
    struct memory_limit nearest;
    int64_t machine_bytes, free_swap_bytes;
    int64_t bytes_until_oom;
};

/* Returns how many more bytes the cgroup is allowed to put in swap. */
static int64_t swap_headroom(const char *directory, int version, int64_t free_memory_bytes)
{
    const struct cgroup_files *files = &files_by_version[version];
    /* With a swappiness of 0, a cgroup at its limit never swaps. */
    if (!(version == 1 ? read_limit(directory, "memory.swappiness")
                       : read_limit("/proc/sys/vm", "swappiness")))
        return 0;
    int64_t room = read_limit(directory, files->swap_limit) - read_number(directory, files->swap_usage);
    return MAX(room - (version == 1 ? free_memory_bytes : 0), 0);
}

/*
 * Lowers `limits` to those of one cgroup, where they are tighter. Page cache counts as headroom, since the
 * kernel reclaims it before it kills.
 */
static void read_cgroup(struct limits *limits, const char *directory, int version)
{
    const struct cgroup_files *files = &files_by_version[version];
    int64_t limit = read_limit(directory, files->limit);
    if (!limit || limit >= limits->machine_bytes)
        return;
    g_auto(GStrv) memory_stat = lines_in(directory, "memory.stat");
    int64_t usage = read_number(directory, files->usage);
    int64_t used = usage - number_after(memory_stat, files->active_files) -
                   number_after(memory_stat, files->inactive_files);
    int64_t headroom = MAX(limit - MAX(used, 0), 0);
    int64_t swap = limits->free_swap_bytes ? swap_headroom(directory, version, MAX(limit - usage, 0)) : 0;
    limits->bytes_until_oom = MIN(limits->bytes_until_oom, headroom + MIN(swap, limits->free_swap_bytes));
    /* The kernel reclaims its caches of inodes and names too, but less promptly. Only version 2 counts them.
     */
    headroom = MIN(headroom + number_after(memory_stat, "slab_reclaimable "), limit);
    struct stat status;
    if (headroom < limits->nearest.headroom_bytes && stat(directory, &status) == 0)
        limits->nearest = (struct memory_limit){limit, headroom, version, (uint32_t)status.st_ino};
}

static struct limits read_limits(pid_t pid, const char *cgroups)
{
    g_auto(GStrv) machine = read_lines("/proc/meminfo");
    int64_t total = number_after(machine, "MemTotal:") << 10, swap = number_after(machine, "SwapFree:") << 10;
    int64_t available = number_after(machine, "MemAvailable:") << 10;
    struct limits limits = {
        {total, .headroom_bytes = available}, total, swap, total ? available + swap : INT64_MAX};
    scoped(memory_cgroup) cgroup = memory_cgroup_find(pid, cgroups);
    for (char **directory = cgroup->directories; *directory; directory++)
        read_cgroup(&limits, *directory, cgroup->version);
    if (cgroup->version && !*cgroup->directories)
        limits.nearest = (struct memory_limit){.cgroup_version = cgroup->version};
    return limits;
}

struct memory_limit nearest_memory_limit(pid_t pid, const char *cgroups)
{
    assert_may_block();
    return read_limits(pid, cgroups).nearest;
}

int64_t bytes_until_oom(pid_t pid, const char *cgroups)
{
    return read_limits(pid, cgroups).bytes_until_oom;
}
