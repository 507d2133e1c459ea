/* Whether a process has a torch that reports its GPU memory, and if not, why. */
#pragma once

#include "probe/sites.h"

/* In a job, the last that any process has is the one to tell of. */
enum torch_state {
    TORCH_ABSENT,
    TORCH_WITHOUT_CUDA,
    TORCH_WITH_CUDA,
    /* These have GPU memory that is not reported. */
    TORCH_TOO_OLD,
    TORCH_UNCACHED,
    TORCH_ASYNCHRONOUS,
    TORCH_PLUGGED,
};

struct torch {
    enum torch_state state;
    uint64_t backend_variable; /* the address of CUDACachingAllocator::allocator, or 0 */
};

struct module_finder *torch_finder_new(void);

/* Takes stock of one or more of the finder's modules. The sites borrow from those, and may be none. */
struct sites *torch_examine(struct torch *torch, const struct process *process, const GPtrArray *modules);

/* A library's constructors choose the back end, and the program can change it, so this is asked again. */
void torch_check_backend(struct torch *torch, const struct process *process);

/* Why it has reported nothing. */
const char *torch_no_data_reason(enum torch_state state);
