/*
 * The running totals of a profile. The ledger keeps an account for each owner, stack and kind of memory, with
 * the bytes in each view: live, ever allocated, live when the total was highest, and live at the last GPU
 * out-of-memory error. It passes every change on to its history.
 *
 * Not thread-safe: the caller holds the collect lock. Stacks are borrowed from a stack table, and ledger_gc()
 * marks the ones that are still needed.
 */
#pragma once

#include "ledger/history.h"

struct ledger;

/*
 * The process, or the processes with one label, that accounts belong to. The label becomes the top frame of
 * their stacks in a flame graph.
 */
struct ledger_owner;

/*
 * The totals for one owner, stack and kind. It is valid until its owner is retired, or until ledger_gc()
 * finds it idle and unmarked.
 */
struct account;

/* A quantity of memory, estimated from samples. */
struct amount {
    uint64_t bytes;
    double objects, variance; /* the number of blocks or pages; the sampling variance in bytes squared */
    uint64_t since_ns;        /* see history_change() */
    bool is_replaced;         /* see history_change() */
    int64_t estimated_bytes;  /* how much more of the account depends on samples from before a pause */
};

/* Returns an empty ledger, which the caller frees with ledger_free(). */
struct ledger *ledger_new(void);

/* Frees the ledger with its owners, accounts and history. NULL is allowed. */
void ledger_free(struct ledger *ledger);
DEFINE_SCOPED(ledger)

/* Returns the history, which the ledger owns and keeps up to date. */
struct history *ledger_history(const struct ledger *ledger);

/*
 * Registers a process under a label, which is copied, and returns the label's owner. Processes with the same
 * label share one owner. It stays valid until each of them has called ledger_retire().
 */
struct ledger_owner *ledger_register(struct ledger *ledger, const char *label);

/* Returns the owner's label, which is valid as long as the owner is. */
const char *ledger_owner_label(const struct ledger_owner *owner);

/*
 * Ends one registration. The process must have released its live bytes. After the last registration, the
 * owner's accounts are added to those of the label `successor`, and the owner is freed. The number of
 * successors is limited, and further ones share one label.
 */
void ledger_retire(struct ledger *ledger, struct ledger_owner *owner, const char *successor);

/* Returns the owner's account for a stack and kind, and creates it if necessary. The stack may be NULL. */
struct account *ledger_account(struct ledger_owner *owner, const struct stack *stack, enum kind kind);

/* Adds newly allocated bytes to an account: they count as live and as allocated. */
void ledger_allocate(struct ledger *ledger, struct account *account, struct amount amount);

/* Subtracts bytes that were earlier added to this account from its live bytes. */
void ledger_release(struct ledger *ledger, struct account *account, struct amount amount);

/*
 * Adds live bytes without counting them as allocated. Use it when a sample's weight is raised, or when bytes
 * move here from another account.
 */
void ledger_transfer_in(struct ledger *ledger, struct account *account, struct amount amount);

/* Records that a sample of this weight was freed `seconds` after it was allocated. It releases nothing. */
void ledger_note_lifetime(struct account *account, uint64_t bytes, double seconds);

/* How an account's blocks have come and gone. The lifetime is that of its whole line, or 0. */
struct turnover {
    double byte_seconds;            /* the sum of size × lifetime over its freed blocks */
    double steady_bytes_per_second; /* the highest rate given to ledger_note_steady_rate() */
    double lifetime_seconds;
    double overdue_seconds; /* the age from which a block has outlived them; negative if none was freed */
};

struct turnover ledger_turnover(const struct account *account);

/* Records that the account has seemed to gain at this rate while it was tracked, though the heap stayed
 * level. */
void ledger_note_steady_rate(struct account *account, double bytes_per_second);

/* Saves the current live bytes of all accounts as VIEW_FAILURE. */
void ledger_note_failure(struct ledger *ledger);

/* Returns the history of the account's line. It is valid at least as long as the account. */
struct line_history *ledger_line_history(const struct account *account);

/* Returns the account's line: the blamed frame of its stack, and its kind. */
struct line_key ledger_line(const struct account *account);

/* Returns the bytes of all accounts in a view. Only VIEW_LIVE includes KIND_KEPT. */
uint64_t ledger_total(const struct ledger *ledger, enum view view);

/* Returns the live bytes that the program itself holds: all except the free memory of KIND_KEPT. */
uint64_t ledger_held(const struct ledger *ledger);

/*
 * Appends an entry for each account to the snapshot. The entries borrow their stacks, and have their owner's
 * label only if `with_labels` is set.
 */
void ledger_export(struct ledger *ledger, struct snapshot *snapshot, bool with_labels);

/* Starts a new interval for EXTRA_HIGHEST_BYTES, by resetting it to each account's live bytes. */
void ledger_start_interval(struct ledger *ledger);

/*
 * Limits for ledger_gc(). An account is idle if it has bytes only in VIEW_ALLOC, has not changed since the
 * last ledger_gc(), and is not marked.
 */
#define IDLE_STACKS_MAX 2048
#define IDLE_FRAMES_MAX 65536 /* in all of those stacks together */
#define IDLE_LINES_MAX 1024

/*
 * Bounds the ledger's size by merging idle accounts, without changing any total. Then it marks every stack
 * and frame that the ledger still uses, so that the caller can sweep `table`.
 *
 * The idle accounts that have allocated most keep their whole stacks, up to IDLE_STACKS_MAX and
 * IDLE_FRAMES_MAX. The others keep only their blamed frame, under the one-frame stack `rare`. Beyond
 * IDLE_LINES_MAX of those, the smallest are merged into `rare` itself. Merged accounts are freed, so first
 * mark any account that has no live bytes and that you still point to.
 */
void ledger_gc(struct ledger *ledger, struct stack_table *table, const struct stack *rare,
               struct marks *marks);
