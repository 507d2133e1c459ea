/*
 * Reports which stacks touch pages, and when pages are unmapped, discarded or moved. A fault does not prove
 * that a page became resident, so user space polls the page tables to learn which pages exist.
 */
#pragma once

#include "lifecycle.h"
#include "mapped_blocks.h"

/* The limit, for each thread, on reports of faults at pages that are not sampled. */
#define REPORTS_PER_MILLISECOND 16

/* The page faults of all processes, from which user space tells what tracing them costs. */
__u64 fault_counts[FAULT_COUNTERS][COUNTER_STRIPE_WORDS];

/* Returns whether the address is in the calling process's brk heap. */
static __always_inline bool is_in_main_heap(__u64 address)
{
    struct mm_struct *memory = bpf_get_current_task_btf()->mm;
    return address >= memory->start_brk && address < memory->brk;
}

/*
 * Returns whether a fault may map more than its own page, and is within the thread's limit on reports.
 *
 * One fault can map a huge page, or the neighbouring pages of a file (fault-around), and a sampled page may
 * be among them. The next fault then skips those pages. So a fault at or next to the page of the previous one
 * is taken to map a single page, unless it is at the start of a huge page.
 */
static __always_inline bool may_map_many(struct fault_history *history, __u64 page)
{
    __u64 previous = history->last_page;
    history->last_page = page;
    if (page - previous + 1 <= 2 && page % (HUGE_PAGE_BYTES / PAGE_BYTES) != 0)
        return false;
    __u32 millisecond = bpf_ktime_get_ns() >> 20;
    if (millisecond != history->millisecond)
        *history = (struct fault_history){.last_page = page, .millisecond = millisecond};
    return history->reports++ < REPORTS_PER_MILLISECOND;
}

VERIFIED_ONCE int is_page_sampled(__u64 page)
{
    return page_is_sampled(page, page_level);
}

/* Returns the calling task's process if recording is on and its image is running, or else NULL. */
static __always_inline struct process_slot *current_recorded_process(void)
{
    struct process_slot *process = recording ? current_process() : NULL;
    return process && process->state == IMAGE_RUNNING ? process : NULL;
}

/* Reports a fault if it is at a sampled page, or if it may map a sampled page nearby. */
static __always_inline void on_page_fault(__u64 address, __u64 error_code)
{
    fault_counts[bpf_get_smp_processor_id() % FAULT_COUNTERS][0]++;
    struct process_slot *process = current_recorded_process();
    if (!process)
        return;
    bool was_present = fault_was_present(error_code);
    bool sampled = is_page_sampled(address / PAGE_BYTES);
    /* The first touch of a heap page needs no stack: the sampled blocks say better who uses that page. */
    bool wants_stack = was_present || !is_in_main_heap(address);
    if (!sampled && (was_present || !wants_stack))
        return;
    struct thread_data *thread = wants_stack ? thread_storage() : NULL;
    bool is_hint = thread && !was_present && may_map_many(&thread->faults, address / PAGE_BYTES);
    if (thread)
        thread->faults.written_address = (sampled || is_hint) && fault_is_write(error_code) ? address : 0;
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

/*
 * Handles mremap. The probe is just after the system call, where the result is known and the arguments
 * (address, length, new length) are still in their registers.
 */
static __noinline void on_pages_remapped(__u64 cookie, struct pt_regs *regs)
{
    const struct process_slot *process = process_before_shutdown(cookie);
    struct call_arguments arguments = arguments_at_entry(regs);
    __u64 address = return_value(regs);
    if (!process || !is_user_address(address))
        return;
    if (address != arguments.first)
        remove_mapped_block(process->image, arguments.first);
    struct remap_event event = {{EVENT_PAGES_REMAPPED, process->image, address},
                                arguments.third,
                                arguments.first,
                                arguments.second,
                                bpf_ktime_get_ns()};
    send(&event, sizeof(event), false);
}

/*
 * Handles the entry to munmap or madvise. These events let user space distinguish a new page at an old
 * address from a page that was only swapped out or migrated between NUMA nodes. An munmap of exactly the size
 * of a pymalloc arena also drops the pools in that range.
 */
static __always_inline void on_pages_released(__u64 cookie, const struct call_arguments *arguments)
{
    const struct process_slot *process = process_before_shutdown(cookie);
    enum probe_role role = cookie_role(cookie);
    int advice = (int)arguments->third;
    if (!process || (role == PROBE_MADVISE && advice != MADV_DONTNEED && advice != MADV_REMOVE))
        return;
    if (!injects && role == PROBE_MUNMAP &&
        arguments->second == POOLS_PER_ARENA * process->python.layout.pool_bytes)
        on_arena_freed(process, arguments->first);
    if (role == PROBE_MUNMAP)
        remove_mapped_block(process->image, arguments->first);
    send_range(role == PROBE_MADVISE ? EVENT_PAGES_DISCARDED : EVENT_PAGES_UNMAPPED, process->image,
               arguments->first, arguments->second);
}
