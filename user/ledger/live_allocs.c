#include "ledger/live_allocs.h"

#include <assert.h>

#include "hash.h"

struct live_allocs {
    struct ledger *ledger;
    GHashTable *by_address; /* a set; the key is the first member of struct live_alloc */
};

static guint address_hash(gconstpointer address)
{
    return hash_mix(*(const uint64_t *)address, 0);
}

struct live_allocs *live_allocs_new(struct ledger *ledger)
{
    struct live_allocs *allocs = g_new(struct live_allocs, 1);
    *allocs = (struct live_allocs){ledger, g_hash_table_new_full(address_hash, g_int64_equal, g_free, NULL)};
    return allocs;
}

void live_allocs_free(struct live_allocs *allocs)
{
    if (!allocs)
        return;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, allocs->by_address);
    for (gpointer alloc; g_hash_table_iter_next(&iterator, &alloc, NULL);)
        live_allocs_resize(allocs, alloc, 0);
    g_hash_table_unref(allocs->by_address);
    g_free(allocs);
}

struct live_alloc *live_allocs_find(struct live_allocs *allocs, uint64_t address, uint64_t allocated_ns)
{
    struct live_alloc *alloc = g_hash_table_lookup(allocs->by_address, &address);
    return alloc && alloc->allocated_ns == allocated_ns ? alloc : NULL;
}

const struct live_alloc *live_allocs_at(const struct live_allocs *allocs, uint64_t address)
{
    return g_hash_table_lookup(allocs->by_address, &address);
}

struct live_alloc *live_allocs_add(struct live_allocs *allocs, uint64_t address, uint64_t allocated_ns,
                                   struct account *account)
{
    live_allocs_drop(allocs, address);
    struct live_alloc *alloc = g_new(struct live_alloc, 1);
    *alloc = (struct live_alloc){
        .address = address, .allocated_ns = allocated_ns, .account = account, .unit_bytes = 1, .chance = 1};
    g_hash_table_add(allocs->by_address, alloc);
    return alloc;
}

/* The variance is the Horvitz-Thompson estimate for a sample of this weight, plus that of its extra bytes. */
static struct amount amount_of(const struct live_alloc *alloc)
{
    uint64_t bytes = live_alloc_charge(alloc);
    return (struct amount){
        bytes, (double)bytes / (double)alloc->unit_bytes,
        (double)alloc->bytes * (double)alloc->bytes * (1 - alloc->chance + alloc->extra_variance_ratio),
        .estimated_bytes = alloc->is_carried && !alloc->has_own_mapping ? (int64_t)bytes : 0};
}

typedef void ledger_change(struct ledger *ledger, struct account *account, struct amount amount);

/* Tells the ledger how an allocation has changed since it had the amount `before`. A gain goes to `add`. */
static void recharge(struct live_allocs *allocs, const struct live_alloc *alloc, struct amount before,
                     ledger_change *add, bool is_replaced)
{
    struct amount now = amount_of(alloc);
    bool is_gain = now.bytes > before.bytes;
    struct amount more = is_gain ? now : before, less = is_gain ? before : now;
    (is_gain ? add : ledger_release)(
        allocs->ledger, alloc->account,
        (struct amount){more.bytes - less.bytes, more.objects - less.objects, more.variance - less.variance,
                        .is_replaced = is_replaced,
                        .estimated_bytes = more.estimated_bytes - less.estimated_bytes});
}

void live_allocs_resize(struct live_allocs *allocs, struct live_alloc *alloc, uint64_t bytes)
{
    struct amount before = amount_of(alloc);
    alloc->bytes = bytes;
    recharge(allocs, alloc, before, ledger_allocate, false);
}

void live_allocs_double(struct live_allocs *allocs, struct live_alloc *alloc)
{
    struct amount before = amount_of(alloc);
    alloc->bytes *= 2;
    alloc->chance /= 2;
    recharge(allocs, alloc, before, ledger_transfer_in, false);
}

void live_allocs_carry(struct live_allocs *allocs, struct live_alloc *alloc)
{
    struct amount before = amount_of(alloc);
    alloc->is_carried = true;
    recharge(allocs, alloc, before, ledger_transfer_in, true);
}

void live_allocs_extend(struct live_allocs *allocs, struct live_alloc *alloc, double ratio,
                        double variance_ratio)
{
    struct amount before = amount_of(alloc);
    alloc->extra_ratio = (float)ratio;
    alloc->extra_variance_ratio = (float)variance_ratio;
    recharge(allocs, alloc, before, ledger_transfer_in, true);
}

void live_allocs_drop(struct live_allocs *allocs, uint64_t address)
{
    g_autofree gpointer alloc = NULL;
    if (g_hash_table_steal_extended(allocs->by_address, &address, &alloc, NULL))
        live_allocs_resize(allocs, alloc, 0);
}

void live_allocs_forget(struct live_allocs *allocs, struct live_alloc *alloc)
{
    assert(g_hash_table_lookup(allocs->by_address, &alloc->address) == alloc);
    struct amount whole = amount_of(alloc);
    whole.is_replaced = true;
    ledger_release(allocs->ledger, alloc->account, whole);
    g_hash_table_remove(allocs->by_address, &alloc->address);
}

void live_allocs_drop_freed(struct live_allocs *allocs, struct live_alloc *alloc, uint64_t freed_ns)
{
    /* After a pause, the block that is freed may be another one that took the address. */
    if (!alloc->is_carried)
        ledger_note_lifetime(alloc->account, alloc->bytes,
                             (double)(freed_ns - MIN(alloc->allocated_ns, freed_ns)) / 1e9);
    live_allocs_drop(allocs, alloc->address);
}

void live_allocs_drop_unconfirmed(struct live_allocs *allocs)
{
    g_autoptr(GPtrArray) all = live_allocs_list(allocs);
    for (guint i = 0; i < all->len; i++) {
        struct live_alloc *alloc = all->pdata[i];
        if (alloc->confirmed)
            alloc->confirmed = false;
        else
            live_allocs_drop(allocs, alloc->address);
    }
}

uint64_t live_allocs_total(const struct live_allocs *allocs)
{
    uint64_t bytes = 0;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, allocs->by_address);
    for (gpointer alloc; g_hash_table_iter_next(&iterator, &alloc, NULL);)
        bytes += live_alloc_charge(alloc);
    return bytes;
}

uint32_t live_allocs_count(const struct live_allocs *allocs)
{
    return g_hash_table_size(allocs->by_address);
}

GPtrArray *live_allocs_list(const struct live_allocs *allocs)
{
    GPtrArray *all = g_ptr_array_sized_new(live_allocs_count(allocs));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, allocs->by_address);
    for (gpointer alloc; g_hash_table_iter_next(&iterator, &alloc, NULL);)
        g_ptr_array_add(all, alloc);
    return all;
}

void live_allocs_mark(const struct live_allocs *allocs, struct marks *marks)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, allocs->by_address);
    for (struct live_alloc *alloc; g_hash_table_iter_next(&iterator, (gpointer *)&alloc, NULL);)
        mark(marks, alloc->account);
}
