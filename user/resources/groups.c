#include "resources/groups.h"

#include <math.h>

#include "hash.h"
#include "profile/trend.h"

#define GROUPS_MAX 512
/* The mean cost follows the latest of this many measurements. */
#define MEASURED_MAX 256
#define ID_BITS 48

struct share {
    int64_t count, bytes;
};

struct groups {
    GPtrArray *all;
    GHashTable *by_key;
    int64_t polled_ms;    /* negative before the first poll */
    GArray *older_shared; /* a series of the shared memory that is in no group, negated */
};

static guint key_hash(gconstpointer pointer)
{
    const struct group_key *key = pointer;
    return hash_mix((uintptr_t)key->frame, (uint64_t)key->type * RESOURCE_KINDS + key->kind);
}

static gboolean key_equal(gconstpointer left, gconstpointer right)
{
    const struct group_key *a = left, *b = right;
    return a->kind == b->kind && a->type == b->type && a->frame == b->frame;
}

static void group_free(gpointer pointer)
{
    struct group *group = pointer;
    GArray *arrays[] = {group->descriptors, group->tasks,      group->counts,
                        group->sizes,       group->top_counts, group->top_sizes};
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        g_array_unref(arrays[i]);
    g_hash_table_unref(group->shares);
    g_free(group->mount_point);
    g_free(group->name);
    g_free(group);
}

struct groups *groups_new(void)
{
    struct groups groups = {g_ptr_array_new_with_free_func(group_free), g_hash_table_new(key_hash, key_equal),
                            -1, series_new(0, 0)};
    return g_memdup2(&groups, sizeof(groups));
}

void groups_free(struct groups *groups)
{
    g_array_unref(groups->older_shared);
    g_hash_table_unref(groups->by_key);
    g_ptr_array_unref(groups->all);
    g_free(groups);
}

const GPtrArray *groups_all(const struct groups *groups)
{
    return groups->all;
}

static GArray *zeros_so_far(const struct groups *groups)
{
    GArray *series = series_new(0, 0);
    if (groups->polled_ms > 0)
        series_append_value(series, groups->polled_ms, 0);
    return series;
}

struct group *groups_find(struct groups *groups, struct group_key key)
{
    struct group *group = g_hash_table_lookup(groups->by_key, &key);
    if (!group && groups->all->len >= GROUPS_MAX) {
        key.frame = NULL;
        group = g_hash_table_lookup(groups->by_key, &key);
    }
    if (group)
        return group;
    group = g_new(struct group, 1);
    *group = (struct group){key,
                            .shares = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                            .descriptors = g_array_new(FALSE, FALSE, sizeof(struct descriptor_record)),
                            .tasks = g_array_new(FALSE, FALSE, sizeof(struct task_record)),
                            .counts = zeros_so_far(groups),
                            .sizes = zeros_so_far(groups),
                            .top_counts = zeros_so_far(groups),
                            .top_sizes = zeros_so_far(groups)};
    g_ptr_array_add(groups->all, group);
    g_hash_table_add(groups->by_key, group);
    return group;
}

void groups_begin_poll(struct groups *groups)
{
    for (guint i = 0; i < groups->all->len; i++) {
        struct group *group = groups->all->pdata[i];
        group->count = group->bytes = group->mapped_bytes = group->ended_count = 0;
        g_hash_table_remove_all(group->shares);
        g_array_set_size(group->descriptors, 0);
        g_array_set_size(group->tasks, 0);
    }
}

void group_add(struct group *group, pid_t pid, int64_t bytes)
{
    struct share *share = g_hash_table_lookup(group->shares, GINT_TO_POINTER(pid));
    if (!share)
        g_hash_table_insert(group->shares, GINT_TO_POINTER(pid), share = g_new0(struct share, 1));
    *share = (struct share){share->count + 1, share->bytes + bytes};
    group->count++;
    group->bytes += bytes;
}

/* The first poll replaces the zero that a series starts with. */
static void record(const struct groups *groups, GArray *series, int64_t ms, int64_t value)
{
    if (groups->polled_ms < 0)
        *series_point(series, 0) = (struct point){0, value, value, value};
    else
        series_append_value(series, ms, value);
}

static void end_poll_of(const struct groups *groups, struct group *group, int64_t ms)
{
    struct share top = {0};
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, group->shares);
    for (gpointer pid, pointer; g_hash_table_iter_next(&iterator, &pid, &pointer);) {
        const struct share *share = pointer;
        if (share->bytes > top.bytes || (share->bytes == top.bytes && share->count > top.count))
            group->pid = GPOINTER_TO_INT(pid);
        top = (struct share){MAX(top.count, share->count), MAX(top.bytes, share->bytes)};
    }
    record(groups, group->counts, ms, group->count);
    record(groups, group->sizes, ms, group->bytes);
    record(groups, group->top_counts, ms, top.count);
    record(groups, group->top_sizes, ms, top.bytes);
}

/* An empty group is kept while there is room, because its past shows that a new rise may end as well. */
void groups_end_poll(struct groups *groups, int64_t ms, int64_t shared_bytes)
{
    for (guint i = groups->all->len; i-- > 0;) {
        struct group *group = groups->all->pdata[i];
        shared_bytes -= group->key.kind == RESOURCE_TMPFS ? group->bytes : 0;
        end_poll_of(groups, group, ms);
        if (!group->count && !group->files && group->key.frame && groups->all->len > GROUPS_MAX / 2) {
            g_hash_table_remove(groups->by_key, group);
            g_ptr_array_remove_index(groups->all, i);
        }
    }
    record(groups, groups->older_shared, ms, -shared_bytes);
    groups->polled_ms = ms;
}

void group_note_cost(struct group *group, struct task_cost cost)
{
    group->measured = MIN(group->measured + 1, MEASURED_MAX);
    group->cost.pages_bytes += (cost.pages_bytes - group->cost.pages_bytes) / group->measured;
    group->cost.kernel_bytes += (cost.kernel_bytes - group->cost.kernel_bytes) / group->measured;
}

int64_t group_id(const struct group *group)
{
    const struct frame *frame = group->key.frame;
    uint64_t place = frame ? hash_mix(g_str_hash(frame->path ? frame->path : frame->name), frame->line) : 0;
    return (int64_t)(hash_mix(place, (uint64_t)group->key.type * RESOURCE_KINDS + group->key.kind) >>
                     (64 - ID_BITS)) +
           1;
}

/*
 * A pool of connections or workers renews its members, and the new ones have a line where the old ones had
 * none. Old tmpfs files are known only from a total that other jobs move too, so that must fall steadily.
 */
static bool replaces_older(const struct groups *groups, const struct group *group,
                           const struct resource *resource)
{
    if (group->key.kind == RESOURCE_TMPFS) {
        double rate = trend_per_second(groups->older_shared);
        return rate > resource->bytes_per_second / 2 && rate < resource->bytes_per_second * 2;
    }
    const struct group *older =
        g_hash_table_lookup(groups->by_key, &(struct group_key){group->key.kind, group->key.type, NULL});
    if (!older || older == group)
        return false;
    int64_t highest = series_over(older->counts, -1, groups->polled_ms).high;
    return 2 * (highest - older->count) > resource->gained_count && resource->gained_count > 0;
}

static bool grows_in_one_process(const struct group *group)
{
    return group->key.kind == RESOURCE_TMPFS || trend_per_second(group->top_counts) ||
           trend_per_second(group->top_sizes) || series_last(group->top_sizes)->mean > group->bytes / 2 ||
           series_last(group->top_counts)->mean > group->count / 2;
}

static GArray *scaled(const GArray *series, double factor)
{
    GArray *copy = g_array_copy((GArray *)series);
    for (struct point *point = series_point(copy, 0); point <= series_last(copy); point++)
        *point = (struct point){point->end_ms, llround((double)point->low * factor),
                                llround((double)point->mean * factor), llround((double)point->high * factor)};
    return copy;
}

struct resource group_describe(const struct groups *groups, const struct group *group, bool is_at_limit)
{
    bool is_task = resource_is_task(group->key.kind);
    double unit_bytes = group->cost.pages_bytes + group->cost.kernel_bytes;
    struct resource resource = {
        .kind = group->key.kind,
        .id = group_id(group),
        .name = group->name ? group->name : "",
        .holder = "",
        .program = "",
        .pid = group->pid,
        .rank = NO_RANK,
        .created_at = source_line_of(group->key.frame, NULL),
        .outside_share = is_task ? group->cost.kernel_bytes / fmax(unit_bytes, 1)
                                 : 1 - (double)group->mapped_bytes / (double)MAX(group->bytes, 1),
        .ended_count = group->ended_count,
        .counts = g_array_copy(group->counts),
        .sizes = is_task ? scaled(group->counts, unit_bytes) : g_array_copy(group->sizes),
        .descriptors = g_array_new(FALSE, FALSE, sizeof(struct weighted_descriptor)),
    };
    if (is_at_limit) {
        series_drop_plateau(resource.counts);
        series_drop_plateau(resource.sizes);
    }
    resource.is_open = group->descriptors->len > series_last(resource.counts)->mean / 2;
    resource_judge(&resource);
    /* A process without a line was not started by the job, but found in its cgroup. */
    bool is_found = group->key.kind == RESOURCE_PROCESSES && !group->key.frame;
    if (resource.verdict != VERDICT_NONE &&
        (is_found || !grows_in_one_process(group) || replaces_older(groups, group, &resource)))
        resource.verdict = VERDICT_NONE;
    for (guint i = 0; i < group->descriptors->len && resource.verdict != VERDICT_NONE; i++) {
        const struct descriptor_record *record =
            &g_array_index(group->descriptors, struct descriptor_record, i);
        if ((pid_t)record->pid == group->pid)
            g_array_append_vals(resource.descriptors,
                                &(struct weighted_descriptor){record->fd, record->queued_bytes + 1.0}, 1);
    }
    return resource;
}
