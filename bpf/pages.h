/* Who touches pages, and when they are given back. Whether a page exists is for a survey to say. */
#pragma once

#include "lifecycle.h"
#include "mapped_blocks.h"

/* For each thread, of the faults that are not at a sampled page. */
#define REPORTS_PER_MILLISECOND 16

static __always_inline bool is_in_main_heap(__u64 address)
{
    struct mm_struct *memory = bpf_get_current_task_btf()->mm;
    return address >= memory->start_brk && address < memory->brk;
}

/*
 * One fault can map a huge page, or the pages around it in a file, and a sampled page may be among them. The
 * next fault then skips those pages, so a fault that continues a run of single pages is of no interest.
 */
static __always_inline bool may_map_many(struct fault_history *history, __u64 page)
{
    __u64 previous = history->last_page;
    history->last_page = page;
    if (page - previous + 1 <= 2 && page % (HUGE_PAGE_BYTES / PAGE_BYTES) != 0)
        return false;
    __u32 millisecond = bpf_ktime_get_ns() >> 20;
    if (millisecond != history->millisecond)
        *history = (struct fault_history){page, millisecond, 0};
    return history->reports_in_it++ < REPORTS_PER_MILLISECOND;
}

VERIFIED_ONCE int is_sampled(__u64 page)
{
    return page_is_sampled(page, page_level);
}

static __always_inline struct watched_process *current_recorded_process(void)
{
    struct watched_process *process = recording ? current_process() : NULL;
    return process && process->state == IMAGE_RUNNING ? process : NULL;
}

static __always_inline void on_page_fault(__u64 address, __u64 error_code)
{
    struct watched_process *process = current_recorded_process();
    if (!process)
        return;
    bool was_present = fault_was_present(error_code);
    bool sampled = is_sampled(address / PAGE_BYTES);
    /* Whoever first touches the heap is mostly innocent. */
    bool wants_stack = was_present || !is_in_main_heap(address);
    if (!sampled && (was_present || !wants_stack))
        return;
    struct thread *thread = wants_stack ? thread_storage() : NULL;
    bool is_hint = thread && !was_present && may_map_many(&thread->faults, address / PAGE_BYTES);
    if (!sampled && !is_hint)
        return;
    __u64 stack = thread ? current_stack(process, thread) : 0;
    struct fault_event event = {{EVENT_PAGE_FAULT, process->image, address},
                                stack,
                                bpf_ktime_get_ns(),
                                fault_is_write(error_code),
                                was_present};
    send(&event, sizeof(event), false);
}

/* The probe follows the system call, which leaves its arguments (address, length, new length) as they were.
 */
static __noinline void on_pages_remapped(__u64 cookie, struct pt_regs *regs)
{
    const struct watched_process *process = process_before_shutdown(cookie);
    struct arguments arguments = arguments_at_entry(regs);
    __u64 address = return_value(regs);
    if (!process || !is_user_address(address))
        return;
    if (address != arguments.first)
        forget_mapped_block(process->image, arguments.first);
    struct remap_event event = {{EVENT_PAGES_REMAPPED, process->image, address},
                                arguments.third,
                                arguments.first,
                                arguments.second,
                                bpf_ktime_get_ns()};
    send(&event, sizeof(event), false);
}

/* Tells a page that is new at an old address from one that was only swapped out or moved between nodes. */
static __always_inline void on_pages_given_back(__u64 cookie, const struct arguments *arguments)
{
    const struct watched_process *process = process_before_shutdown(cookie);
    enum probe_role role = cookie_role(cookie);
    int advice = (int)arguments->third;
    if (!process || (role == PROBE_MADVISE && advice != MADV_DONTNEED && advice != MADV_REMOVE))
        return;
    if (!injects && role == PROBE_MUNMAP && is_probed(process) &&
        arguments->second == POOLS_PER_ARENA * process->python.layout.pool_bytes)
        on_arena_freed(process, arguments->first);
    if (role == PROBE_MUNMAP)
        forget_mapped_block(process->image, arguments->first);
    send_range(role == PROBE_MADVISE ? EVENT_PAGES_DISCARDED : EVENT_PAGES_UNMAPPED, process->image,
               arguments->first, arguments->second);
}
