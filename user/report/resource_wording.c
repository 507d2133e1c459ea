#include "report/resource_wording.h"

#include <math.h>
#include <string.h>

/* A part of a cgroup is mentioned from this gain. Page cache comes and goes more. */
#define NOTABLE_BYTES (4 << 20)
#define NOTABLE_CACHE_BYTES (16 << 20)
#define MEMFD_PREFIX "memfd:"

struct short_text as_pace(double per_second)
{
    const char *unit = per_second >= 1 ? "second" : per_second >= 1.0 / 60 ? "minute" : "hour";
    double count = per_second * (per_second >= 1 ? 1 : per_second >= 1.0 / 60 ? 60 : 3600);
    return short_text("%s more each %s", as_count(fmax(count, 1)).text, unit);
}

static bool is_segment(const struct resource *resource)
{
    return g_str_equal(resource->name, "SYSV");
}

static bool is_memfd(const struct resource *resource)
{
    return g_str_has_prefix(resource->name, MEMFD_PREFIX);
}

static void append_files(GString *text, const struct resource *files, const char *ending)
{
    if (is_segment(files))
        g_string_append_printf(text, "System V segment%s", ending);
    else if (is_memfd(files))
        g_string_append_printf(text, "memfd%s named \"%s\"", ending, files->name + strlen(MEMFD_PREFIX));
    else
        g_string_append_printf(text, "%stmpfs file%s%s%s",
                               2 * files->ended_count > files->count ? "deleted " : "", ending,
                               !*files->name ? ""
                               : *ending     ? " in "
                                             : ", ",
                               files->name);
}

char *describe_resource(const struct resource *resource)
{
    const char *name = resource->name, *ending = resource->count == 1 ? "" : "s";
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%s ", as_count((double)MAX(resource->count, 0)).text);
    if (resource->kind == RESOURCE_TMPFS)
        append_files(text, resource, ending);
    else if (resource->kind == RESOURCE_SOCKETS)
        g_string_append_printf(text, "%s%ssocket%s", name, *name ? " " : "", ending);
    else if (resource->kind == RESOURCE_PIPES)
        g_string_append_printf(text, "pipe%s", ending);
    else if (resource->kind == RESOURCE_FILES)
        g_string_append_printf(text, "open file%s%s%s", ending, *name ? ", such as " : "", name);
    else if (resource->kind == RESOURCE_THREADS)
        g_string_append_printf(text, "thread%s", ending);
    else
        g_string_append_printf(text, "%s process%s (%s)",
                               2 * resource->ended_count > resource->count ? "zombie" : "child",
                               *ending ? "es" : "", name);
    if (resource_is_task(resource->kind) && resource->count > 0 && resource->bytes)
        g_string_append_printf(text, " of about %s each",
                               as_size((double)resource->bytes / (double)resource->count).text);
    else if (resource->kind != RESOURCE_TMPFS && resource->bytes_per_second)
        g_string_append_printf(text, " with %s unread", as_size((double)resource->bytes).text);
    if (resource->count_per_second)
        g_string_append_printf(text, ", %s", as_pace(resource->count_per_second).text);
    return g_string_free(text, FALSE);
}

const char *creating_line_label(const struct resource *resource)
{
    return resource_is_task(resource->kind)   ? "started at"
           : resource->kind == RESOURCE_TMPFS ? "filled at"
                                              : "opened at";
}

const char *advice_on_resource(const struct resource *resource)
{
    bool have_ended = 2 * resource->ended_count > resource->count;
    switch (resource->kind) {
    case RESOURCE_TMPFS:
        if (is_segment(resource))
            return "A segment stays until it is removed. Call shmctl() with IPC_RMID on each one.";
        if (is_memfd(resource) || have_ended)
            return "Each stays in memory while it is open or mapped. Close those that you are done with.";
        return "Files in a tmpfs are memory. Delete those that you are done with, or write them to a disk.";
    case RESOURCE_THREADS:
        return "These threads never end. Let each one return, or use a pool of them.";
    case RESOURCE_PROCESSES:
        return have_ended
                   ? "These processes have exited. Call wait() or join() on each one."
                   : "These processes never end. Stop each one and wait for it when you are done with it.";
    default:
        return resource->bytes_per_second
                   ? "What is not read stays in the kernel. Read it, and close each one when you are done."
                   : "Close each one when you are done with it, as a `with` block does.";
    }
}

double resources_gain_outside(const struct snapshot *snapshot)
{
    double bytes = 0;
    for (guint i = 0; i < snapshot->resources->len; i++)
        bytes += resource_at(snapshot->resources, i)->outside_share *
                 (double)MAX(resource_at(snapshot->resources, i)->gained_bytes, 0);
    return bytes;
}

char *describe_count_limit(const struct snapshot *snapshot, enum count_kind kind)
{
    static const char *const things[COUNT_KINDS] = {[COUNT_DESCRIPTORS] = "open files",
                                                    [COUNT_MAPPINGS] = "memory mappings",
                                                    [COUNT_TASKS] = "threads and processes"};
    const struct count_limit *limit = &snapshot->count_limits[kind];
    struct short_text subject = limit->pid && limit->pid != snapshot->run.pid
                                    ? short_text("Process %lld", (long long)limit->pid)
                                    : short_text("It");
    struct short_text left = as_duration(limit->seconds_left);
    double used = (double)limit->used, most = (double)limit->most;
    if (is_at_limit(limit->used, limit->most))
        return kind == COUNT_TMPFS_BYTES
                   ? g_strdup_printf("%s is full, with %s of %s in use.", limit->mount_point,
                                     as_size(used).text, as_size(most).text)
                   : g_strdup_printf("%s is at its limit, with %s of %s %s.", subject.text,
                                     as_count(used).text, as_count(most).text, things[kind]);
    if (kind == COUNT_TMPFS_BYTES)
        return g_strdup_printf("It will fill the %s of %s in %s.", as_size(most).text, limit->mount_point,
                               left.text);
    return g_strdup_printf("%s will reach the limit of %s %s in %s.", subject.text, as_count(most).text,
                           things[kind], left.text);
}

const char *cgroup_part_label(enum cgroup_part part)
{
    static const char *const labels[CGROUP_PARTS] = {
        [PART_ANONYMOUS] = "anonymous memory",
        [PART_SHARED] = "tmpfs and shared memory",
        [PART_SOCKETS] = "TCP and UDP buffers",
        [PART_KERNEL_STACKS] = "kernel stacks",
        [PART_PAGE_TABLES] = "page tables",
        [PART_SLAB] = "kernel objects",
        [PART_OTHER_KERNEL] = "other kernel memory",
        [PART_LOCKED] = "locked memory",
        [PART_PAGE_CACHE] = "page cache",
        [PART_RECLAIMABLE_SLAB] = "reclaimable kernel objects",
        [PART_UNRECLAIMABLE] = "all that cannot be reclaimed",
    };
    return labels[part];
}

static void append_gains(GString *text, const struct cgroup_account *account)
{
    g_autoptr(GString) list = g_string_new(NULL);
    for (enum cgroup_part part = 0; part <= PART_LOCKED; part++) {
        if (cgroup_part_gain(account, part) >= NOTABLE_BYTES)
            g_string_append_printf(list, "%s %s of %s", list->len ? "," : "",
                                   as_size((double)cgroup_part_gain(account, part)).text,
                                   cgroup_part_label(part));
    }
    if (list->len)
        g_string_append_printf(text, "Its cgroup has gained%s.", list->str);
}

char *describe_cgroup(const struct snapshot *snapshot)
{
    const struct cgroup_account *account =
        snapshot->cgroups->len ? cgroup_account_at(snapshot->cgroups, 0) : NULL;
    if (!account || (account->is_shared && !account->limit_bytes))
        return NULL;
    g_autoptr(GString) text = g_string_new(NULL);
    int64_t gain = cgroup_part_gain(account, PART_UNRECLAIMABLE),
            total = cgroup_part_bytes(account, PART_UNRECLAIMABLE);
    int64_t cache = cgroup_part_bytes(account, PART_PAGE_CACHE),
            cache_gain = cgroup_part_gain(account, PART_PAGE_CACHE);
    if (account->is_shared)
        g_string_append_printf(
            text, "Its cgroup is shared: the job uses about %s of the %s, and other processes %s.",
            as_size((double)account->job_bytes).text, as_size((double)account->limit_bytes).text,
            as_size((double)(total - account->job_bytes)).text);
    else if (gain - cgroup_part_gain(account, PART_ANONYMOUS) >= NOTABLE_BYTES)
        append_gains(text, account);
    /* At its limit, a cgroup's page cache cannot grow any more, but the cgroup looks full. */
    bool looks_full = account->limit_bytes && total + cache > account->limit_bytes / 10 * 9 && cache > total;
    if (cache_gain >= MAX(NOTABLE_CACHE_BYTES, gain))
        g_string_append_printf(text, "%sIts cgroup has %s %s of page cache", text->len ? " " : "",
                               gain < NOTABLE_BYTES ? "only gained" : "also gained",
                               as_size((double)cache_gain).text);
    else if (looks_full)
        g_string_append_printf(text, "%sIts cgroup looks full, but %s of that is page cache",
                               text->len ? " " : "", as_size((double)cache).text);
    if (looks_full || cache_gain >= MAX(NOTABLE_CACHE_BYTES, gain))
        g_string_append(text, ", which is not a leak: the kernel frees it as needed.");
    return text->len ? g_strdup(text->str) : NULL;
}
