/*
 * Reports "fills": system calls during which the kernel adds resident pages without a page fault. Examples
 * are MAP_POPULATE, mlock, O_DIRECT reads and a driver that pins memory. The rss_stat tracepoint shows that
 * pages are being added, and the call's arguments show where.
 */
#pragma once

#include "pages.h"
#include "system_calls.h"

/*
 * A long call is reported again every 2^22 ns (about 4 ms), so that a page poll during the call finds a
 * recent report.
 */
#define REPORT_PERIOD_BITS 22

/* Remembers the range that the kernel has chosen for a new mapping, which mmap's arguments do not give. */
static __always_inline void on_area_found(__u64 address, struct vm_unmapped_area_info *request)
{
    struct thread_data *thread =
        current_recorded_process() && is_user_address(address) ? thread_storage() : NULL;
    if (!thread)
        return;
    thread->fills.area_address = address;
    thread->fills.area_bytes = BPF_CORE_READ(request, length);
}

/* Sets the event's range and scope. Returns false for a call that is not known to add pages. */
static __always_inline bool locate_fill(struct fill_event *event, const struct syscall_arguments *call,
                                        const struct fill_history *history)
{
    __u64 range[2] = {history->area_address, history->area_bytes};
    switch (call->number) {
    case __NR_mmap:
        event->scope = FILL_IN_NEW_MAPPING;
        if (!(call->fourth & MAP_FIXED))
            break;
        /* The resident size also changes when a fixed mapping replaces another, which is not a fill. */
        if (!(call->fourth & (MAP_SHARED | MAP_LOCKED | MAP_POPULATE)))
            return false;
        range[0] = call->first, range[1] = call->second;
        break;
    case __NR_madvise:
        if (call->third != MADV_POPULATE_READ && call->third != MADV_POPULATE_WRITE &&
            call->third != MADV_COLLAPSE)
            return false;
        __attribute__((fallthrough));
    case __NR_mlock:
    case __NR_mlock2:
        range[0] = call->first, range[1] = call->second;
        break;
    case __NR_read:
    case __NR_pread64:
        range[0] = call->second, range[1] = call->third;
        break;
    case __NR_readv:
    case __NR_preadv:
    case __NR_preadv2:
        read_user(range, sizeof(range), call->second);
        event->scope = call->third == 1 ? FILL_IN_RANGE : FILL_ANYWHERE;
        break;
    case __NR_ioctl:
    case __NR_mlockall:
    case __NR_shmat:
    case __NR_io_submit:
    case __NR_io_uring_enter:
    case __NR_io_uring_register:
        event->scope = FILL_ANYWHERE;
        break;
    default:
        return false;
    }
    event->head.value = range[0];
    event->bytes = range[1];
    return true;
}

/*
 * Handles the rss_stat tracepoint, and reports the current system call if it is a fill. Every page fault on
 * the machine can reach this function, so the cheapest tests come first.
 */
static __always_inline void on_resident_size_changed(struct mm_struct *memory)
{
    if (!is_in_system_call() || memory != bpf_get_current_task_btf()->mm)
        return;
    struct process_slot *process = current_recorded_process();
    struct thread_data *thread = process ? thread_storage() : NULL;
    if (!thread)
        return;
    struct syscall_arguments call = current_system_call();
    struct fill_event event = {{EVENT_PAGES_FILLED, process->image, 0}, .time_ns = bpf_ktime_get_ns()};
    if (!locate_fill(&event, &call, &thread->fills))
        return;
    __u64 identity = hash_mix(hash_mix(event.head.value, event.bytes), event.time_ns >> REPORT_PERIOD_BITS);
    if (identity == thread->fills.reported_call)
        return;
    thread->fills.reported_call = identity;
    event.stack = current_stack(process, thread);
    send(&event, sizeof(event), false);
}
