/*
 * Supports --native: copies a thread's registers and the top of its stack for user space to unwind, and
 * reports when libraries are loaded or unloaded.
 */
#pragma once

#include "frames.h"

/*
 * Returns the address at which the copy can stop: the frame of the innermost eval loop if it is known, or
 * else the base of the thread's stack. It is at most NATIVE_STACK_PAGES_MAX pages away.
 */
static __always_inline __u64 stack_end(__u64 stack_pointer, __u64 interpreter_frame)
{
    __u64 bytes = NATIVE_STACK_PAGES_MAX * PAGE_BYTES;
    /* The thread pointer is just above a thread's stack, and start_stack is the base of the main thread's. */
    __u64 ends[] = {interpreter_frame, thread_pointer(), bpf_get_current_task_btf()->mm->start_stack};
#pragma unroll
    for (unsigned i = 0; i < sizeof(ends) / sizeof(*ends); i++)
        bytes = ends[i] - stack_pointer < bytes ? ends[i] - stack_pointer : bytes;
    return stack_pointer + bytes;
}

/*
 * Copies the stack one page at a time, because one page that is not resident would fail a larger read. Such a
 * page is left as zeros.
 */
static __always_inline void copy_stack(struct native_event *event, __u32 capacity_pages)
{
    for (__u32 page = 0; page < capacity_pages && page < event->native.pages; page++)
        read_user(event->stack + page * PAGE_BYTES, PAGE_BYTES, event->native.start + page * PAGE_BYTES);
}

/*
 * Sends a native_event with room for `capacity_pages`, which must be a constant. Returns false if the ring
 * buffer is full.
 */
static __always_inline bool reserve_and_send_native(const struct thread_data *thread, __u32 capacity_pages)
{
    struct native_event *event =
        bpf_ringbuf_reserve(&events, sizeof(*event) + capacity_pages * PAGE_BYTES, 0);
    if (!event)
        return false;
    event->head = (struct event_header){EVENT_NATIVE_STACK, thread->allocation.block.head.image, 0};
    event->allocation = thread->allocation;
    event->native = thread->native;
    copy_stack(event, capacity_pages);
    bpf_ringbuf_submit(event, wakeup_flag(false));
    return true;
}

/*
 * Sends thread->allocation together with the native stack. The Python frames must have been walked first.
 * `how` is an enum native_start.
 *
 * Returns false, and sends nothing, if user space is so far behind that the event would use the last
 * RING_BYTES of the buffer. Other events therefore have as much room as they have without --native.
 */
VERIFIED_ONCE int send_native_event(struct process_slot *process, struct thread_data *thread, __u32 how)
{
    if (!process || !thread || bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) > NATIVE_RING_BYTES - RING_BYTES)
        return false;
    struct native_stack *native = &thread->native;
    save_registers(native->registers);
    __u64 stack_pointer = native->registers[DWARF_STACK_POINTER];
    native->how = how;
    native->unloads = process->unloads;
    native->has_python_frames = thread->stack.depth != 0;
    bool is_on_this_stack = thread->interpreter_frame - stack_pointer < THREAD_STACK_BYTES_MAX;
    native->interpreter_frame = is_on_this_stack && native->has_python_frames ? thread->interpreter_frame : 0;
    native->start = stack_pointer & -(__u64)PAGE_BYTES;
    __u64 pages = (stack_end(stack_pointer, native->interpreter_frame) - native->start) / PAGE_BYTES + 1;
    native->pages = pages < NATIVE_STACK_PAGES_MAX ? pages : NATIVE_STACK_PAGES_MAX;
    /* The size of a ring buffer reservation must be a constant, so choose among four. */
    if (pages <= 2)
        return reserve_and_send_native(thread, 2);
    if (pages <= 4)
        return reserve_and_send_native(thread, 4);
    return pages <= 8 ? reserve_and_send_native(thread, 8)
                      : reserve_and_send_native(thread, NATIVE_STACK_PAGES_MAX);
}

/* Like send_native_event(), and counts the time as overhead. On false, the caller sends the plain event. */
static __always_inline bool send_with_native_stack(struct process_slot *process, struct thread_data *thread,
                                                   enum native_start how)
{
    __u64 start_ns = bpf_ktime_get_ns();
    bool is_sent = send_native_event(process, thread, how);
    add_to_counter(process, COUNTER_WALK_NS, bpf_ktime_get_ns() - start_ns);
    return is_sent;
}

/*
 * Handles the dynamic loader's debugger hook, which it calls before and after each change to the list of
 * libraries. Updates the count of unloads, and tells user space when a change is complete.
 */
static __always_inline void on_libraries_changing(__u64 cookie)
{
    struct process_slot *process = running_process(cookie);
    if (!process)
        return;
    __u32 state = read_word(process->python.loader_state);
    if (state == LOADER_IS_DELETING || process->unloads % 2)
        __sync_fetch_and_add(&process->unloads, 1);
    struct event_header event = {EVENT_LIBRARIES_CHANGED, process->image, 0};
    if (state == LOADER_IS_CONSISTENT)
        send(&event, sizeof(event), true);
}
