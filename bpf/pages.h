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
    if (page - previous + 1 <= 2 && page % pages_per_huge_page(kernel_page_size) != 0)
        return false;
    __u32 millisecond = bpf_ktime_get_ns() >> 20;
    if (millisecond != history->millisecond)
        *history = (struct fault_history){.last_page = page, .millisecond = millisecond};
    return history->reports++ < REPORTS_PER_MILLISECOND;
}

/*
 * Returns the index of the sampled page within the kernel's page at this address, or -1 if it has none. The
 * level is always high enough that it has at most one.
 */
VERIFIED_ONCE int sampled_part(__u64 address)
{
    __u32 bits = 0, index = 0;
    while (PAGE_BYTES << bits < kernel_page_size)
        bits++;
    __u64 first = address / kernel_page_size << bits;
    for (__u32 bit = bits; bit-- > 0;)
        index |= sampled_half(first | index, bit) << bit;
    return page_is_sampled(first | index, page_level) ? (int)index : -1;
}

/* Returns the calling task's process if recording is on and its image is running, or else NULL. */
static __always_inline struct process_slot *current_recorded_process(void)
{
    struct process_slot *process = recording ? current_process() : NULL;
    return process && process->state == IMAGE_RUNNING ? process : NULL;
}

/* Counts a fault of any process. Returns that process if its faults are to be reported, or else NULL. */
static __always_inline struct process_slot *count_fault(void)
{
    fault_counts[bpf_get_smp_processor_id() % FAULT_COUNTERS][0]++;
    return current_recorded_process();
}

/* Reports a fault if it is at a sampled page, or if it may map a sampled page nearby. */
static __always_inline void on_page_fault(struct process_slot *process, __u64 address, bool was_present,
                                          bool is_write)
{
    int part = sampled_part(address);
    bool sampled = part >= 0;
    /* The first touch of a heap page needs no stack: the sampled blocks say better who uses that page. */
    bool wants_stack = was_present || !is_in_main_heap(address);
    if (!sampled && (was_present || !wants_stack))
        return;
    struct thread_data *thread = wants_stack ? thread_storage() : NULL;
    /* A small file that is mapped at the same address as the last one starts at or below the last fault. */
    bool may_start_file = thread && address / kernel_page_size != thread->faults.last_page + 1;
    bool is_hint = thread && !was_present && may_map_many(&thread->faults, address / kernel_page_size);
    if (thread)
        thread->faults.written_address = (sampled || is_hint || may_start_file) && is_write ? address : 0;
    if (!sampled && !is_hint)
        return;
    __u64 stack = thread ? current_stack(process, thread) : 0;
    __u64 page = (address & -(__u64)kernel_page_size) + (sampled ? part * PAGE_BYTES : 0);
    struct fault_event event = {
        {EVENT_PAGE_FAULT, process->image, page}, stack, bpf_ktime_get_ns(), is_write, was_present};
    send(&event, sizeof(event), false);
}

/*
 * Handles mremap. The probe is just after the system call, where both the result and the arguments
 * (address, length, new length) are known.
 */
static __noinline void on_pages_remapped(__u64 cookie, struct pt_regs *regs)
{
    const struct process_slot *process = process_before_shutdown(cookie);
    struct call_arguments arguments = arguments_after_system_call(regs);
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
