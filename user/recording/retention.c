#include "recording/retention.h"

#include <assert.h>

/* Snapshots with a lower priority are dropped first. */
enum priority {
    PRIORITY_ORDINARY,
    PRIORITY_LOCAL_MAXIMUM,
    PRIORITY_FIRST_OR_HIGHEST_OF_RUN,
    PRIORITY_LAST_OF_RUN_OR_OOM,
    PRIORITY_NEVER_DROPPED
};

struct candidate {
    struct stored *stored;
    enum priority priority;
    double cost; /* of dropping it, compared with others of the same priority */
    guint index; /* in order of time */
};

static void raise_to(struct candidate *candidate, enum priority priority)
{
    candidate->priority = MAX(candidate->priority, priority);
}

/*
 * Rates a snapshot that has a neighbour on each side. The cost of dropping an ordinary one is the gap that it
 * would leave, relative to its age.
 */
static void prioritize_inner(struct candidate *candidate, int64_t newest_ms)
{
    const struct stored *before = candidate[-1].stored, *own = candidate->stored,
                        *after = candidate[1].stored;
    if (own->held_bytes > before->held_bytes && own->held_bytes >= after->held_bytes)
        raise_to(candidate, PRIORITY_LOCAL_MAXIMUM);
    if (own->run != before->run)
        raise_to(candidate, PRIORITY_FIRST_OR_HIGHEST_OF_RUN);
    if (own->run != after->run || own->oom_kills > (own->run == before->run ? before->oom_kills : 0))
        raise_to(candidate, PRIORITY_LAST_OF_RUN_OR_OOM);
    candidate->cost =
        candidate->priority >= PRIORITY_FIRST_OR_HIGHEST_OF_RUN
            ? (double)own->time_ms
            : (double)(after->time_ms - before->time_ms) / (double)(newest_ms - own->time_ms + 1);
}

static void prioritize(struct candidate *list, guint count)
{
    guint highest = 0, highest_of_run = 0;
    for (guint i = 1; i < count; i++) {
        const struct stored *own = list[i].stored;
        if (own->run != list[i - 1].stored->run) {
            raise_to(&list[highest_of_run], PRIORITY_FIRST_OR_HIGHEST_OF_RUN);
            highest_of_run = i;
        }
        highest_of_run = own->held_bytes > list[highest_of_run].stored->held_bytes ? i : highest_of_run;
        highest = own->held_bytes > list[highest].stored->held_bytes ? i : highest;
    }
    raise_to(&list[highest_of_run], PRIORITY_FIRST_OR_HIGHEST_OF_RUN);
    list[0].priority = list[highest].priority = list[count - 1].priority = PRIORITY_NEVER_DROPPED;
    for (guint i = 1; i + 1 < count; i++)
        prioritize_inner(&list[i], list[count - 1].stored->time_ms);
}

static int cheapest_first(gconstpointer left, gconstpointer right)
{
    const struct candidate *a = left, *b = right;
    return a->priority != b->priority ? (int)a->priority - (int)b->priority
                                      : (a->cost > b->cost) - (a->cost < b->cost);
}

/*
 * Drops one round of snapshots, and returns their bytes. Dropping a snapshot changes the ratings of its
 * neighbours, so a round takes only from the cheapest quarter, and never takes two in a row.
 */
static uint64_t drop_some(GArray *all, uint64_t excess_bytes)
{
    g_autoptr(GArray) list = g_array_new(FALSE, FALSE, sizeof(struct candidate));
    for (guint i = 0; i < all->len; i++) {
        struct stored *stored = &g_array_index(all, struct stored, i);
        if (!stored->is_dropped)
            g_array_append_vals(list, &(struct candidate){stored, .index = list->len}, 1);
    }
    prioritize((struct candidate *)list->data, list->len);
    g_array_sort(list, cheapest_first);
    const struct candidate *ranked = (const struct candidate *)list->data;
    g_autofree bool *was_dropped = g_new0(bool, list->len);
    uint64_t dropped_bytes = 0;
    for (guint i = 0; i <= list->len / 4 && dropped_bytes < excess_bytes; i++) {
        guint index = ranked[i].index;
        if (ranked[i].priority != ranked->priority || ranked->priority == PRIORITY_NEVER_DROPPED)
            break;
        /* The first and the last snapshot are never dropped, so this one has two neighbours. */
        assert(index > 0 && index + 1 < list->len);
        if (was_dropped[index - 1] || was_dropped[index + 1])
            continue;
        was_dropped[index] = ranked[i].stored->is_dropped = true;
        dropped_bytes += ranked[i].stored->disk_bytes;
    }
    return dropped_bytes;
}

uint64_t retention_prune(GArray *all, uint64_t budget_bytes)
{
    uint64_t bytes = 0;
    for (guint i = 0; i < all->len; i++)
        bytes += g_array_index(all, struct stored, i).disk_bytes;
    for (uint64_t dropped = 1; dropped && bytes > budget_bytes; bytes -= dropped)
        dropped = drop_some(all, bytes - budget_bytes);
    return bytes;
}
