/* For --native: the registers and the top of the stack, which the daemon unwinds. */
#pragma once

#include "frames.h"

/* Where to stop: at the interpreter's loop if its place is known, and else at the start of the thread. */
static __always_inline __u64 stack_end(__u64 stack_pointer, __u64 interpreter_frame)
{
    __u64 bytes = NATIVE_STACK_PAGES_MAX * PAGE_BYTES;
    /* A thread's own data lie above its stack. */
    __u64 ends[] = {interpreter_frame, thread_pointer(), bpf_get_current_task_btf()->mm->start_stack};
#pragma unroll
    for (unsigned i = 0; i < sizeof(ends) / sizeof(*ends); i++)
        bytes = ends[i] - stack_pointer < bytes ? ends[i] - stack_pointer : bytes;
    return stack_pointer + bytes;
}

/* By the page, since one that is not resident fails a whole read. It leaves zeros. */
static __always_inline void copy_stack(struct native_event *event, __u32 room_pages)
{
    for (__u32 page = 0; page < room_pages && page < event->native.pages; page++)
        read_user(event->stack + page * PAGE_BYTES, PAGE_BYTES, event->native.start + page * PAGE_BYTES);
}

static __always_inline bool send_with_room(const struct thread *thread, __u32 room_pages)
{
    struct native_event *event = bpf_ringbuf_reserve(&events, sizeof(*event) + room_pages * PAGE_BYTES, 0);
    if (!event)
        return false;
    event->head = (struct event){EVENT_NATIVE_STACK, thread->allocation.block.head.image, 0};
    event->allocation = thread->allocation;
    event->native = thread->native;
    copy_stack(event, room_pages);
    bpf_ringbuf_submit(event, wakeup_flag(false));
    return true;
}

/*
 * Sends thread->allocation with the native stack, after its Python frames have been walked. It declines while
 * the daemon is behind, so that other events always have the room that they have without --native.
 */
VERIFIED_ONCE int send_native_event(struct watched_process *process, struct thread *thread, __u32 how)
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
    /* The size of a reservation must be a constant. */
    if (pages <= 2)
        return send_with_room(thread, 2);
    if (pages <= 4)
        return send_with_room(thread, 4);
    return pages <= 8 ? send_with_room(thread, 8) : send_with_room(thread, NATIVE_STACK_PAGES_MAX);
}

static __always_inline bool send_with_native_stack(struct watched_process *process, struct thread *thread,
                                                   enum native_start how)
{
    __u64 start_ns = bpf_ktime_get_ns();
    bool is_sent = send_native_event(process, thread, how);
    pay(process, COUNTER_WALK_NS, bpf_ktime_get_ns() - start_ns);
    return is_sent;
}

/* The dynamic loader calls its debuggers' hook before and after each change. */
static __always_inline void on_libraries_changing(__u64 cookie)
{
    struct watched_process *process = running_process(cookie);
    if (!process)
        return;
    __u32 state = read_word(process->python.loader_state);
    if (state == LOADER_IS_DELETING || process->unloads % 2)
        __sync_fetch_and_add(&process->unloads, 1);
    struct event event = {EVENT_LIBRARIES_CHANGED, process->image, 0};
    if (state == LOADER_IS_CONSISTENT)
        send(&event, sizeof(event), true);
}
