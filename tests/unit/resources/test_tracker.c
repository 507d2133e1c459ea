/* How polls and events become groups of resources. */
#include "../unit.h"

#include "resources/tracker.h"

#define LINES 3
#define SLOTS 200

static const struct frame lines[LINES] = {
    {"a", "a.py", "a.py", .line = 1}, {"b", "a.py", "a.py", .line = 2}, {"c", "a.py", "a.py", .line = 3}};

static void poll_descriptors(struct resource_tracker *tracker, int64_t ms, GArray *descriptors)
{
    g_autoptr(GArray) none = g_array_new(FALSE, FALSE, sizeof(struct task_record));
    resource_tracker_apply(tracker, &(struct inventory){ms, 0, none, descriptors, none, 0});
}

static struct group *group_of(struct resource_tracker *tracker, int line)
{
    return groups_find(tracker->groups, (struct group_key){RESOURCE_SOCKETS, DESCRIPTOR_UNIX, &lines[line]});
}

/* Each slot is an address that the kernel uses again and again. A forked process has every socket too. */
TEST(each_socket_counts_once_under_the_line_that_last_opened_its_address)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct resource_tracker *tracker = resource_tracker_new();
    int line_of[SLOTS] = {0}; /* the line plus one, or 0 if the slot is free */
    for (int poll = 0; poll < 300; poll++) {
        for (int change = 0; change < 40; change++) {
            int slot = g_rand_int_range(random, 0, SLOTS);
            line_of[slot] = g_rand_int_range(random, 0, LINES + 1);
            if (line_of[slot])
                resource_tracker_on_created(tracker, &(struct creation_event){.head.value = slot + 1},
                                            &lines[line_of[slot] - 1], 7);
        }
        g_autoptr(GArray) descriptors = g_array_new(FALSE, FALSE, sizeof(struct descriptor_record));
        int64_t counts[LINES + 1] = {0}, bytes[LINES + 1] = {0};
        for (uint32_t i = 0; i < 2 * SLOTS; i++) {
            uint32_t slot = i % SLOTS, pid = 7 + i / SLOTS;
            struct descriptor_record record = {slot + 1, slot + 1000,     0,    pid, pid,
                                               slot,     DESCRIPTOR_UNIX, slot, 0};
            g_array_append_vals(descriptors, &record, line_of[slot] != 0);
            counts[line_of[slot]] += pid == 7;
            bytes[line_of[slot]] += pid == 7 ? slot : 0;
        }
        poll_descriptors(tracker, 250LL * poll, descriptors);
        for (int line = 0; line < LINES; line++) {
            assert_int_equal(group_of(tracker, line)->count, counts[line + 1]);
            assert_int_equal(group_of(tracker, line)->bytes, bytes[line + 1]);
        }
        assert_true(g_hash_table_size(tracker->origins) <= SLOTS);
    }
    resource_tracker_free(tracker);
}

TEST(sent_bytes_count_only_if_the_other_end_is_outside_the_job)
{
    struct resource_tracker *tracker = resource_tracker_new();
    const struct descriptor_record records[] = {
        {1, 101, 102, 7, 7, 3, DESCRIPTOR_UNIX, .sent_bytes = 500},
        {2, 102, 101, 7, 7, 4, DESCRIPTOR_UNIX, .queued_bytes = 500},
        {3, 103, 999, 7, 7, 5, DESCRIPTOR_UNIX, .sent_bytes = 30},
    };
    g_autoptr(GArray) descriptors =
        g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(*records)), records, 3);
    poll_descriptors(tracker, 0, descriptors);
    assert_int_equal(
        groups_find(tracker->groups, (struct group_key){RESOURCE_SOCKETS, DESCRIPTOR_UNIX, NULL})->bytes,
        530);
    resource_tracker_free(tracker);
}

RUN_TESTS(cmocka_unit_test(each_socket_counts_once_under_the_line_that_last_opened_its_address),
          cmocka_unit_test(sent_bytes_count_only_if_the_other_end_is_outside_the_job))
