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

RUN_TESTS(cmocka_unit_test(a_list_that_grows_steadily_stays_a_leak_whenever_the_next_scan_arrives))
