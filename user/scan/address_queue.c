#include "scan/address_queue.h"

#include <assert.h>
#include <string.h>

#include "page_sampler.h"

#define CHUNK_ENTRIES 4096
#define BATCH_MAX (1 << 20)
#define SORTED_BATCH_MIN 2048
#define DIGIT_BITS 9
#define DIGITS (1U << DIGIT_BITS)

void address_queue_clear(struct address_queue *queue)
{
    g_queue_clear_full(&queue->chunks, g_free);
    *queue = (struct address_queue){0};
}

void address_queue_push(struct address_queue *queue, uint64_t address)
{
    if (!queue->chunks.length || queue->end == CHUNK_ENTRIES) {
        g_queue_push_tail(&queue->chunks, g_malloc_n(CHUNK_ENTRIES, QUEUED_ADDRESS_BYTES));
        queue->end = 0;
    }
    address = GUINT64_TO_LE(address);
    memcpy((char *)queue->chunks.tail->data + queue->end++ * QUEUED_ADDRESS_BYTES, &address,
           QUEUED_ADDRESS_BYTES);
    queue->length++;
}

uint64_t address_queue_pop(struct address_queue *queue)
{
    assert(queue->length && queue->chunks.head);
    uint64_t address = 0;
    memcpy(&address, (char *)queue->chunks.head->data + queue->first++ * QUEUED_ADDRESS_BYTES,
           QUEUED_ADDRESS_BYTES);
    queue->length--;
    if (queue->first == CHUNK_ENTRIES) {
        g_free(g_queue_pop_head(&queue->chunks));
        queue->first = 0;
    }
    return GUINT64_FROM_LE(address);
}

void address_queue_move(struct address_queue *queue, struct address_queue *more)
{
    while (more->length)
        address_queue_push(queue, address_queue_pop(more));
}

/* Sorts by page, which is all that reading needs. It is a radix sort that skips the digits in which none
 * differ. */
static void sort_by_page(uint64_t *addresses, guint count)
{
    uint64_t differences = 0;
    for (guint i = 0; i < count; i++)
        differences |= addresses[i] ^ addresses[0];
    g_autofree uint64_t *spare = g_new(uint64_t, count);
    for (unsigned shift = __builtin_ctzll(PAGE_BYTES); shift < 8 * QUEUED_ADDRESS_BYTES;
         shift += DIGIT_BITS) {
        if (!((differences >> shift) % DIGITS))
            continue;
        guint starts[DIGITS + 1] = {0};
        for (guint i = 0; i < count; i++)
            starts[(addresses[i] >> shift) % DIGITS + 1]++;
        for (guint digit = 0; digit < DIGITS; digit++)
            starts[digit + 1] += starts[digit];
        for (guint i = 0; i < count; i++)
            spare[starts[(addresses[i] >> shift) % DIGITS]++] = addresses[i];
        memcpy(addresses, spare, count * sizeof(*addresses));
    }
}

void address_queue_take_batch(struct address_queue *queue, GArray *batch)
{
    g_array_set_size(batch, MIN(queue->length, BATCH_MAX));
    uint64_t *addresses = (uint64_t *)batch->data;
    guint page_changes = 0;
    for (guint i = 0; i < batch->len; i++) {
        addresses[i] = address_queue_pop(queue);
        page_changes += i && addresses[i] / PAGE_BYTES != addresses[i - 1] / PAGE_BYTES;
    }
    if (batch->len >= SORTED_BATCH_MIN && page_changes >= batch->len / 4)
        sort_by_page(addresses, batch->len);
}
