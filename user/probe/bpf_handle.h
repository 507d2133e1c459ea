/*
 * Loads the BPF programs, and gives access to their maps and global variables. Any thread may call these
 * functions between the load and the free.
 */
#pragma once

#include "events.h"
#include "probe/uprobe_links.h"

struct bpf_settings {
    uint32_t sample_interval; /* the mean number of allocated bytes between two samples */
    bool starts_dense; /* sampling starts more densely, and is thinned to `sample_interval` if the job is busy
                        */
    bool split_threads;
    bool follow_children;
    bool injects;
    bool unwinds; /* --native */
    bool watches_gpus;
    bool is_small_job;    /* see is_one_small_process() */
    bool has_watchpoints; /* load the program for hardware watchpoints */
    bool
        links_to_threads; /* use perf links, because the other kinds need a process to have its main thread */
};

struct bpf_handle;

/* Returns false and sets `error` if the kernel has no BTF. */
bool bpf_handle_check_btf(GError **error);

/* Loads the programs and attaches the tracepoints. Returns NULL and sets `error` on failure. */
struct bpf_handle *bpf_handle_load(struct bpf_settings settings, GError **error);
void bpf_handle_free(struct bpf_handle *bpf);
DEFINE_SCOPED(bpf_handle)

/* Returns one of the FAULT_COUNTERS counts of the whole machine's page faults. */
uint64_t bpf_handle_fault_count(const struct bpf_handle *bpf, unsigned counter);

/*
 * Turns the tracepoints that every page fault hits on or off, and returns whether they are now on. They start
 * on. Only the main thread may call it.
 */
bool bpf_handle_trace_faults(struct bpf_handle *bpf, bool is_wanted);

/* The handle owns the programs and the descriptor. */
const struct probe_programs *bpf_handle_probe_programs(const struct bpf_handle *bpf);
int bpf_handle_ring_fd(const struct bpf_handle *bpf);

/* What probe/inventory needs. The handle owns all of it. */
struct inventory_programs {
    struct bpf_link *tasks, *descriptors; /* iterators */
    struct bpf_program *measure_tmpfs;
    struct tmpfs_record *tmpfs_batch;
    struct bpf_program *on_open, *on_fill; /* not attached */
};

struct inventory_programs bpf_handle_inventory_programs(const struct bpf_handle *bpf);

/* These return the capacities of the ring buffer and of the maps of live blocks. */
uint32_t bpf_handle_ring_bytes(const struct bpf_handle *bpf);
uint32_t bpf_handle_blocks_max(const struct bpf_handle *bpf);
uint32_t bpf_handle_gpu_blocks_max(const struct bpf_handle *bpf);

/* BPF records no memory until this is turned on, so that no call is seen by only some of its probes. */
void bpf_handle_set_recording(struct bpf_handle *bpf, bool recording);

/* Each step of these levels halves the share of blocks, pools or pages that BPF samples. */
void bpf_handle_set_block_downsampling(struct bpf_handle *bpf, uint32_t downsampling);
void bpf_handle_set_pool_downsampling(struct bpf_handle *bpf, uint32_t downsampling);
void bpf_handle_set_gpu_downsampling(struct bpf_handle *bpf, uint32_t downsampling);
void bpf_handle_set_page_level(struct bpf_handle *bpf, uint32_t level);

/* These set and return the density at which blocks are sampled; see sampler.h. A shim must be told
 * separately. */
void bpf_handle_set_block_density(struct bpf_handle *bpf, uint32_t density);
uint32_t bpf_handle_block_density(const struct bpf_handle *bpf);

/* Makes BPF give every stack and code object a new id from now on, and send it again. */
void bpf_handle_reset_ids(struct bpf_handle *bpf);

/* Lets BPF wake the ring buffer's reader again. Call it before each read. */
void bpf_handle_expect_wakeup(struct bpf_handle *bpf);

/* These read and increment a count of what could not be recorded. */
uint64_t bpf_handle_losses(const struct bpf_handle *bpf, enum kernel_loss loss);
void bpf_handle_count_loss(struct bpf_handle *bpf, enum kernel_loss loss);

/* Returns the allocations minus the frees of one size class; see size_classes.h. */
int64_t bpf_handle_chunks_gained(const struct bpf_handle *bpf, uint32_t class);

/* Returns a process's slot, which is memory shared with BPF and can change at any time. */
volatile struct process_slot *bpf_handle_slot(const struct bpf_handle *bpf, uint32_t slot);
uint64_t bpf_handle_counter(const struct bpf_handle *bpf, uint32_t slot, enum probe_counter counter);

/* Returns whether the slot has this image, and the image runs. The answer is newer than the events. */
bool bpf_handle_image_is_running(const struct bpf_handle *bpf, uint32_t slot, uint32_t image);

/* BPF records the allocations of a slot's image only while that image is the enabled one. 0 enables none. */
void bpf_handle_set_enabled_image(struct bpf_handle *bpf, uint32_t slot, uint32_t image);
uint32_t bpf_handle_enabled_image(const struct bpf_handle *bpf, uint32_t slot);

/* Returns a number for a new image in the slot. */
uint32_t bpf_handle_new_image_number(struct bpf_handle *bpf, uint32_t slot);

/*
 * Makes BPF follow a running process, sets `image` to its number, and returns its slot. On failure it returns
 * 0, and errno is EEXIST if BPF follows the process already, or something else if no slot is free.
 */
uint32_t bpf_handle_adopt(struct bpf_handle *bpf, struct image_start start, uint32_t *image);

bool bpf_handle_follows(const struct bpf_handle *bpf, uint32_t pid);

/* Clears the slot of a process that has gone, and frees it for another. No thread may still use the slot. */
void bpf_handle_release_slot(struct bpf_handle *bpf, uint32_t slot);

/* Returns whether the code object of this event has not been freed yet. */
bool bpf_handle_code_is_alive(const struct bpf_handle *bpf, const struct code_summary *code);

/* Returns the program to attach to a watchpoint's perf event. The handle owns the descriptor. */
int bpf_handle_watchpoint_program_fd(const struct bpf_handle *bpf);

/* BPF reports only the watchpoints that are in its map. Adding one returns false and sets errno on failure.
 */
bool bpf_handle_add_watchpoint(struct bpf_handle *bpf, const struct map_key *key,
                               const struct watchpoint_record *record);
void bpf_handle_delete_watchpoint(struct bpf_handle *bpf, const struct map_key *key);

/* Gets one record of a map, and returns whether the map should keep it. */
typedef bool record_visitor(void *context, const struct map_key *key, const void *record);

/* These visit each struct block_record or pool_record. They return false if they could not read the whole
 * map. */
bool bpf_handle_visit_blocks(struct bpf_handle *bpf, record_visitor *visit, void *context);
bool bpf_handle_visit_gpu_blocks(struct bpf_handle *bpf, record_visitor *visit, void *context);
bool bpf_handle_visit_pools(struct bpf_handle *bpf, record_visitor *visit, void *context);

/* Visits the blocks that malloc mapped; each record is a block's end, as a uint64_t. It also returns false if
 * the map has ever been full. */
bool bpf_handle_visit_mapped_blocks(struct bpf_handle *bpf, record_visitor *visit, void *context);
