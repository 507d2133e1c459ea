#include "profile/ledger.h"

#include "hash.h"

/*
 * A new peak costs one increment, however many accounts there are. An account that has not changed since the
 * peak still holds what it held then, so it saves that figure only before its first change afterwards.
 */
struct account {
    struct entry entry;
    uint64_t saved_peak; /* which peak entry.bytes[VIEW_PEAK] belongs to */
};

struct ledger {
    GHashTable *accounts;
    uint64_t totals[VIEWS];
    uint64_t peaks;
};

static guint account_hash(gconstpointer key)
{
    const struct account *account = key;
    return hash_mix((uintptr_t)account->entry.stack, account->entry.kind);
}

static gboolean account_equal(gconstpointer left, gconstpointer right)
{
    const struct account *a = left, *b = right;
    return a->entry.stack == b->entry.stack && a->entry.kind == b->entry.kind;
}

struct ledger *ledger_new(void)
{
    struct ledger *ledger = g_new0(struct ledger, 1);
    ledger->accounts = g_hash_table_new_full(account_hash, account_equal, g_free, NULL);
    return ledger;
}

void ledger_free(struct ledger *ledger)
{
    if (!ledger)
        return;
    g_hash_table_unref(ledger->accounts);
    g_free(ledger);
}

struct account *ledger_account(struct ledger *ledger, const struct stack *stack, enum kind kind)
{
    struct account empty = {.entry = {.stack = stack, .kind = kind}};
    struct account *account = g_hash_table_lookup(ledger->accounts, &empty);
    if (!account) {
        account = g_memdup2(&empty, sizeof(empty));
        g_hash_table_add(ledger->accounts, account);
    }
    return account;
}

static void save_peak(const struct ledger *ledger, struct account *account)
{
    if (account->saved_peak != ledger->peaks)
        account->entry.bytes[VIEW_PEAK] = account->entry.bytes[VIEW_LIVE];
    account->saved_peak = ledger->peaks;
}

void ledger_transfer_in(struct ledger *ledger, struct account *account, uint64_t bytes)
{
    save_peak(ledger, account);
    account->entry.bytes[VIEW_LIVE] += bytes;
    ledger->totals[VIEW_LIVE] += bytes;
    if (ledger->totals[VIEW_LIVE] > ledger->totals[VIEW_PEAK]) {
        ledger->totals[VIEW_PEAK] = ledger->totals[VIEW_LIVE];
        ledger->peaks++;
    }
}

void ledger_allocate(struct ledger *ledger, struct account *account, uint64_t bytes)
{
    ledger_transfer_in(ledger, account, bytes);
    account->entry.bytes[VIEW_ALLOC] += bytes;
    ledger->totals[VIEW_ALLOC] += bytes;
}

void ledger_release(struct ledger *ledger, struct account *account, uint64_t bytes)
{
    save_peak(ledger, account);
    account->entry.bytes[VIEW_LIVE] -= bytes;
    ledger->totals[VIEW_LIVE] -= bytes;
}

uint64_t ledger_total(const struct ledger *ledger, enum view view)
{
    return ledger->totals[view];
}

GArray *ledger_entries(const struct ledger *ledger)
{
    GArray *entries =
        g_array_sized_new(FALSE, FALSE, sizeof(struct entry), g_hash_table_size(ledger->accounts));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, ledger->accounts);
    for (gpointer key; g_hash_table_iter_next(&iterator, &key, NULL);) {
        struct account account = *(struct account *)key;
        save_peak(ledger, &account);
        g_array_append_val(entries, account.entry);
    }
    return entries;
}
