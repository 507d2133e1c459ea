#include "base/page_set.h"

#define WORD_BITS 64
#define CHUNK_PAGES 4096

struct page_set_chunk {
    uint64_t number; /* a page's number divided by CHUNK_PAGES; it comes first because it is the hash key */
    uint64_t bits[CHUNK_PAGES / WORD_BITS];
};

struct page_set {
    GMutex lock;
    GHashTable *chunks;
    uint64_t count;
};

struct page_set *page_set_new(void)
{
    struct page_set *set = g_new0(struct page_set, 1);
    g_mutex_init(&set->lock);
    set->chunks = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    return set;
}

void page_set_free(struct page_set *set)
{
    if (!set)
        return;
    g_hash_table_unref(set->chunks);
    g_mutex_clear(&set->lock);
    g_free(set);
}

static struct page_set_chunk *chunk_of(struct page_set *set, uint64_t number)
{
    struct page_set_chunk *chunk = g_hash_table_lookup(set->chunks, &number);
    if (!chunk) {
        chunk = g_new0(struct page_set_chunk, 1);
        chunk->number = number;
        g_hash_table_add(set->chunks, chunk);
    }
    return chunk;
}

void page_set_add(struct page_set *set, const uint64_t *numbers, size_t count)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&set->lock);
    struct page_set_chunk *chunk = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!chunk || chunk->number != numbers[i] / CHUNK_PAGES)
            chunk = chunk_of(set, numbers[i] / CHUNK_PAGES);
        uint64_t *word = &chunk->bits[numbers[i] % CHUNK_PAGES / WORD_BITS],
                 bit = 1ULL << numbers[i] % WORD_BITS;
        set->count += !(*word & bit);
        *word |= bit;
    }
}

uint64_t page_set_count(struct page_set *set)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&set->lock);
    return set->count;
}
