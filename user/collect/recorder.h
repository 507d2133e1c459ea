/*
 * The recorder applies BPF's memory events to the ledger, and exports the ledger to snapshots. resync.h
 * checks it against the BPF maps, and pool_poll.h keeps its pools up to date. The caller of every function
 * here holds the collect lock.
 */
#pragma once

#include "base/message_queue.h"
#include "collect/image_accounts.h"
#include "collect/linecache.h"
#include "collect/native/native_frame.h"
#include "ledger/page_attribution.h"
#include "probe/bpf_handle.h"

struct recorder;

/* Never returns NULL. The first three arguments must outlive the recorder. */
struct recorder *recorder_new(struct bpf_handle *bpf, struct linecache *linecache,
                              struct message_queue *messages, struct bpf_settings settings);
/* Close all accounts first. */
void recorder_free(struct recorder *recorder);

/*
 * Starts to record the events of an image, which must outlive the accounts. The recorder owns the result
 * until recorder_close_accounts(). `label` becomes the top frame of the image's stacks.
 */
struct image_accounts *recorder_open_accounts(struct recorder *recorder, struct image *image,
                                              const char *label);
/* Drops the image's live memory, and frees the accounts. Its past totals move to the label `successor`. */
void recorder_close_accounts(struct recorder *recorder, struct image_accounts *accounts,
                             const char *successor);

/* Applies one event. `native` is the unwound stack of an allocation, or NULL. An event of an image that has
 * no accounts is ignored. */
void recorder_handle(struct recorder *recorder, const struct event_header *event,
                     const struct native_trace *native);

/*
 * These return the live allocation for a record of a BPF map, and add it first if it is new. They return NULL
 * if downsampling drops it, or if it is from before a pause. The accounts own the result.
 */
struct live_alloc *record_block(struct recorder *recorder, struct image_accounts *accounts, uint64_t address,
                                const struct block_record *record, const struct native_trace *native);
struct live_alloc *record_pool(struct recorder *recorder, struct image_accounts *accounts, uint64_t address,
                               const struct pool_record *record);

/* These tell the accounts that the image's allocator probes go out or come back. See heap_estimate.h. */
void recorder_pause(struct recorder *recorder, struct image_accounts *accounts, double slowdown);
void recorder_resume(struct image_accounts *accounts, bool is_burst);

/* Asks for the samples that the accounts have dropped to be deleted from the BPF maps. */
void recorder_request_resync(struct recorder *recorder);

/* Frees the stacks that neither the recorder nor `marks` refers to. Handle all earlier events first. */
void recorder_gc(struct recorder *recorder, struct marks *marks);
/* Returns whether a stack table is filling up, so that recorder_gc() should run early. */
bool recorder_wants_gc(const struct recorder *recorder);

/* Returns the level of page sampling: one page in 2^level is sampled. */
uint32_t recorder_page_level(const struct recorder *recorder);

/* Charges each sampled page to a stack. Call it after a page poll has been applied to all page trackers. */
struct growth_breakdown recorder_attribute_pages(struct recorder *recorder);

/* Returns the memory from before the attach that has left the job with processes that ended. */
struct ended_memory recorder_ended_memory(const struct recorder *recorder);

/* These call history_start() and history_tick() for the host's timelines and the GPUs'. */
void recorder_start(struct recorder *recorder, uint64_t now_ns);
void recorder_tick(struct recorder *recorder, uint64_t now_ns);

/* Returns the host's timelines, which the recorder owns. */
struct history *recorder_history(const struct recorder *recorder);

/* Returns the tracker that gets the events about resources. The recorder owns it, and the call needs no lock.
 */
struct resource_tracker *recorder_resources(const struct recorder *recorder);

/* Returns the estimated live bytes of all processes. */
uint64_t recorder_held(const struct recorder *recorder);
struct totals recorder_totals(const struct recorder *recorder);

/*
 * Fills in the snapshot's totals, entries and timelines, as of the last tick. With `with_labels`, each entry
 * carries the label of its process. The snapshot refers to the recorder's stacks.
 */
void recorder_export(struct recorder *recorder, struct snapshot *snapshot, bool with_labels);
/* Returns a new snapshot of the GPUs' memory, which the caller owns. GPUs must be watched. */
struct snapshot *recorder_export_gpus(struct recorder *recorder, const struct snapshot *host,
                                      bool with_labels);

/* Calls ledger_start_interval() for the host's ledger and the GPUs'. */
void recorder_start_interval(struct recorder *recorder);
