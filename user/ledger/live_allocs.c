#include "ledger/live_allocs.h"

#include "hash.h"

struct holdings {
    struct ledger *ledger;
    GHashTable *by_address; /* a set: the address is a holding's first member */
};

static guint address_hash(gconstpointer address)
{
    return hash_mix(*(const uint64_t *)address, 0);
}

struct holdings *holdings_new(struct ledger *ledger)
{
    struct holdings *holdings = g_new(struct holdings, 1);
    *holdings = (struct holdings){ledger, g_hash_table_new_full(address_hash, g_int64_equal, g_free, NULL)};
    return holdings;
}

void holdings_free(struct holdings *holdings)
{
    if (!holdings)
        return;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, holdings->by_address);
    for (gpointer holding; g_hash_table_iter_next(&iterator, &holding, NULL);)
        holdings_resize(holdings, holding, 0);
    g_hash_table_unref(holdings->by_address);
    g_free(holdings);
}

struct holding *holdings_find(struct holdings *holdings, uint64_t address, uint64_t born_ns)
{
    struct holding *holding = g_hash_table_lookup(holdings->by_address, &address);
    return holding && holding->born_ns == born_ns ? holding : NULL;
}

bool holdings_has(const struct holdings *holdings, uint64_t address)
{
    return g_hash_table_contains(holdings->by_address, &address);
}

struct holding *holdings_add(struct holdings *holdings, uint64_t address, uint64_t born_ns,
                             struct account *account)
{
    holdings_drop(holdings, address);
    struct holding *holding = g_new(struct holding, 1);
    *holding = (struct holding){
        .address = address, .born_ns = born_ns, .account = account, .unit_bytes = 1, .chance = 1};
    g_hash_table_add(holdings->by_address, holding);
    return holding;
}

static double variance_of(uint64_t bytes, double chance)
{
    return (double)bytes * (double)bytes * (1 - chance);
}

static struct amount change_between(const struct holding *holding, uint64_t bytes)
{
    uint64_t more = MAX(bytes, holding->bytes), less = MIN(bytes, holding->bytes);
    return (struct amount){more - less, (double)(more - less) / (double)holding->unit_bytes,
                           .variance =
                               variance_of(more, holding->chance) - variance_of(less, holding->chance)};
}

void holdings_resize(struct holdings *holdings, struct holding *holding, uint64_t bytes)
{
    (bytes > holding->bytes ? ledger_allocate : ledger_release)(holdings->ledger, holding->account,
                                                                change_between(holding, bytes));
    holding->bytes = bytes;
}

void holdings_double(struct holdings *holdings, struct holding *holding)
{
    uint64_t bytes = holding->bytes;
    double variance = variance_of(2 * bytes, holding->chance / 2) - variance_of(bytes, holding->chance);
    ledger_transfer_in(
        holdings->ledger, holding->account,
        (struct amount){bytes, (double)bytes / (double)holding->unit_bytes, .variance = variance});
    holding->bytes *= 2;
    holding->chance /= 2;
}

void holdings_drop(struct holdings *holdings, uint64_t address)
{
    g_autofree gpointer holding = NULL;
    if (g_hash_table_steal_extended(holdings->by_address, &address, &holding, NULL))
        holdings_resize(holdings, holding, 0);
}

void holdings_give_way(struct holdings *holdings, struct holding *holding)
{
    struct amount whole = change_between(holding, 0);
    whole.is_replaced = true;
    ledger_release(holdings->ledger, holding->account, whole);
    g_hash_table_remove(holdings->by_address, &holding->address);
}

void holdings_end(struct holdings *holdings, struct holding *holding, uint64_t freed_ns)
{
    ledger_note_life(holding->account, holding->bytes,
                     (double)(freed_ns - MIN(holding->born_ns, freed_ns)) / 1e9);
    holdings_drop(holdings, holding->address);
}

void holdings_drop_unconfirmed(struct holdings *holdings)
{
    g_autoptr(GPtrArray) all = holdings_list(holdings);
    for (guint i = 0; i < all->len; i++) {
        struct holding *holding = all->pdata[i];
        if (holding->confirmed)
            holding->confirmed = false;
        else
            holdings_drop(holdings, holding->address);
    }
}

uint32_t holdings_count(const struct holdings *holdings)
{
    return g_hash_table_size(holdings->by_address);
}

GPtrArray *holdings_list(const struct holdings *holdings)
{
    GPtrArray *all = g_ptr_array_sized_new(holdings_count(holdings));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, holdings->by_address);
    for (gpointer holding; g_hash_table_iter_next(&iterator, &holding, NULL);)
        g_ptr_array_add(all, holding);
    return all;
}

void holdings_mark(const struct holdings *holdings, struct marks *marks)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, holdings->by_address);
    for (struct holding *holding; g_hash_table_iter_next(&iterator, (gpointer *)&holding, NULL);)
        mark(marks, holding->account);
}
