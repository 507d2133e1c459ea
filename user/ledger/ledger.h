/* Bytes by process, stack and kind: live, ever allocated, and live when the total was highest. */
#pragma once

#include "ledger/history.h"

struct ledger;

/* A root of the profile: one process, or several under one label. */
struct ledger_owner;

/* The bytes of one payer, stack and kind. It lives as long as its payer, or until it is tidied away. */
struct account;

/* An estimate from samples. */
struct amount {
    uint64_t bytes;
    double objects, variance;
    uint64_t since_ns; /* these two as in history_change */
    bool is_replaced;
};

struct ledger *ledger_new(void);
void ledger_free(struct ledger *ledger);
DEFINE_SCOPED(ledger)

/* The ledger keeps it in step. */
struct history *ledger_history(const struct ledger *ledger);

/* Callers that give one label share one payer. */
struct ledger_owner *ledger_register(struct ledger *ledger, const char *label);

const char *ledger_owner_label(const struct ledger_owner *owner);

/* Ends an enrolment. After the last, when nothing is live, the payer's history goes to the label `heir`. */
void ledger_retire(struct ledger *ledger, struct ledger_owner *owner, const char *successor);

/* Its allocators are no longer heard; see line_history_pause. */
void ledger_pause_heap(struct ledger_owner *owner);

/* The stack may be NULL. */
struct account *ledger_account(struct ledger_owner *owner, const struct stack *stack, enum kind kind);

void ledger_allocate(struct ledger *ledger, struct account *account, struct amount amount);
void ledger_release(struct ledger *ledger, struct account *account, struct amount amount);

/* Adds live bytes that already count as allocated: a sample that stands for more, or changes hands. */
void ledger_transfer_in(struct ledger *ledger, struct account *account, struct amount amount);

/* A block has been freed after this long. */
void ledger_note_life(struct account *account, uint64_t bytes, double seconds);

/* What is live now becomes VIEW_FAILURE. */
void ledger_note_failure(struct ledger *ledger);

struct line_history *ledger_line_history(const struct account *account);
struct line_key ledger_line(const struct account *account);

uint64_t ledger_total(const struct ledger *ledger, enum view view);

/* The live bytes that the program holds: all but KIND_KEPT, which is in no other view. */
uint64_t ledger_held(const struct ledger *ledger);

/* Appends the entries to the snapshot's. */
void ledger_export(struct ledger *ledger, struct snapshot *snapshot, bool with_labels);

/* For EXTRA_HIGHEST_BYTES. */
void ledger_start_interval(struct ledger *ledger);

/* An account is idle if it is in no view but VIEW_ALLOC, and has not changed since the last tidying. */
#define IDLE_STACKS_MAX 2048
#define IDLE_FRAMES_MAX 65536 /* in those stacks together */
#define IDLE_LINES_MAX 1024

/*
 * Idle accounts past the limits on stacks, the smallest first, keep only their line, under the root `rare`.
 * Those past the limit on lines keep only that root. No total changes, and marked accounts stay. Then it
 * marks all that the ledger points to.
 */
void ledger_gc(struct ledger *ledger, struct stack_table *table, const struct stack *rare,
               struct marks *marks);
