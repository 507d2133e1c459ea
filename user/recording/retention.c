#include "recording/retention.h"

enum worth {
    WORTH_ORDINARY,
    WORTH_CREST,
    WORTH_LANDMARK,
    WORTH_OOM_SNAPSHOT,
    WORTH_ALWAYS
};

struct standing {
    struct stored *stored;
    enum worth worth;
    double cost; /* of dropping it, among those of its worth */
    guint place;
};

static void raise_to(struct standing *standing, enum worth worth)
{
    standing->worth = MAX(standing->worth, worth);
}

static void weigh_between(struct standing *standing, int64_t newest_ms)
{
    const struct stored *before = standing[-1].stored, *own = standing->stored, *after = standing[1].stored;
    if (own->held_bytes > before->held_bytes && own->held_bytes >= after->held_bytes)
        raise_to(standing, WORTH_CREST);
    if (own->run != before->run)
        raise_to(standing, WORTH_LANDMARK);
    if (own->run != after->run || own->oom_kills > (own->run == before->run ? before->oom_kills : 0))
        raise_to(standing, WORTH_OOM_SNAPSHOT);
    standing->cost = standing->worth >= WORTH_LANDMARK ? (double)own->time_ms
                                                       : (double)(after->time_ms - before->time_ms) /
                                                             (double)(newest_ms - own->time_ms + 1);
}

static void weigh(struct standing *list, guint count)
{
    guint highest = 0, highest_of_run = 0;
    for (guint i = 1; i < count; i++) {
        const struct stored *own = list[i].stored;
        if (own->run != list[i - 1].stored->run) {
            raise_to(&list[highest_of_run], WORTH_LANDMARK);
            highest_of_run = i;
        }
        highest_of_run = own->held_bytes > list[highest_of_run].stored->held_bytes ? i : highest_of_run;
        highest = own->held_bytes > list[highest].stored->held_bytes ? i : highest;
    }
    raise_to(&list[highest_of_run], WORTH_LANDMARK);
    list[0].worth = list[highest].worth = list[count - 1].worth = WORTH_ALWAYS;
    for (guint i = 1; i + 1 < count; i++)
        weigh_between(&list[i], list[count - 1].stored->time_ms);
}

static int cheapest_first(gconstpointer left, gconstpointer right)
{
    const struct standing *a = left, *b = right;
    return a->worth != b->worth ? (int)a->worth - (int)b->worth : (a->cost > b->cost) - (a->cost < b->cost);
}

/* A drop changes what its neighbours are worth, so one round takes the cheapest quarter, and no two in a row.
 */
static uint64_t drop_some(GArray *all, uint64_t excess_bytes)
{
    g_autoptr(GArray) list = g_array_new(FALSE, FALSE, sizeof(struct standing));
    for (guint i = 0; i < all->len; i++) {
        struct stored *stored = &g_array_index(all, struct stored, i);
        if (!stored->is_dropped)
            g_array_append_vals(list, &(struct standing){stored, .place = list->len}, 1);
    }
    weigh((struct standing *)list->data, list->len);
    g_array_sort(list, cheapest_first);
    const struct standing *ranked = (const struct standing *)list->data;
    g_autofree bool *has_gone = g_new0(bool, list->len);
    uint64_t dropped_bytes = 0;
    for (guint i = 0; i <= list->len / 4 && dropped_bytes < excess_bytes; i++) {
        guint place = ranked[i].place;
        if (ranked[i].worth != ranked->worth || ranked->worth == WORTH_ALWAYS)
            break;
        if (has_gone[place - 1] || has_gone[place + 1])
            continue;
        has_gone[place] = ranked[i].stored->is_dropped = true;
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
