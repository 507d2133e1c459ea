/* The BPF programs and their maps, loaded into the kernel. */
#pragma once

#include "capture/links.h"
#include "events.h"

struct kernel_settings {
    uint32_t sample_interval;
    bool split_threads;
};

struct kernel;

struct kernel *kernel_load(struct kernel_settings settings, GError **error);
void kernel_free(struct kernel *kernel);
DEFINE_SCOPED(kernel)

const struct probe_programs *kernel_probe_programs(const struct kernel *kernel);
int kernel_ring_fd(const struct kernel *kernel);

/* Nothing is recorded until this is on, so that no call is seen by only some of its probes. */
void kernel_set_recording(struct kernel *kernel, bool recording);
void kernel_set_pool_thinning(struct kernel *kernel, uint32_t thinning);

/* From now on every stack gets a new id, and is sent again. */
void kernel_renew_stack_ids(struct kernel *kernel);

/* Lets the programs wake the ring's reader again. */
void kernel_expect_wakeup(struct kernel *kernel);

uint64_t kernel_losses(const struct kernel *kernel, enum kernel_loss loss);
bool kernel_saw_allocation(const struct kernel *kernel);

bool kernel_watch(struct kernel *kernel, pid_t pid, const struct watched_process *process, GError **error);

/* All zero if the PID is not watched. */
struct watched_process kernel_watched(const struct kernel *kernel, pid_t pid);

bool kernel_code_is_alive(const struct kernel *kernel, const struct code_summary *code);

/* Gets a struct block_record or pool_record, and returns whether the map should keep it. */
typedef bool record_visitor(void *context, const struct place *place, const void *record);

/* These return false if they could not read the whole map. */
bool kernel_visit_blocks(struct kernel *kernel, record_visitor *visit, void *context);
bool kernel_visit_pools(struct kernel *kernel, record_visitor *visit, void *context);
