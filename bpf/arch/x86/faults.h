/* The programs that see page faults on x86-64. User space finds them by the ending of their names. */
#pragma once

#include "../../pages.h"

/* The arguments of both tracepoints are (address, registers, error code). */
static __always_inline void handle_fault(struct bpf_raw_tracepoint_args *context)
{
    struct process_slot *process = count_fault();
    /* The bits are those of the kernel's enum x86_pf_error_code. */
    __u64 error_code = context->args[2];
    if (process)
        on_page_fault(process, context->args[0], error_code & 1, error_code >> 1 & 1);
}

SEC("raw_tp/page_fault_user")
int on_user_fault(struct bpf_raw_tracepoint_args *context)
{
    handle_fault(context);
    return 0;
}

/* The kernel faults on user memory when, for example, read(2) fills a new buffer. */
SEC("raw_tp/page_fault_kernel")
int on_kernel_fault(struct bpf_raw_tracepoint_args *context)
{
    /*
     * With page faults disabled nothing gets mapped. Such a fault may even come from one of these programs
     * reading the target.
     */
    if (is_user_address(context->args[0]) && !bpf_get_current_task_btf()->pagefault_disabled)
        handle_fault(context);
    return 0;
}
