#include "edits.h"

#include "fuzz.h"

#define FRESH_EDITS 32

uint64_t edited_value(const struct edit *edit, uint64_t old, uint64_t other_address, uint64_t other_value,
                      uint64_t neighbour)
{
    unsigned byte_shift = edit->amount % 8 * 8;
    switch (edit->operation % OPERATIONS) {
    case SET_SMALL:
        return edit->other >> edit->amount % 20;
    case SET_NEAR_POWER:
        return (edit->amount & 64 ? -1ULL : 1) * (1ULL << edit->amount % 64) + edit->other % 3 - 1;
    case SET_BYTE:
        return (old & ~(0xffULL << byte_shift)) | (uint64_t)(uint8_t)edit->other << byte_shift;
    case ADD:
        return old + ((uint64_t)(int8_t)edit->other << edit->amount % 4 * 3);
    case FLIP_BIT:
        return old ^ 1ULL << edit->amount % 64;
    case COPY_OTHER:
        return other_value;
    case COPY_NEIGHBOUR:
        return neighbour;
    default:
        return other_address - edit->amount % 4 * sizeof(uint64_t);
    }
}

static void fill(GRand *random, void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        ((uint8_t *)data)[i] = g_rand_int(random);
}

/* An image's words are sorted by address, so an edit near an earlier one often hits the same object. */
static struct edit new_edit(GRand *random, const struct edit *earlier)
{
    struct edit edit;
    fill(random, &edit, sizeof(edit));
    if (earlier && !random_below(random, 3))
        edit.word = earlier->word + random_below(random, 9) - 4;
    if (edit.operation % OPERATIONS == POINT_AT_OTHER && random_below(random, 2))
        edit.other = edit.word - random_below(random, 8);
    edit.shift = (int8_t)(random_below(random, 8) ? 0 : edit.shift / 8);
    edit.moment = random_below(random, 4) ? 0 : edit.moment;
    return edit;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    if (bytes < sizeof(struct choices))
        return LLVMFuzzerMutate(data, bytes, room);
    struct edit *edits = (struct edit *)(data + sizeof(struct choices));
    size_t count = (bytes - sizeof(struct choices)) / sizeof(*edits);
    size_t most = (MAX(room, bytes) - sizeof(struct choices)) / sizeof(*edits);
    unsigned choice = random_below(random, 16);
    if (choice == 0) {
        fill(random, data + random_below(random, sizeof(struct choices)), 1);
    } else if (count && choice < 3) {
        fill(random, (uint8_t *)edits + random_below(random, count * sizeof(*edits)), 1);
    } else if (count && (choice < 6 || count == most)) {
        for (size_t left = 1 + random_below(random, (count + 1) / 2); left; left--, count--)
            edits[random_below(random, count)] = edits[count - 1];
    } else {
        /*
         * Accumulated edits make more and more objects unreachable, so half of the time the old ones are
         * dropped.
         */
        count = choice % 2 ? count : 0;
        for (unsigned left = count ? 1U << random_below(random, 4) : FRESH_EDITS; left && count < most;
             left--, count++)
            edits[count] = new_edit(random, count ? &edits[random_below(random, count)] : NULL);
    }
    return sizeof(struct choices) + count * sizeof(*edits);
}
