#include "proc/chain.h"

#define STEPS_PER_CHECK 16384
/* The target goes on changing its memory, so a copy is made again when it is this old. */
#define COPY_AGE_US_MAX (5LL * G_USEC_PER_SEC)

void chain_step(struct chain *chain, uint64_t spare_bytes)
{
    if (chain->steps++ % STEPS_PER_CHECK)
        return;
    uint64_t fetches = mem_reader_scattered_fetches(chain->reader);
    gint64 now_us = g_get_monotonic_time();
    bool is_scattered = chain->steps > 1 && fetches - chain->fetches > STEPS_PER_CHECK / 2;
    chain->fetches = fetches;
    if (chain->copied_us ? now_us - chain->copied_us < COPY_AGE_US_MAX : !is_scattered)
        return;
    mem_reader_copy_in_bulk(chain->reader, spare_bytes / 2);
    chain->copied_us = now_us;
}

void chain_end(struct chain *chain)
{
    if (chain->copied_us)
        mem_reader_copy_in_bulk(chain->reader, 0);
    *chain = (struct chain){.reader = chain->reader};
}
