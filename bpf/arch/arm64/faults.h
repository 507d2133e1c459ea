/*
 * The program that sees page faults on arm64. There is no tracepoint for them, so user space attaches it to
 * perf's software event on every processor. That event gives the address, but not the cause of the fault.
 */
#pragma once

#include "../../pages.h"

/* The hardware ignores the top byte of an address. */
#define UNTAGGED_MASK ((1ULL << 56) - 1)

/* Returns whether an instruction is one of the loads. Any other instruction that faults is taken to write. */
static __always_inline bool only_reads(__u32 code)
{
    bool has_load_bit = code >> 22 & 1, is_vector = code >> 26 & 1;
    if ((code & 0x3b200c00) == 0x38200000) /* atomic operations */
        return false;
    if ((code & 0x3a000000) == 0x38000000) /* one register; bit 23 alone marks a load that extends the sign */
        return has_load_bit || (!is_vector && code >> 23 & 1);
    if ((code & 0x3fa00000) == 0x08a00000) /* compare and swap */
        return false;
    if ((code & 0x1a000000) == 0x08000000) /* pairs, exclusive and ordered accesses, and vector structures */
        return has_load_bit;
    bool is_literal = (code & 0x3b000000) == 0x18000000, is_sve = (code & 0x9e000000) == 0x84000000;
    return is_literal || (is_sve && code >> 29 != 7);
}

/* The instruction can be the kernel's, as when read(2) fills a new buffer. */
static __always_inline bool is_write_at(__u64 program_counter)
{
    __u32 code = 0;
    /* The instruction cannot be read if fetching it is what faulted. */
    bool is_read = is_user_address(program_counter)
                       ? read_user(&code, sizeof(code), program_counter)
                       : bpf_probe_read_kernel(&code, sizeof(code), (const void *)program_counter) == 0;
    return is_read && !only_reads(code);
}

/* The kernel raises the event only for a fault that it will handle, so reads from here do not raise it again.
 */
SEC("perf_event")
int on_any_fault(struct bpf_perf_event_data *context)
{
    struct process_slot *process = count_fault();
    __u64 address = context->addr, program_counter = context->regs[PERF_PROGRAM_COUNTER];
    if (!process || !is_user_address(address))
        return 0;
    address &= UNTAGGED_MASK;
    __u8 byte;
    on_page_fault(process, address, read_user(&byte, sizeof(byte), address), is_write_at(program_counter));
    return 0;
}
