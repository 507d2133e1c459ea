#include "collect/tracking/block_check.h"

#include <string.h>

#include "base/blocking.h"
#include "collect/lock.h"
#include "glibc_chunk.h"
#include "page_sampler.h"
#include "proc/pagemap.h"

/* The checked words are the chunk's size field and the start of the block. */
#define WORD_BYTES sizeof(uint64_t)
/* The block's first word is not compared, because in a Python object it is the reference count. */
#define IGNORED_WORDS (1U << 1)

struct block_check {
    uint64_t address, allocated_ns;
    struct range words; /* empty if there is nothing to read */
    bool was_carried;
    enum {
        NOT_READ,
        IS_READ,
        IS_UNMAPPED,
    } outcome;
    uint16_t hashes[CHECKED_WORDS];
};

static struct range words_of(const struct live_alloc *block, bool has_header)
{
    uint64_t page = block->address & -PAGE_BYTES;
    uint64_t bytes = MIN(block->unit_bytes & -WORD_BYTES, (CHECKED_WORDS - 1) * WORD_BYTES);
    return (struct range){MAX(block->address - (has_header ? WORD_BYTES : 0), page), block->address + bytes};
}

GArray *block_checks_list(const struct image_accounts *accounts, bool all)
{
    assert_collect_locked();
    g_autoptr(GPtrArray) blocks = live_allocs_list(accounts->blocks);
    GArray *checks = g_array_new(FALSE, FALSE, sizeof(struct block_check));
    for (guint i = 0; i < blocks->len; i++) {
        const struct live_alloc *block = blocks->pdata[i];
        struct block_check check = {block->address, block->allocated_ns, .was_carried = block->is_carried};
        if (!block->has_own_mapping)
            check.words = words_of(block, !accounts->has_claimed_pages);
        if (all || block->is_carried)
            g_array_append_val(checks, check);
    }
    return checks;
}

static void read_words(struct block_check *check, const struct process *process)
{
    uint64_t words[CHECKED_WORDS] = {0};
    char *start = (char *)&words[1] - (check->address - check->words.start);
    bool is_read = process_read(process, check->words.start, start, check->words.end - check->words.start);
    check->outcome = is_read ? IS_READ : IS_UNMAPPED;
    words[0] &= ~CHUNK_FLAGS_MASK;
    for (int i = 0; i < CHECKED_WORDS; i++)
        check->hashes[i] = (uint16_t)hash_mix(words[i], 0);
}

void block_checks_read(GArray *checks, const struct process *process)
{
    assert_may_block();
    g_autoptr(GString) status = checks->len ? process_entry(process, "status") : NULL;
    bool has_swap = status && status_bytes(status, "VmSwap");
    for (guint i = 0; i < checks->len && process_await_safe_reading(process, 0); i++) {
        struct block_check *check = &g_array_index(checks, struct block_check, i);
        uint64_t page = check->address & -PAGE_BYTES;
        bool has_second_page = check->words.end > page + PAGE_BYTES;
        uint8_t flags[2] = {0};
        if (has_swap || has_second_page)
            pagemap_flags(process, NULL, page, 1 + has_second_page, flags);
        /* Reading must fault in no second page. One that was never touched holds zeros, as unread words do.
         */
        if (has_second_page && !(flags[1] & PAGE_IS_RESIDENT))
            check->words.end = page + PAGE_BYTES;
        if (check->words.start < check->words.end && !((flags[0] | flags[1]) & PAGE_IS_SWAPPED))
            read_words(check, process);
    }
    /* The blocks of a process that has just ended are its last result. */
    if (!process_has_memory(process))
        g_array_set_size(checks, 0);
}

static uint8_t changed_words(const struct live_alloc *block, const struct block_check *check)
{
    uint8_t changed = 0;
    for (int i = 0; check->outcome == IS_READ && block->has_hashes && i < CHECKED_WORDS; i++)
        changed |= (block->hashes[i] != check->hashes[i]) << i;
    return changed;
}

static bool is_gone(const struct live_alloc *block, const struct block_check *check,
                    const struct image_accounts *accounts, const GArray *free_chunks)
{
    if (block->has_own_mapping)
        return !ranges_find(page_tracker_block_pages(accounts->tracker), block->address);
    return check->outcome == IS_UNMAPPED || (free_chunks && ranges_find(free_chunks, block->address)) ||
           changed_words(block, check) & ~(block->changing_words | IGNORED_WORDS);
}

bool block_checks_apply(const GArray *checks, struct image_accounts *accounts, const GArray *free_chunks)
{
    assert_collect_locked();
    bool has_dropped = false;
    for (guint i = 0; i < checks->len; i++) {
        const struct block_check *check = &g_array_index(checks, struct block_check, i);
        struct live_alloc *block = live_allocs_find(accounts->blocks, check->address, check->allocated_ns);
        if (block && check->was_carried && is_gone(block, check, accounts, free_chunks)) {
            live_allocs_drop(accounts->blocks, block->address);
            has_dropped = true;
        } else if (block && check->outcome == IS_READ) {
            block->changing_words |= check->was_carried ? 0 : changed_words(block, check);
            memcpy(block->hashes, check->hashes, sizeof(block->hashes));
            block->has_hashes = true;
        }
    }
    return has_dropped;
}
