/* All that depends on the processor. x86.c is the one implementation. */
#pragma once

#include "target/binary.h"
#include "target/process.h"

extern const uint16_t machine_elf_type;

/* glibc's offset of `specific` in struct pthread, for versions that do not publish it in libc. */
extern const uint32_t machine_pthread_key_blocks;

/* The system call that the kernel's return trampoline makes, from Linux 6.11. */
extern const uint32_t machine_uretprobe_syscall;

/* The dynamic loader sets the thread pointer once it has mapped every library, and before it runs any. */
bool machine_syscall_sets_thread_pointer(uint64_t number, uint64_t first_argument);

bool machine_has_shadow_stack(const struct process *process);

/* What a probe must still find as it was at the function's entry. */
struct probe_needs {
    unsigned arguments; /* how many, from the first */
    bool stack_pointer; /* for a return probe */
    bool ignores_null;  /* calls whose first argument is NULL need not be seen */
};

struct probe_point {
    uint64_t offset; /* from the function's entry */
    bool emulated;   /* else the kernel single-steps it, at about ten times the cost */
};

/* The cheapest place that each call passes exactly once. `code` is the function, or the start of it. */
struct probe_point machine_probe_point(const uint8_t *code, size_t bytes, struct probe_needs needs);

/* What a function refers to, as arrays of uint64_t addresses without repeats. */
struct references {
    GArray *calls; /* functions that it calls directly */
    GArray *data;  /* fixed addresses that it loads or stores */
};

/* Follows the function's branches, so it needs no symbol; it stops at a jump to an exported function. */
struct references *machine_references(const struct binary *binary, uint64_t function);
void references_free(struct references *references);
DEFINE_SCOPED(references)
