/* The scan's table of objects and its queue, against plain containers. */
#include "../unit.h"

#include "scan/address_queue.h"
#include "scan/node_table.h"

TEST(the_table_finds_exactly_the_keys_that_were_added)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GHashTable) paths = g_hash_table_new(NULL, NULL);
    scoped(node_table) table = node_table_new();
    for (uint32_t path = 1; path < 200000; path++) {
        uint64_t address =
            0x7f0000000000 + (uint64_t)g_rand_int_range(random, 0, 1 << 18) * (path % 8 ? 8 : 40960);
        uint64_t key = path % 5 ? address : buffer_key(address + 3);
        const struct node *node = node_table_find(table, key);
        assert_int_equal(node ? node->path : 0,
                         GPOINTER_TO_UINT(g_hash_table_lookup(paths, GSIZE_TO_POINTER(key))));
        if (node)
            continue;
        node_table_add(table, key)->path = path;
        g_hash_table_insert(paths, GSIZE_TO_POINTER(key), GUINT_TO_POINTER(path));
    }
    struct node_cursor cursor = {0};
    for (const struct node *node; (node = node_table_next(table, &cursor));) {
        assert_int_equal(node->path,
                         GPOINTER_TO_UINT(g_hash_table_lookup(paths, GSIZE_TO_POINTER(cursor.key))));
        g_hash_table_remove(paths, GSIZE_TO_POINTER(cursor.key));
    }
    assert_int_equal(g_hash_table_size(paths), 0);
}

TEST(a_heap_of_small_objects_takes_under_16_bytes_each_even_when_all_are_queued)
{
    const uint64_t count = 1000000;
    for (uint64_t object_bytes = 16; object_bytes <= 128; object_bytes += 16) {
        scoped(node_table) table = node_table_new();
        for (uint64_t i = 0; i < count; i++)
            node_table_add(table, 0x7f0000000000 + i * object_bytes);
        assert_in_range(node_table_bytes(table) + count * QUEUED_ADDRESS_BYTES, 0, 16 * count);
    }
}

TEST(the_queue_keeps_its_order_through_any_pushes_and_pops)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    struct address_queue queue = {0};
    uint64_t pushed = 1ULL << 46, popped = pushed;
    for (int round = 0; round < 300; round++) {
        for (int count = g_rand_int_range(random, 0, 3) * 2048 + round % 2; count; count--)
            address_queue_push(&queue, pushed++);
        for (int count = g_rand_int_range(random, 0, 5000); count && queue.length; count--)
            assert_int_equal(address_queue_pop(&queue), popped++);
        assert_int_equal(queue.length, pushed - popped);
    }
    address_queue_clear(&queue);
}

RUN_TESTS(cmocka_unit_test(the_table_finds_exactly_the_keys_that_were_added),
          cmocka_unit_test(a_heap_of_small_objects_takes_under_16_bytes_each_even_when_all_are_queued),
          cmocka_unit_test(the_queue_keeps_its_order_through_any_pushes_and_pops))
