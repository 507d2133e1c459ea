#include "ledger/ledger.h"

#include <assert.h>
#include <math.h>

#include "base/log.h"
#include "profile/verdict.h"

/* Bounds the number of owners, because a job can keep starting programs with new names. */
#define SUCCESSORS_MAX 256
#define LAST_SUCCESSOR "[other processes, ended]"

/*
 * VIEW_PEAK and VIEW_FAILURE are saved lazily, so that a new peak costs one increment however many accounts
 * there are. An account that has not changed since the peak still holds what it held then. So it copies its
 * live bytes only before its first change after the peak, or when it is read.
 */
struct account {
    struct entry entry;
    uint64_t saved_peak;    /* the value of ledger.peaks that entry.bytes[VIEW_PEAK] is for */
    uint64_t saved_failure; /* the value of ledger.failures that entry.bytes[VIEW_FAILURE] is for */
    struct line_history *line_history;
    double extras[EXTRAS]; /* entry.extras, before rounding */
    struct ledger_owner *owner;
    int64_t estimated_bytes;
    double steady_bytes_per_second;
    bool has_changed; /* since the last ledger_gc() */
};

struct ledger_owner {
    struct history *history;
    char *label;
    unsigned registrations;
    GHashTable *accounts; /* a set; the key is the entry, which is the first member of struct account */
};

struct ledger {
    struct history *history;
    GHashTable *owners;                 /* by label */
    unsigned successors;                /* requests for a successor label that did not exist yet */
    uint64_t totals[VIEWS], kept_bytes; /* KIND_KEPT is in `kept_bytes`, and not in `totals` */
    uint64_t peaks, failures;           /* the numbers of new peaks and out-of-memory errors so far */
};

static void ledger_owner_free(gpointer pointer)
{
    struct ledger_owner *owner = pointer;
    g_hash_table_unref(owner->accounts);
    g_free(owner->label);
    g_free(owner);
}

struct ledger *ledger_new(void)
{
    struct ledger *ledger = g_new0(struct ledger, 1);
    ledger->owners = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, ledger_owner_free);
    ledger->history = history_new();
    return ledger;
}

void ledger_free(struct ledger *ledger)
{
    if (!ledger)
        return;
    g_hash_table_unref(ledger->owners);
    history_free(ledger->history);
    g_free(ledger);
}

struct history *ledger_history(const struct ledger *ledger)
{
    return ledger->history;
}

struct ledger_owner *ledger_register(struct ledger *ledger, const char *label)
{
    struct ledger_owner *owner = g_hash_table_lookup(ledger->owners, label);
    if (!owner) {
        owner = g_new(struct ledger_owner, 1);
        *owner =
            (struct ledger_owner){ledger->history, g_strdup(label), 0,
                                  g_hash_table_new_full(entry_stack_hash, entry_stack_equal, g_free, NULL)};
        g_hash_table_insert(ledger->owners, owner->label, owner);
    }
    owner->registrations++;
    return owner;
}

const char *ledger_owner_label(const struct ledger_owner *owner)
{
    return owner->label;
}

struct account *ledger_account(struct ledger_owner *owner, const struct stack *stack, enum kind kind)
{
    assert(kind < KINDS);
    struct account empty = {.entry = {.stack = stack, .kind = kind}, .owner = owner};
    struct account *account = g_hash_table_lookup(owner->accounts, &empty);
    if (!account) {
        account = g_memdup2(&empty, sizeof(empty));
        account->line_history = history_line(owner->history, blamed_frame(stack), kind);
        g_hash_table_add(owner->accounts, account);
    }
    return account;
}

/*
 * Brings VIEW_PEAK and VIEW_FAILURE up to date. Call it before the live bytes change or those views are read.
 */
static void update_saved_views(const struct ledger *ledger, struct account *account)
{
    if (account->saved_peak != ledger->peaks && account->entry.kind != KIND_KEPT)
        account->entry.bytes[VIEW_PEAK] = account->entry.bytes[VIEW_LIVE];
    if (account->saved_failure != ledger->failures)
        account->entry.bytes[VIEW_FAILURE] = account->entry.bytes[VIEW_LIVE];
    account->saved_peak = ledger->peaks;
    account->saved_failure = ledger->failures;
}

static void add_account(const struct ledger *ledger, struct account *to, struct account *from)
{
    assert(to != from);
    update_saved_views(ledger, from);
    update_saved_views(ledger, to);
    for (enum view view = 0; view < VIEWS; view++)
        to->entry.bytes[view] += from->entry.bytes[view];
    for (enum extra extra = 0; extra < EXTRAS; extra++)
        to->extras[extra] += from->extras[extra];
    to->has_changed |= from->has_changed;
}

/*
 * Returns the owner with this label, and creates it if necessary. The registration made here is never ended,
 * so a new successor lives as long as the ledger.
 */
static struct ledger_owner *successor_named(struct ledger *ledger, const char *label)
{
    if (!g_hash_table_contains(ledger->owners, label) && ledger->successors++ >= SUCCESSORS_MAX)
        label = LAST_SUCCESSOR;
    struct ledger_owner *successor = g_hash_table_lookup(ledger->owners, label);
    return successor ? successor : ledger_register(ledger, label);
}

void ledger_retire(struct ledger *ledger, struct ledger_owner *owner, const char *successor)
{
    assert(owner->registrations > 0);
    if (--owner->registrations)
        return;
    g_hash_table_steal(ledger->owners, owner->label);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, owner->accounts);
    for (gpointer key; g_hash_table_iter_next(&iterator, &key, NULL);) {
        struct account *from = key;
        add_account(ledger,
                    ledger_account(successor_named(ledger, successor), from->entry.stack, from->entry.kind),
                    from);
    }
    ledger_owner_free(owner);
}

static uint64_t *live_total(struct ledger *ledger, const struct account *account)
{
    return account->entry.kind == KIND_KEPT ? &ledger->kept_bytes : &ledger->totals[VIEW_LIVE];
}

static void change_live(struct ledger *ledger, struct account *account, struct amount amount, int sign)
{
    update_saved_views(ledger, account);
    account->has_changed = true;
    int64_t bytes = sign * (int64_t)amount.bytes;
    *live_total(ledger, account) += bytes;
    double *extras = account->extras, live = (double)(account->entry.bytes[VIEW_LIVE] += bytes);
    extras[EXTRA_HIGHEST_BYTES] = fmax(extras[EXTRA_HIGHEST_BYTES], live);
    extras[EXTRA_LIVE_OBJECTS] = live ? extras[EXTRA_LIVE_OBJECTS] + sign * amount.objects : 0;
    extras[EXTRA_VARIANCE_KIB2] = live ? extras[EXTRA_VARIANCE_KIB2] + sign * amount.variance / (1 << 20) : 0;
    account->estimated_bytes += sign * amount.estimated_bytes;
    line_history_add_estimate(account->line_history, sign * amount.estimated_bytes);
    history_change(ledger->history, account->line_history, bytes, sign * amount.variance, amount.since_ns,
                   amount.is_replaced);
}

void ledger_transfer_in(struct ledger *ledger, struct account *account, struct amount amount)
{
    change_live(ledger, account, amount, 1);
    if (ledger->totals[VIEW_LIVE] > ledger->totals[VIEW_PEAK]) {
        ledger->totals[VIEW_PEAK] = ledger->totals[VIEW_LIVE];
        ledger->peaks++;
    }
}

void ledger_allocate(struct ledger *ledger, struct account *account, struct amount amount)
{
    ledger_transfer_in(ledger, account, amount);
    if (account->entry.kind == KIND_KEPT)
        return;
    account->entry.bytes[VIEW_ALLOC] += amount.bytes;
    account->extras[EXTRA_ALLOC_OBJECTS] += amount.objects;
    ledger->totals[VIEW_ALLOC] += amount.bytes;
}

void ledger_release(struct ledger *ledger, struct account *account, struct amount amount)
{
    change_live(ledger, account, amount, -1);
}

void ledger_note_lifetime(struct account *account, uint64_t bytes, double seconds)
{
    account->extras[EXTRA_FREED_BYTE_SECONDS] += (double)bytes * seconds;
    line_history_note_lifetime(account->line_history, bytes, seconds);
}

struct turnover ledger_turnover(const struct account *account)
{
    double lifetime = line_history_lifetime(account->line_history);
    return (struct turnover){account->extras[EXTRA_FREED_BYTE_SECONDS], account->steady_bytes_per_second,
                             lifetime, lifetime ? OVERDUE_LIFETIMES * lifetime : -1};
}

void ledger_note_steady_rate(struct account *account, double bytes_per_second)
{
    account->steady_bytes_per_second = fmax(account->steady_bytes_per_second, bytes_per_second);
}

void ledger_note_failure(struct ledger *ledger)
{
    ledger->totals[VIEW_FAILURE] = ledger->totals[VIEW_LIVE];
    ledger->failures++;
}

struct line_history *ledger_line_history(const struct account *account)
{
    return account->line_history;
}

struct line_key ledger_line(const struct account *account)
{
    return (struct line_key){blamed_frame(account->entry.stack), account->entry.kind};
}

uint64_t ledger_total(const struct ledger *ledger, enum view view)
{
    return ledger->totals[view] + (view == VIEW_LIVE ? ledger->kept_bytes : 0);
}

uint64_t ledger_held(const struct ledger *ledger)
{
    return ledger->totals[VIEW_LIVE];
}

static void export_owner(GArray *entries, const struct ledger *ledger, struct ledger_owner *owner,
                         const char *label)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, owner->accounts);
    for (gpointer key; g_hash_table_iter_next(&iterator, &key, NULL);) {
        struct account *account = key;
        update_saved_views(ledger, account);
        struct entry entry = account->entry;
        entry.process = label;
        entry.is_estimate = account->estimated_bytes > 0;
        for (enum extra extra = 0; extra < EXTRAS; extra++)
            entry.extras[extra] = llround(CLAMP(account->extras[extra], 0, 0x1p62));
        g_array_append_val(entries, entry);
    }
}

void ledger_export(struct ledger *ledger, struct snapshot *snapshot, bool with_labels)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, ledger->owners);
    for (gpointer label, owner; g_hash_table_iter_next(&iterator, &label, &owner);)
        export_owner(snapshot->entries, ledger, owner,
                     snapshot_keep_text(snapshot, with_labels ? label : NULL));
}

static GPtrArray *all_accounts(const struct ledger *ledger)
{
    GPtrArray *accounts = g_ptr_array_new();
    GHashTableIter owners, iterator;
    g_hash_table_iter_init(&owners, ledger->owners);
    for (struct ledger_owner *owner; g_hash_table_iter_next(&owners, NULL, (gpointer *)&owner);) {
        g_hash_table_iter_init(&iterator, owner->accounts);
        for (gpointer account; g_hash_table_iter_next(&iterator, &account, NULL);)
            g_ptr_array_add(accounts, account);
    }
    return accounts;
}

void ledger_start_interval(struct ledger *ledger)
{
    g_autoptr(GPtrArray) accounts = all_accounts(ledger);
    for (guint i = 0; i < accounts->len; i++) {
        struct account *account = accounts->pdata[i];
        account->extras[EXTRA_HIGHEST_BYTES] = (double)account->entry.bytes[VIEW_LIVE];
    }
}

static bool is_idle(const struct ledger *ledger, struct account *account, const struct marks *marks)
{
    update_saved_views(ledger, account);
    const uint64_t *bytes = account->entry.bytes;
    return !account->has_changed && !bytes[VIEW_LIVE] && !bytes[VIEW_PEAK] && !bytes[VIEW_FAILURE] &&
           !is_marked(marks, account);
}

static int most_allocated_first(gconstpointer left, gconstpointer right)
{
    uint64_t a = (*(struct account *const *)left)->entry.bytes[VIEW_ALLOC];
    uint64_t b = (*(struct account *const *)right)->entry.bytes[VIEW_ALLOC];
    return (a < b) - (a > b);
}

/*
 * Returns the idle accounts, those that have allocated most first. With `are_lines` it returns those whose
 * stack has been shortened to one line under `rare`, and otherwise those that have a whole stack.
 */
static GPtrArray *idle_accounts(const struct ledger *ledger, const struct stack *rare, bool are_lines,
                                const struct marks *marks)
{
    g_autoptr(GPtrArray) accounts = all_accounts(ledger);
    GPtrArray *idle = g_ptr_array_new();
    for (guint i = 0; i < accounts->len; i++) {
        struct account *account = accounts->pdata[i];
        const struct stack *stack = account->entry.stack;
        if (stack && stack != rare && (stack->caller == rare) == are_lines && is_idle(ledger, account, marks))
            g_ptr_array_add(idle, account);
    }
    g_ptr_array_sort(idle, most_allocated_first);
    return idle;
}

/* Returns how many of the first idle accounts may keep their whole stacks. */
static guint count_kept_whole(const GPtrArray *idle)
{
    guint count = 0;
    for (guint frames = 0; count < MIN(idle->len, IDLE_STACKS_MAX) && frames < IDLE_FRAMES_MAX; count++) {
        for (const struct stack *stack = ((struct account *)idle->pdata[count])->entry.stack; stack;
             stack = stack->caller)
            frames++;
    }
    return count;
}

/* Adds the account to its owner's account for the shorter stack, and frees it. */
static void merge_into_shorter_stack(struct ledger *ledger, struct account *account,
                                     const struct stack *shorter)
{
    add_account(ledger, ledger_account(account->owner, shorter, account->entry.kind), account);
    g_hash_table_remove(account->owner->accounts, account);
}

void ledger_gc(struct ledger *ledger, struct stack_table *table, const struct stack *rare,
               struct marks *marks)
{
    g_autoptr(GPtrArray) whole = idle_accounts(ledger, rare, false, marks);
    guint kept_whole = count_kept_whole(whole);
    for (guint i = kept_whole; i < whole->len; i++) {
        struct account *account = whole->pdata[i];
        const struct stack *line = stack_table_push(table, rare, blamed_frame(account->entry.stack));
        merge_into_shorter_stack(ledger, account, line ? line : rare);
    }
    g_autoptr(GPtrArray) lines = idle_accounts(ledger, rare, true, marks);
    for (guint i = IDLE_LINES_MAX; i < lines->len; i++)
        merge_into_shorter_stack(ledger, lines->pdata[i], rare);

    g_autoptr(GPtrArray) accounts = all_accounts(ledger);
    for (guint i = 0; i < accounts->len; i++) {
        struct account *account = accounts->pdata[i];
        account->has_changed = false;
        mark_stack(marks, account->entry.stack);
        mark(marks, account->line_history);
    }
    history_gc(ledger->history, marks);
    log_debug("the ledger has %u accounts after shortening %u idle stacks", accounts->len,
              whole->len - kept_whole);
}
