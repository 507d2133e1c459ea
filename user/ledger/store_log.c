#include "ledger/store_log.h"

#define LENGTH_BITS_MAX 48

/* The items that one store added, and that no later store has removed. */
struct addition {
    const struct frame *frame;
    int64_t items;
    uint32_t store; /* its position among all stores, from 0 */
};

struct store_log {
    enum word_meaning meaning;
    int64_t first_length, length;
    uint32_t stores;
    GArray *additions; /* oldest first */
    bool has_ended;
    bool has_pending; /* a store has begun, and its value is not yet known */
    const struct frame *pending_frame;
};

struct store_log *store_log_new(enum word_meaning meaning, int64_t value)
{
    int64_t length = meaning == WORD_IS_VARIABLE ? 0 : value;
    struct store_log log = {meaning, length, length,
                            .additions = g_array_new(FALSE, FALSE, sizeof(struct addition))};
    return g_memdup2(&log, sizeof(log));
}

void store_log_free(struct store_log *log)
{
    if (log)
        g_array_unref(log->additions);
    g_free(log);
}

static void cancel_newest(GArray *additions, int64_t items)
{
    while (items && additions->len) {
        struct addition *newest = &g_array_index(additions, struct addition, additions->len - 1);
        int64_t cancelled = MIN(items, newest->items);
        items -= cancelled;
        newest->items -= cancelled;
        g_array_set_size(additions, additions->len - !newest->items);
    }
}

bool store_log_add(struct store_log *log, const struct frame *frame, uint64_t word)
{
    /* A word that is too large for a length has been reused, and ends the log as a negative length does. */
    int64_t length = log->meaning == WORD_IS_VARIABLE       ? log->length + (word != 0)
                     : log->meaning == WORD_IS_SHORT_LENGTH ? (int64_t)(uint32_t)word
                     : word >> LENGTH_BITS_MAX              ? -1
                                                            : (int64_t)word;
    log->has_ended |= length < log->first_length - log->first_length / 2;
    if (log->has_ended)
        return false;
    int64_t change = length - log->length;
    log->length = length;
    /* Other lines may have added items while the watchpoint was being armed. */
    bool is_uncertain = !log->stores && change > 1;
    if (change > 0 && !is_uncertain)
        g_array_append_vals(log->additions, &(struct addition){frame, change, log->stores}, 1);
    else if (change < 0)
        cancel_newest(log->additions, -change);
    log->stores++;
    return true;
}

bool store_log_begin(struct store_log *log, const struct frame *frame, uint64_t old_word)
{
    bool goes_on = !log->has_pending || store_log_add(log, log->pending_frame, old_word);
    log->has_pending = true;
    log->pending_frame = frame;
    return goes_on;
}

uint32_t store_log_begun(const struct store_log *log)
{
    return log->stores + log->has_pending;
}

void store_log_finish(struct store_log *log, uint64_t word)
{
    if (log->has_pending)
        store_log_add(log, log->pending_frame, word);
    log->has_pending = false;
}

struct store_culprit store_log_culprit(const struct store_log *log, const struct frame *except)
{
    g_autoptr(GHashTable) items_by_frame = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    const struct frame *culprit = NULL;
    double most_items = 0, all_items = 0;
    for (guint i = 0; i < log->additions->len; i++) {
        const struct addition *addition = &g_array_index(log->additions, struct addition, i);
        if (addition->store > log->stores / 2)
            break;
        all_items += (double)addition->items;
        if (except && addition->frame == except)
            continue;
        double *items = g_hash_table_lookup(items_by_frame, addition->frame);
        if (!items)
            g_hash_table_insert(items_by_frame, (gpointer)addition->frame, items = g_new0(double, 1));
        *items += (double)addition->items;
        culprit = *items > most_items ? addition->frame : culprit;
        most_items = MAX(most_items, *items);
    }
    return (struct store_culprit){culprit, culprit ? most_items / all_items : 0};
}

void store_log_mark(const struct store_log *log, struct marks *marks)
{
    for (guint i = 0; i < log->additions->len; i++)
        mark(marks, g_array_index(log->additions, struct addition, i).frame);
    if (log->has_pending)
        mark(marks, log->pending_frame);
}
