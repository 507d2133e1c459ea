/* What the search makes of scans and of the readings of a length between them. */
#include "../unit.h"

#include <math.h>

#include "leaks/search.h"

#define ROUNDS 500
#define RUN_MS 20000
#define POLL_MS 50
#define MS_PER_ITEM 10
#define ITEM_BYTES 5000
#define LIST_ID 1
#define ITEMS_ID 2
#define SCANS 4

static int64_t length_at(int64_t ms)
{
    return 1000 + ms / MS_PER_ITEM;
}

/* Adds a scan that found one list, as it was at `ms`. */
static void add_scan(struct path_history *history, int64_t ms)
{
    scoped(process_sizes) sizes = process_sizes_new(1, "train.py", "train.py", -1);
    int64_t length = length_at(ms), bytes = length * ITEM_BYTES;
    struct path_size list = {
        .id = LIST_ID,
        .parent = NO_PARENT,
        .type = "list",
        .expression = "kept",
        .bytes = bytes,
        .tree_bytes = bytes,
        .count = 1,
        .length = length,
        .longest_length = length,
        .is_resolved = true,
        .containers = g_array_new(FALSE, FALSE, sizeof(struct container)),
    };
    g_array_append_vals(list.containers, &(struct container){"kept", {.address = 0x1000}, length}, 1);
    g_array_append_val(sizes->paths, list);
    g_hash_table_insert(sizes->indexes, GSIZE_TO_POINTER(LIST_ID), GUINT_TO_POINTER(1));
    path_history_add_scan(history, sizes, ms);
}

static double growth_rate(const struct path_history *history)
{
    g_autoptr(GArray) candidates = candidates_new();
    search_history(history, 0, candidates);
    const struct candidate *first = candidates->len ? &g_array_index(candidates, struct candidate, 0) : NULL;
    return first && first->point.verdict == VERDICT_GROWING ? first->point.bytes_per_second : 0;
}

/* A scan ends some time after it has read the list, so its result can be older than the last reading. */
TEST(a_list_that_grows_steadily_stays_a_leak_whenever_the_next_scan_arrives)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < ROUNDS; round++) {
        scoped(path_history) history = path_history_new();
        add_scan(history, 0);
        int64_t read_ms = g_rand_int_range(random, 100, 3000), end_ms = read_ms;
        bool was_growing = false;
        for (int64_t ms = POLL_MS; ms < RUN_MS; ms += POLL_MS) {
            if (ms >= end_ms) {
                add_scan(history, read_ms);
                read_ms = ms + g_rand_int_range(random, 100, 3000);
                end_ms = read_ms + g_rand_int_range(random, 0, 2000);
            }
            path_history_add_length(history, LIST_ID, ms, length_at(ms));
            double rate = growth_rate(history);
            assert_true(rate ? fabs(rate * MS_PER_ITEM / ITEM_BYTES / 1000 - 1) < 0.05 : !was_growing);
            was_growing = rate > 0;
        }
        assert_true(was_growing);
    }
}

/* What one scan found: a deque's length, and the number and size of the items that it could read. */
struct deque_scan {
    int64_t length, count, item_bytes;
};

/* Returns the rate of growth after scans that are two seconds apart. */
static double rate_of_deque(const struct deque_scan *scans)
{
    scoped(path_history) history = path_history_new();
    for (int64_t i = 0; i < SCANS; i++) {
        scoped(process_sizes) sizes = process_sizes_new(1, "train.py", "train.py", -1);
        int64_t bytes = scans[i].count * scans[i].item_bytes, length = scans[i].length;
        struct path_size paths[] = {
            {.id = LIST_ID,
             .parent = NO_PARENT,
             .tree_bytes = bytes,
             .count = 1,
             .length = length,
             .longest_length = length},
            {.id = ITEMS_ID,
             .parent = 0,
             .is_item = true,
             .type = "bytes",
             .bytes = bytes,
             .tree_bytes = bytes,
             .count = scans[i].count},
        };
        g_array_append_vals(sizes->paths, paths, G_N_ELEMENTS(paths));
        g_hash_table_insert(sizes->indexes, GSIZE_TO_POINTER(LIST_ID), GUINT_TO_POINTER(1));
        g_hash_table_insert(sizes->indexes, GSIZE_TO_POINTER(ITEMS_ID), GUINT_TO_POINTER(2));
        path_history_add_scan(history, sizes, 2000 * i);
    }
    return growth_rate(history);
}

TEST(a_full_cache_is_no_leak_when_each_scan_happens_to_miss_fewer_of_its_items)
{
    for (int64_t first = 56; first <= 61; first++) {
        struct deque_scan scans[SCANS];
        for (int i = 0; i < SCANS; i++)
            scans[i] = (struct deque_scan){64, first + i + (first < 59 ? i : 0), 300000};
        assert_true(rate_of_deque(scans) == 0);
    }
}

TEST(items_that_get_larger_or_more_or_fill_empty_slots_are_still_a_leak)
{
    struct deque_scan larger[SCANS], more[SCANS], filling[SCANS], filling_slowly[SCANS];
    for (int i = 0; i < SCANS; i++) {
        larger[i] = (struct deque_scan){64, 61 + i, 300000 + i * 30000};
        more[i] = (struct deque_scan){61 + i, 61 + i, 300000};
        filling[i] = (struct deque_scan){64, 10 + 15 * i, 300000};
        filling_slowly[i] = (struct deque_scan){1000, 900 + i, 300000};
    }
    assert_true(rate_of_deque(larger) > 0 && rate_of_deque(more) > 0);
    assert_true(rate_of_deque(filling) > 0 && rate_of_deque(filling_slowly) > 0);
}

RUN_TESTS(cmocka_unit_test(a_list_that_grows_steadily_stays_a_leak_whenever_the_next_scan_arrives),
          cmocka_unit_test(a_full_cache_is_no_leak_when_each_scan_happens_to_miss_fewer_of_its_items),
          cmocka_unit_test(items_that_get_larger_or_more_or_fill_empty_slots_are_still_a_leak))
