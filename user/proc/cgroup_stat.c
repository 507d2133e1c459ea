#include "proc/cgroup_stat.h"

#include <string.h>
#include <sys/stat.h>

#include "proc/kernel_files.h"
#include "proc/limits.h"
#include "proc/memory_cgroup.h"

/* The keys are from the kernel's Documentation/admin-guide/cgroup-v1/memory.rst and cgroup-v2.rst. */

/* Version 1 does not say how much of the kernel's memory can be reclaimed, so its total leaves that out. */
static void read_version_1(const char *directory, char *const *stat, int64_t *bytes)
{
    bytes[PART_ANONYMOUS] = number_after(stat, "total_rss ");
    bytes[PART_SHARED] = number_after(stat, "total_shmem ");
    bytes[PART_SOCKETS] = read_number(directory, "memory.kmem.tcp.usage_in_bytes");
    bytes[PART_OTHER_KERNEL] = read_number(directory, "memory.kmem.usage_in_bytes");
    bytes[PART_LOCKED] = number_after(stat, "total_unevictable ");
    bytes[PART_PAGE_CACHE] =
        number_after(stat, "total_active_file ") + number_after(stat, "total_inactive_file ");
    bytes[PART_KERNEL_STACKS] = bytes[PART_PAGE_TABLES] = PART_IS_UNKNOWN;
    bytes[PART_SLAB] = bytes[PART_RECLAIMABLE_SLAB] = PART_IS_UNKNOWN;
    bytes[PART_UNRECLAIMABLE] = bytes[PART_ANONYMOUS] + bytes[PART_SHARED];
}

static void read_version_2(char *const *stat, int64_t *bytes)
{
    bytes[PART_ANONYMOUS] = number_after(stat, "anon ");
    bytes[PART_SHARED] = number_after(stat, "shmem ");
    bytes[PART_SOCKETS] = number_after(stat, "sock ");
    bytes[PART_KERNEL_STACKS] = number_after(stat, "kernel_stack ");
    bytes[PART_PAGE_TABLES] = number_after(stat, "pagetables ");
    bytes[PART_SLAB] = number_after(stat, "slab_unreclaimable ");
    bytes[PART_LOCKED] = number_after(stat, "unevictable ");
    bytes[PART_PAGE_CACHE] = number_after(stat, "active_file ") + number_after(stat, "inactive_file ");
    bytes[PART_RECLAIMABLE_SLAB] = number_after(stat, "slab_reclaimable ");
    /* The kernel's total is there from Linux 5.18. */
    int64_t kernel = number_after(stat, "kernel ");
    int64_t listed =
        bytes[PART_KERNEL_STACKS] + bytes[PART_PAGE_TABLES] + bytes[PART_SLAB] + bytes[PART_RECLAIMABLE_SLAB];
    bytes[PART_OTHER_KERNEL] = kernel ? MAX(kernel - listed, 0) : PART_IS_UNKNOWN;
    bytes[PART_UNRECLAIMABLE] = 0;
    for (enum cgroup_part part = 0; part <= PART_OTHER_KERNEL; part++)
        bytes[PART_UNRECLAIMABLE] += MAX(bytes[part], 0);
}

static bool read_directory(const char *directory, struct cgroup_usage *usage)
{
    g_auto(GStrv) stat = lines_in(directory, "memory.stat");
    int64_t *bytes = usage->bytes;
    if (usage->version == 1)
        read_version_1(directory, stat, bytes);
    else
        read_version_2(stat, bytes);
    /* The locked pages of files are those that are on neither list of pages to reclaim. */
    int64_t files = number_after(stat, usage->version == 1 ? "total_cache " : "file ") - bytes[PART_SHARED];
    bytes[PART_UNRECLAIMABLE] += CLAMP(files - bytes[PART_PAGE_CACHE], 0, bytes[PART_LOCKED]);
    return *stat != NULL;
}

char *cgroup_read_usage(pid_t pid, const char *cgroups, struct cgroup_usage *usage)
{
    struct memory_limit limit = nearest_memory_limit(pid, cgroups);
    scoped(memory_cgroup) cgroup = memory_cgroup_find(pid, cgroups);
    for (char **directory = cgroup->directories; *directory; directory++) {
        struct stat status;
        if (stat(*directory, &status) != 0 ||
            (limit.cgroup_version && limit.cgroup_id != (uint32_t)status.st_ino))
            continue;
        *usage = (struct cgroup_usage){(uint32_t)status.st_ino, cgroup->version,
                                       .limit_bytes = limit.cgroup_version ? limit.bytes : 0};
        if (read_directory(*directory, usage))
            return g_strdup(*directory);
    }
    return NULL;
}

static void lower_task_limit(struct task_limit *nearest, const char *directory)
{
    struct task_limit limit = {.most = read_limit(directory, "pids.max")};
    limit.used = limit.most < INT64_MAX ? read_number(directory, "pids.current") : 0;
    *nearest = limit.most - limit.used < nearest->most - nearest->used ? limit : *nearest;
}

struct task_limit nearest_task_limit(pid_t pid, const char *cgroups)
{
    g_auto(GStrv) load = lines_in("/proc", "loadavg");
    const char *total = *load ? strchr(*load, '/') : NULL;
    struct task_limit nearest = {
        total ? g_ascii_strtoll(total + 1, NULL, 10) : 0,
        MIN(read_limit("/proc/sys/kernel", "threads-max"), read_limit("/proc/sys/kernel", "pid_max"))};
    g_auto(GStrv) directories = pids_cgroup_directories(pid, cgroups);
    for (char **directory = directories; *directory; directory++)
        lower_task_limit(&nearest, *directory);
    return nearest;
}
