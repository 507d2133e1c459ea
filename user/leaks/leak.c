#include "leaks/leak.h"

/* A file object with its buffers is smaller than this. */
#define DESCRIPTOR_OBJECT_BYTES_MAX (160 << 10)

struct leak *leaks_append(GArray *leaks)
{
    g_array_append_vals(leaks, &(struct leak){0}, 1);
    return leak_at(leaks, leaks->len - 1);
}

void leak_add_point(struct leak *leak, const struct accumulation *point)
{
    leak->bytes += (double)point->gained_bytes;
    leak->bytes_per_second += point->bytes_per_second;
    for (int i = 0; i < ALLOCATING_LINES_MAX; i++)
        allocating_lines_add(leak->allocated_at, point->lines[i]);
}

bool leak_is_mainly_resource(const struct leak *leak)
{
    const struct resource *resource = leak->resource;
    if (!resource || (!leak->point && !leak->line) || resource_is_task(resource->kind))
        return resource != NULL;
    bool has_own_size =
        leak->line || is_leak_sized(leak->point->bytes_per_second, (double)leak->point->gained_bytes);
    return !has_own_size ||
           resource->outside_share * resource->bytes_per_second > leak->bytes_per_second / 2 ||
           (*resource->holder &&
            leak->bytes_per_second < resource->count_per_second * DESCRIPTOR_OBJECT_BYTES_MAX);
}

/* A descriptor closes, and a mapping goes, with its object. A thread, a process or a named file outlives it.
 */
bool leak_is_fixed_where_created(const struct leak *leak)
{
    const struct resource *resource = leak->resource;
    if (!resource || !source_line_is_users(&resource->created_at))
        return false;
    bool outlives_object =
        resource_is_task(resource->kind) ||
        (resource->kind == RESOURCE_TMPFS && resource->outside_share > 0.5 && !*resource->holder);
    return outlives_object || !leak_has_keeping_line(leak);
}

bool stops_in_time(const struct snapshot *snapshot, const struct accumulation *point)
{
    return point->bound_items && (!snapshot->limit.bytes || point->bound_bytes - point->bytes <
                                                                (int64_t)snapshot->limit.headroom_bytes);
}

const struct source_line *leak_line_to_fix(const struct leak *leak)
{
    if (leak_is_fixed_where_created(leak))
        return &leak->resource->created_at;
    if (leak_has_keeping_line(leak))
        return &leak->point->kept_at.at;
    /* What a library's own thread stores was not put there by the line that allocated it. */
    if (leak->point && leak->point->kept_at.outcome == KEEPING_IN_LIBRARY)
        return NULL;
    const struct allocating_line *largest = &leak->allocated_at[0];
    return largest->bytes && source_line_is_users(&largest->at) ? &largest->at : NULL;
}

int64_t leak_only_pid(const struct leak *leak)
{
    if (leak->point)
        return leak->point->processes == 1 ? leak->point->pid : 0;
    return leak->line && leak->line->only_process ? leak->line->only_process->pid : 0;
}

const struct holder *leak_find_holder(const struct snapshot *snapshot, const struct leak *leak)
{
    const struct accumulation *point = leak->point;
    return point && snapshot->holders
               ? holders_find(snapshot->holders,
                              &(struct holder){point->program, point->holder, .hold = point->hold})
               : NULL;
}
