/*
 * Finds the functions through which PyTorch's allocator reports GPU memory, and explains why a process will
 * report none. This module only reads the process. A struct torch is for one thread at a time.
 */
#pragma once

#include "probe/sites.h"

/* The order matters: a job is described by the highest state that any of its processes has. */
enum torch_state {
    TORCH_ABSENT,
    TORCH_WITHOUT_CUDA,
    TORCH_WITH_CUDA, /* or with ROCm or XPU */
    /* In the states below, torch may hold GPU memory that it does not report. */
    TORCH_TOO_OLD,      /* its reporting function has no totals */
    TORCH_UNCACHED,     /* PYTORCH_NO_CUDA_MEMORY_CACHING is set */
    TORCH_ASYNCHRONOUS, /* it uses the cudaMallocAsync back end */
    TORCH_PLUGGABLE,    /* it uses a pluggable allocator */
};

struct torch {
    enum torch_state state;
    uint64_t backend_variable; /* the address of CUDACachingAllocator::allocator, or 0 */
};

/* Returns a module finder for torch's libraries. The caller owns it. */
struct module_finder *torch_finder_new(void);

/*
 * Fills in `torch` from the modules that the finder found, of which there must be at least one. Returns the
 * sites to probe, in the `cold` array, which may be empty. The caller owns the result, and the modules must
 * outlive it. This reads ELF files, so it must not be called under the collect lock.
 */
struct sites *torch_examine(struct torch *torch, const struct process *process, const GPtrArray *modules);

/*
 * Reads which allocator back end the process uses, and updates `torch->state` if that one reports nothing.
 * Call it again from time to time: the library's constructors choose the back end after it is loaded, and the
 * program can replace it later.
 */
void torch_check_backend(struct torch *torch, const struct process *process);

/* Returns a static sentence that tells the user why a job in this state has reported no GPU memory. */
const char *torch_no_data_reason(enum torch_state state);
