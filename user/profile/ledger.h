/* Bytes by process, stack and kind: live, ever allocated, and live when the total was highest. */
#pragma once

#include "profile/snapshot.h"

struct ledger;

/* A root of the profile: one process, or several under one label. */
struct payer;

/* The bytes of one payer, stack and kind. It lives as long as its payer. */
struct account;

struct ledger *ledger_new(void);
void ledger_free(struct ledger *ledger);
DEFINE_SCOPED(ledger)

/* Callers that give one label share one payer. */
struct payer *ledger_enrol(struct ledger *ledger, const char *label);

/* Ends an enrolment. After the last, when nothing is live, the payer's history goes to the label `heir`. */
void ledger_retire(struct ledger *ledger, struct payer *payer, const char *heir);

/* The stack may be NULL. */
struct account *ledger_account(struct payer *payer, const struct stack *stack, enum kind kind);

void ledger_allocate(struct ledger *ledger, struct account *account, uint64_t bytes);
void ledger_release(struct ledger *ledger, struct account *account, uint64_t bytes);

/* Adds live bytes that already count as allocated: a sample that stands for more, or changes hands. */
void ledger_transfer_in(struct ledger *ledger, struct account *account, uint64_t bytes);

uint64_t ledger_total(const struct ledger *ledger, enum view view);

/* The live bytes that the program holds: all but KIND_KEPT, which is in no other view. */
uint64_t ledger_held(const struct ledger *ledger);

/* An array of struct entry. Their labels are copied into `labels`, or left out if that is NULL. */
GArray *ledger_entries(const struct ledger *ledger, GStringChunk *labels);
