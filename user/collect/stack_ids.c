#include "collect/stack_ids.h"

struct stack_ids {
    uint32_t generation_size;
    GHashTable *newer, *older; /* sets of struct known_stack, hashed by their first field, the id */
};

static GHashTable *generation_new(void)
{
    return g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
}

struct stack_ids *stack_ids_new(uint32_t generation_size)
{
    struct stack_ids *ids = g_new(struct stack_ids, 1);
    *ids = (struct stack_ids){generation_size, generation_new(), generation_new()};
    return ids;
}

void stack_ids_free(struct stack_ids *ids)
{
    if (!ids)
        return;
    g_hash_table_unref(ids->newer);
    g_hash_table_unref(ids->older);
    g_free(ids);
}

static void begin_generation(struct stack_ids *ids)
{
    g_hash_table_unref(ids->older);
    ids->older = ids->newer;
    ids->newer = generation_new();
}

bool stack_ids_add(struct stack_ids *ids, struct known_stack known)
{
    g_hash_table_add(ids->newer, g_memdup2(&known, sizeof(known)));
    if (g_hash_table_size(ids->newer) < ids->generation_size)
        return false;
    begin_generation(ids);
    return true;
}

const struct known_stack *stack_ids_find(const struct stack_ids *ids, uint64_t id)
{
    const struct known_stack *known = g_hash_table_lookup(ids->newer, &id);
    return known ? known : g_hash_table_lookup(ids->older, &id);
}

void stack_ids_gc(struct stack_ids *ids, struct marks *marks)
{
    begin_generation(ids);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, ids->older);
    for (struct known_stack *known; g_hash_table_iter_next(&iterator, (gpointer *)&known, NULL);)
        mark_stack(marks, known->stack);
}
