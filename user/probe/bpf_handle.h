/* The BPF programs and their maps, loaded into the kernel. */
#pragma once

#include "events.h"
#include "probe/uprobe_links.h"

struct bpf_settings {
    uint32_t sample_interval;
    bool split_threads;
    bool follow_children;
    bool injects;
    bool unwinds, watches_gpus;
    bool links_to_threads; /* as perf links do; the others need a process to have its main thread */
};

struct bpf_handle;

bool bpf_handle_check_btf(GError **error);

struct bpf_handle *bpf_handle_load(struct bpf_settings settings, GError **error);
void bpf_handle_free(struct bpf_handle *bpf);
DEFINE_SCOPED(bpf_handle)

const struct probe_programs *bpf_handle_probe_programs(const struct bpf_handle *bpf);
int bpf_handle_ring_fd(const struct bpf_handle *bpf);
uint32_t bpf_handle_ring_bytes(const struct bpf_handle *bpf);
uint32_t bpf_handle_blocks_max(const struct bpf_handle *bpf);
uint32_t bpf_handle_gpu_blocks_max(const struct bpf_handle *bpf);

/* Nothing is recorded until this is on, so that no call is seen by only some of its probes. */
void bpf_handle_set_recording(struct bpf_handle *bpf, bool recording);
void bpf_handle_set_block_downsampling(struct bpf_handle *bpf, uint32_t downsampling);
void bpf_handle_set_pool_downsampling(struct bpf_handle *bpf, uint32_t downsampling);
void bpf_handle_set_gpu_downsampling(struct bpf_handle *bpf, uint32_t downsampling);
void bpf_handle_set_page_level(struct bpf_handle *bpf, uint32_t level);

/* From now on every stack and code object gets a new id, and is sent again. */
void bpf_handle_reset_ids(struct bpf_handle *bpf);

/* Lets the programs wake the ring's reader again. */
void bpf_handle_expect_wakeup(struct bpf_handle *bpf);

uint64_t bpf_handle_losses(const struct bpf_handle *bpf, enum kernel_loss loss);
void bpf_handle_count_loss(struct bpf_handle *bpf, enum kernel_loss loss);

/* See size_classes.h. */
int64_t bpf_handle_chunks_gained(const struct bpf_handle *bpf, uint32_t class);

/* Shared with BPF, which changes it at any time. */
volatile struct watched_process *bpf_handle_slot(const struct bpf_handle *bpf, uint32_t slot);
uint64_t bpf_handle_counter(const struct bpf_handle *bpf, uint32_t slot, enum probe_counter counter);
uint32_t bpf_handle_new_image_number(struct bpf_handle *bpf, uint32_t slot);

/* Makes a process one of the job, and returns its slot. 0 if it is one already, or none is free: see errno.
 */
uint32_t bpf_handle_adopt(struct bpf_handle *bpf, struct image_start start, uint32_t *image);

bool bpf_handle_follows(const struct bpf_handle *bpf, uint32_t pid);

/* Once its process has gone. */
void bpf_handle_release_slot(struct bpf_handle *bpf, uint32_t slot);

bool bpf_handle_code_is_alive(const struct bpf_handle *bpf, const struct code_summary *code);

/* Gets a struct block_record or pool_record, and returns whether the map should keep it. */
typedef bool record_visitor(void *context, const struct map_key *key, const void *record);

/* These return false if they could not read the whole map. */
bool bpf_handle_visit_blocks(struct bpf_handle *bpf, record_visitor *visit, void *context);
bool bpf_handle_visit_gpu_blocks(struct bpf_handle *bpf, record_visitor *visit, void *context);
bool bpf_handle_visit_pools(struct bpf_handle *bpf, record_visitor *visit, void *context);

/* Its records are the ends of the blocks, as uint64_t. It also returns false if the map has ever been full.
 */
bool bpf_handle_visit_mapped_blocks(struct bpf_handle *bpf, record_visitor *visit, void *context);
