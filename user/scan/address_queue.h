/*
 * A first-in, first-out queue of addresses in the target. One list can put all of a heap's objects in it at
 * once, so an entry takes six bytes, and memory is released as the queue empties. It is not thread-safe.
 */
#pragma once

#include <stdint.h>

#include <glib.h>

#define QUEUED_ADDRESS_BYTES 6

/* A zeroed queue is empty. Only address_queue.c uses the fields, apart from reading `length`. */
struct address_queue {
    GQueue chunks;
    uint64_t length;
    uint32_t first, end; /* the first entry of the first chunk, and the end of those in the last */
};

/* Empties the queue and frees its memory. */
void address_queue_clear(struct address_queue *queue);

/* Appends an address, which must be below 2^48. */
void address_queue_push(struct address_queue *queue, uint64_t address);

/* Removes the oldest address and returns it. The queue must not be empty. */
uint64_t address_queue_pop(struct address_queue *queue);

/* Moves all of `more` to the end of `queue`. */
void address_queue_move(struct address_queue *queue, struct address_queue *more);

/*
 * Replaces the contents of `batch`, an array of uint64_t, with the oldest addresses, and removes them from
 * the queue. A long batch of scattered addresses is sorted, or each could cost a separate read of the target.
 */
void address_queue_take_batch(struct address_queue *queue, GArray *batch);
