/*
 * Reports the stacks that change a watched word: the length of a container, or the slot of a variable. A
 * hardware watchpoint runs this code at each store, in the thread that makes it. With WATCHPOINT_TRAPS_EARLY,
 * the word still has its old value then.
 */
#pragma once

#include "pages.h"

/* The armed watchpoints, by image and watched address. User space adds and deletes the entries. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, WATCHPOINTS_MAX);
    __type(key, struct map_key);
    __type(value, struct watchpoint_record);
} watchpoints SEC(".maps");

static __always_inline void on_word_stored(__u64 address)
{
    struct process_slot *process = current_recorded_process();
    if (!process)
        return;
    struct map_key key = {address, process->image, 0};
    struct watchpoint_record *record = bpf_map_lookup_elem(&watchpoints, &key);
    struct thread_data *thread = record && record->hits < WATCHPOINT_HITS_MAX ? thread_storage() : NULL;
    if (!thread)
        return;
    __sync_fetch_and_add(&record->hits, 1);
    /* The word is read before the walk, so that another thread has the least time to change it. */
    struct store_event event = {{EVENT_WORD_STORED, process->image, address}, .word = read_word(address)};
    event.is_stale = read_word(record->guard_address) != record->guard_value;
    event.is_last = event.is_stale || record->hits >= WATCHPOINT_HITS_MAX;
    if (event.is_last)
        record->hits = WATCHPOINT_HITS_MAX;
    event.stack = current_stack(process, thread);
    /* Each hit costs the target a trap until the event thread has seen the last one and disabled the
     * watchpoint. */
    send(&event, sizeof(event), event.is_last);
}
