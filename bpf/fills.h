/*
 * Pages that the kernel adds during a system call, with no page fault: MAP_POPULATE, mlock, O_DIRECT, or a
 * driver that pins memory. The rss_stat tracepoint says that it is happening, and the call's arguments say
 * where.
 */
#pragma once

#include "pages.h"

/* A call that takes long is reported again every 4 ms, so that each survey meanwhile has a recent report. */
#define REPORT_PERIOD_BITS 22

static __always_inline void on_area_found(__u64 address, struct vm_unmapped_area_info *request)
{
    struct thread *thread = current_recorded_process() && is_user_address(address) ? thread_storage() : NULL;
    if (!thread)
        return;
    thread->fills.area_address = address;
    thread->fills.area_bytes = BPF_CORE_READ(request, length);
}

/* Sets the event's range and scope. Returns false for a call that is not known to add pages. */
static __always_inline bool locate_fill(struct fill_event *event, const struct system_call *call,
                                        const struct fill_history *history)
{
    __u64 range[2] = {history->area_address, history->area_bytes};
    switch (call->number) {
    case SYS_MMAP:
        event->scope = FILL_IN_NEW_MAPPING;
        if (!(call->fourth & MAP_FIXED))
            break;
        /* The resident size also changes when a mapping replaces another. */
        if (!(call->fourth & (MAP_SHARED | MAP_LOCKED | MAP_POPULATE)))
            return false;
        range[0] = call->first, range[1] = call->second;
        break;
    case SYS_MADVISE:
        if (call->third != MADV_POPULATE_READ && call->third != MADV_POPULATE_WRITE &&
            call->third != MADV_COLLAPSE)
            return false;
        __attribute__((fallthrough));
    case SYS_MLOCK:
    case SYS_MLOCK2:
        range[0] = call->first, range[1] = call->second;
        break;
    case SYS_READ:
    case SYS_PREAD64:
        range[0] = call->second, range[1] = call->third;
        break;
    case SYS_READV:
    case SYS_PREADV:
    case SYS_PREADV2:
        read_user(range, sizeof(range), call->second);
        event->scope = call->third == 1 ? FILL_IN_RANGE : FILL_ANYWHERE;
        break;
    case SYS_IOCTL:
    case SYS_MLOCKALL:
    case SYS_SHMAT:
    case SYS_IO_SUBMIT:
    case SYS_IO_URING_ENTER:
    case SYS_IO_URING_REGISTER:
        event->scope = FILL_ANYWHERE;
        break;
    default:
        return false;
    }
    event->head.value = range[0];
    event->bytes = range[1];
    return true;
}

/* Every page fault on the machine can come through here, so the usual case is short. */
static __always_inline void on_resident_size_changed(struct mm_struct *memory)
{
    if (!is_in_system_call() || memory != bpf_get_current_task_btf()->mm)
        return;
    struct watched_process *process = current_recorded_process();
    struct thread *thread = process ? thread_storage() : NULL;
    if (!thread)
        return;
    struct system_call call = current_system_call();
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
