/* The BPF programs and their maps, loaded into the kernel. */
#pragma once

#include "probe/uprobe_links.h"
#include "events.h"

struct kernel_settings {
    uint32_t sample_interval;
    bool split_threads;
    bool follow_children;
    bool injects;
    bool unwinds, watches_gpus;
    bool links_to_threads; /* as perf links do; the others need a process to have its main thread */
};

struct kernel;

bool kernel_check_btf(GError **error);

struct kernel *kernel_load(struct kernel_settings settings, GError **error);
void kernel_free(struct kernel *kernel);
DEFINE_SCOPED(kernel)

const struct probe_programs *kernel_probe_programs(const struct kernel *kernel);
int kernel_ring_fd(const struct kernel *kernel);
uint32_t kernel_ring_bytes(const struct kernel *kernel);
uint32_t kernel_blocks_max(const struct kernel *kernel);
uint32_t kernel_gpu_blocks_max(const struct kernel *kernel);

/* Nothing is recorded until this is on, so that no call is seen by only some of its probes. */
void kernel_set_recording(struct kernel *kernel, bool recording);
void kernel_set_block_thinning(struct kernel *kernel, uint32_t thinning);
void kernel_set_pool_thinning(struct kernel *kernel, uint32_t thinning);
void kernel_set_gpu_thinning(struct kernel *kernel, uint32_t thinning);
void kernel_set_page_level(struct kernel *kernel, uint32_t level);

/* From now on every stack and code object gets a new id, and is sent again. */
void kernel_renew_ids(struct kernel *kernel);

/* Lets the programs wake the ring's reader again. */
void kernel_expect_wakeup(struct kernel *kernel);

uint64_t kernel_losses(const struct kernel *kernel, enum kernel_loss loss);
void kernel_count_loss(struct kernel *kernel, enum kernel_loss loss);

/* See size_classes.h. */
int64_t kernel_chunks_gained(const struct kernel *kernel, uint32_t class);

/* Shared with BPF, which changes it at any time. */
volatile struct watched_process *kernel_slot(const struct kernel *kernel, uint32_t slot);
uint64_t kernel_toll(const struct kernel *kernel, uint32_t slot, enum toll toll);
uint32_t kernel_new_image_number(struct kernel *kernel, uint32_t slot);

/* Makes a process one of the job, and returns its slot. 0 if it is one already, or none is free: see errno.
 */
uint32_t kernel_adopt(struct kernel *kernel, struct image_start start, uint32_t *image);

bool kernel_follows(const struct kernel *kernel, uint32_t pid);

/* Once its process has gone. */
void kernel_release_slot(struct kernel *kernel, uint32_t slot);

bool kernel_code_is_alive(const struct kernel *kernel, const struct code_summary *code);

/* Gets a struct block_record or pool_record, and returns whether the map should keep it. */
typedef bool record_visitor(void *context, const struct place *place, const void *record);

/* These return false if they could not read the whole map. */
bool kernel_visit_blocks(struct kernel *kernel, record_visitor *visit, void *context);
bool kernel_visit_gpu_blocks(struct kernel *kernel, record_visitor *visit, void *context);
bool kernel_visit_pools(struct kernel *kernel, record_visitor *visit, void *context);

/* Its records are the ends of the blocks, as uint64_t. It also returns false if the map has ever been full.
 */
bool kernel_visit_mapped_blocks(struct kernel *kernel, record_visitor *visit, void *context);
