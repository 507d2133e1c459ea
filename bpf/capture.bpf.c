/*
 * The entry points of the BPF programs. All uprobes share three programs, which dispatch on the role in the
 * probe's cookie, and each tracepoint has a program of its own. The handlers are in this folder's headers,
 * one for each source of events. The programs for page faults depend on the processor, and are in arch/.
 */
#include "faults.h"
#include "fills.h"
#include "gpu.h"
#include "origins.h"
#include "pages.h"
#include "shim_reports.h"
#include "tree.h"
#include "watchpoints.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Always false. The verifier knows that and removes the code that depends on it, but the compiler cannot. */
const volatile bool never;

/*
 * Keeps the program's stack on the thread's kernel stack. Every uprobe program must call this.
 *
 * From Linux 6.13 the JIT moves a program's stack to per-CPU memory, even though a uprobe program can be
 * preempted by another run of itself. That corrupts its variables and can crash the kernel. The JIT does not
 * do so for a program that contains a tail call, whether or not the call is reachable.
 */
static __always_inline void stay_on_thread_stack(struct pt_regs *regs)
{
    if (never)
        bpf_tail_call(regs, NULL, 0);
}

/* Counts a probe hit for the estimate of overhead. */
static __always_inline void count_hit(struct process_slot *process, union site_info site_info)
{
    if (site_info.role < PROBE_NEW || site_info.role == PROBE_OPEN_POOL || site_info.role == PROBE_SHIM)
        add_to_counter(process, COUNTER_ALLOCATIONS, 1);
    else
        add_to_counter(process, COUNTER_CALLS, 1);
    if (site_info.is_stepped)
        add_to_counter(process, COUNTER_STEPS, 1);
}

/*
 * Handles a hit of any probe but a return probe. Returns whether the call's return must be probed. It only
 * counts the hits for the shim, the GPU and the exits of operator new, which have handlers below.
 */
static __noinline bool handle_call(struct pt_regs *regs)
{
    __u64 cookie = bpf_get_attach_cookie(regs);
    struct process_slot *process = running_process(cookie);
    if (process)
        count_hit(process, cookie_site_info(cookie));
    /* A pool's address is known only at the return. */
    if (cookie_role(cookie) == PROBE_OPEN_POOL)
        return true;
    if (cookie_role(cookie) == PROBE_LOADER)
        on_libraries_changing(cookie);
    if (!recording)
        return false;
    struct call_arguments arguments = arguments_at_entry(regs);
    switch (cookie_role(cookie)) {
    case PROBE_FREE:
        if (is_tracking_allocations(process))
            on_free(cookie, arguments.first);
        return false;
    case PROBE_MUNMAP:
    case PROBE_MADVISE:
        on_pages_released(cookie, &arguments);
        return false;
    case PROBE_MREMAP:
        on_pages_remapped(cookie, regs);
        return false;
    case PROBE_FREE_CODE:
        on_code_freed(cookie, arguments.first);
        return false;
    case PROBE_MAYBE_SHUTDOWN:
        process_before_shutdown(cookie);
        return false;
    case PROBE_EXIT:
        on_exiting();
        return false;
    case PROBE_NEW_EXIT:
    case PROBE_LOADER:
    case PROBE_GPU_REPORT:
    case PROBE_GPU_FAILURE:
    case PROBE_SHIM:
        return false;
    default:
        return !injects && is_tracking_allocations(process) && on_allocation_called(cookie, &arguments);
    }
}

/* Handles the return of an allocator function or of allocate_from_new_pool. */
static __always_inline void handle_return(struct pt_regs *regs)
{
    __u64 cookie = bpf_get_attach_cookie(regs);
    struct process_slot *process = recording ? running_process(cookie) : NULL;
    /*
     * The kernel applies a perf link's PID filter only at the entry. At a return it can run the links of
     * other processes too, so check the PID here.
     */
    if (!is_tracking_allocations(process) || process->start.pid != current_pid())
        return;
    add_to_counter(process, COUNTER_RETURNS, 1);
    __u64 result = return_value(regs);
    if (cookie_role(cookie) != PROBE_OPEN_POOL)
        on_allocation_returned(cookie, stack_pointer_before_return(regs), result);
    else if (result && process_before_shutdown(cookie))
        on_pool_opened(process, result);
}

/* Treats an exit of operator new as its return, unless it is a conditional jump that will not be taken. */
static __always_inline void handle_exit_of_new(struct pt_regs *regs)
{
    __u64 cookie = bpf_get_attach_cookie(regs);
    union site_info site_info = cookie_site_info(cookie);
    if (site_info.role == PROBE_NEW_EXIT && recording && is_tracking_allocations(running_process(cookie)) &&
        (!site_info.is_conditional || condition_holds(regs, site_info.condition)))
        on_allocation_returned(cookie, arguments_at_entry(regs).stack_pointer,
                               register_value(regs, site_info.result_register));
}

static __noinline void handle_shim(struct pt_regs *regs)
{
    __u64 cookie = bpf_get_attach_cookie(regs);
    struct call_arguments arguments = arguments_at_entry(regs);
    if (cookie_role(cookie) == PROBE_SHIM && recording && is_tracking_allocations(running_process(cookie)))
        on_shim_report(cookie, (union shim_report){.bits = arguments.first}, arguments.second,
                       arguments.third);
}

static __noinline void handle_gpu(struct pt_regs *regs)
{
    __u64 cookie = bpf_get_attach_cookie(regs);
    if (recording && (cookie_role(cookie) == PROBE_GPU_REPORT || cookie_role(cookie) == PROBE_GPU_FAILURE))
        on_gpu_report(cookie, regs);
}

/* The program for ordinary probes, and for function entries where there are no session links. */
SEC("uprobe")
int on_call(struct pt_regs *regs)
{
    stay_on_thread_stack(regs);
    handle_call(regs);
    if (watches_gpus)
        handle_gpu(regs);
    if (injects)
        handle_shim(regs);
    else
        handle_exit_of_new(regs);
    return 0;
}

/* The program for return probes where there are no session links. */
SEC("uretprobe")
int on_return(struct pt_regs *regs)
{
    stay_on_thread_stack(regs);
    handle_return(regs);
    return 0;
}

/*
 * The program for session links, which runs at both the entry and the return. Returning 1 at the entry
 * cancels the return probe, which saves the target a trap.
 */
SEC("uprobe")
int on_call_or_return(struct pt_regs *regs)
{
    stay_on_thread_stack(regs);
    if (is_entry(regs))
        return handle_call(regs) ? 0 : 1;
    handle_return(regs);
    return 0;
}

/* The arguments are (address, struct vm_unmapped_area_info). */
SEC("raw_tp/vm_unmapped_area")
int on_area(struct bpf_raw_tracepoint_args *context)
{
    on_area_found(context->args[0], (struct vm_unmapped_area_info *)context->args[1]);
    return 0;
}

/* The first argument is the address space whose resident size has changed. */
SEC("raw_tp/rss_stat")
int on_rss(struct bpf_raw_tracepoint_args *context)
{
    on_resident_size_changed((struct mm_struct *)context->args[0]);
    return 0;
}

SEC("perf_event")
int on_watchpoint(struct bpf_perf_event_data *context)
{
    on_word_stored(context->addr);
    return 0;
}

/* The arguments are (parent task, child task). */
SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *context)
{
    struct task_struct *task = (struct task_struct *)context->args[1];
    on_forked((struct task_struct *)context->args[0], task);
    on_created((__u64)task, BPF_CORE_READ(task, pid) == BPF_CORE_READ(task, tgid));
    return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(void *context __attribute__((unused)))
{
    on_image_replaced();
    return 0;
}

SEC("raw_tp/sched_process_exit")
int on_thread_exit(struct bpf_raw_tracepoint_args *context)
{
    on_thread_gone((struct task_struct *)context->args[0]);
    return 0;
}

/*
 * The arguments are (signal number, siginfo, action). On every supported kernel, this is the last tracepoint
 * at which a killed process still has its memory.
 */
SEC("raw_tp/signal_deliver")
int on_signal(struct bpf_raw_tracepoint_args *context)
{
    if (recording && signal_is_fatal((int)context->args[0], (struct k_sigaction *)context->args[2]))
        on_exiting();
    return 0;
}

/* The arguments are (call site, object, cache). */
SEC("raw_tp/kmem_cache_alloc")
int on_slab_alloc(struct bpf_raw_tracepoint_args *context)
{
    on_slab_object(context->args[1], context->args[2]);
    return 0;
}

/* The arguments are (page, order, flags). */
SEC("raw_tp/mm_page_alloc")
int on_page_alloc(struct bpf_raw_tracepoint_args *context)
{
    on_page_allocated(context->args[2]);
    return 0;
}

SEC("iter/task")
int list_tasks(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (task)
        list_task(context->meta->seq, task);
    return 0;
}

SEC("iter/task_file")
int list_descriptors(struct bpf_iter__task_file *context)
{
    struct task_struct *task = context->task;
    struct file *file = context->file;
    if (task && file)
        list_descriptor(context->meta->seq, task, context->fd, file);
    return 0;
}

/* It is attached to nothing. User space runs it, with the number of files in the batch as its argument. */
SEC("raw_tp")
int measure_tmpfs(struct bpf_raw_tracepoint_args *context)
{
    for (__u64 i = 0; i < TMPFS_BATCH_FILES && i < context->args[0]; i++)
        measure_tmpfs_file(i);
    return 0;
}
