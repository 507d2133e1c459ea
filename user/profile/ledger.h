/* Bytes by stack and kind: those live, those ever allocated, and those live when the total was highest. */
#pragma once

#include "profile/snapshot.h"

struct ledger;

/* The bytes of one stack and kind. It lives as long as its ledger. */
struct account;

struct ledger *ledger_new(void);
void ledger_free(struct ledger *ledger);
DEFINE_SCOPED(ledger)

struct account *ledger_account(struct ledger *ledger, const struct stack *stack, enum kind kind);

void ledger_allocate(struct ledger *ledger, struct account *account, uint64_t bytes);
void ledger_release(struct ledger *ledger, struct account *account, uint64_t bytes);

/* Adds live bytes that were already counted as allocated: a sample that now stands for more. */
void ledger_transfer_in(struct ledger *ledger, struct account *account, uint64_t bytes);

uint64_t ledger_total(const struct ledger *ledger, enum view view);

/* An array of struct entry. */
GArray *ledger_entries(const struct ledger *ledger);
