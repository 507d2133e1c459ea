/* Turns BPF's events into the ledger, and keeps that true to the kernel's maps. One thread at a time. */
#pragma once

#include "base/message_queue.h"
#include "collect/image_accounts.h"
#include "collect/linecache.h"
#include "ledger/page_attribution.h"
#include "probe/bpf_handle.h"

struct recorder;

/* Borrows all three. */
struct recorder *recorder_new(struct bpf_handle *bpf, struct linecache *linecache,
                              struct message_queue *messages, struct bpf_settings settings);
/* After all books are closed. */
void recorder_free(struct recorder *recorder);

/* Borrows the image until the books are closed. `label` is their root in the profile. */
struct image_accounts *recorder_open_accounts(struct recorder *recorder, struct image *image,
                                              const char *label);
/* Releases all that they hold. Their history goes to the root `heir`. */
void recorder_close_accounts(struct recorder *recorder, struct image_accounts *accounts,
                             const char *successor);

void recorder_handle(struct recorder *recorder, const struct event *event);

/* Whether so many pools are new that the last poll is out of date. */
bool recorder_wants_poll(const struct recorder *recorder);
void recorder_poll_pools(struct recorder *recorder);

/* Rebuilds what is held from the kernel's maps. All events up to `consumed_ns` must have been handled. */
void recorder_resync(struct recorder *recorder, uint64_t consumed_ns, bool has_losses);

/* Whether the maps hold records that are of no more use, which an audit deletes. */
bool recorder_wants_resync(const struct recorder *recorder);

/* Whether that audit cannot wait, since the map of blocks is nearly full. */
bool recorder_is_nearly_full(const struct recorder *recorder);

/* Drops the stacks that neither it nor `marks` has a use for. All events so far must have been handled. */
void recorder_gc(struct recorder *recorder, struct marks *marks);
bool recorder_wants_gc(const struct recorder *recorder);

uint32_t recorder_page_level(const struct recorder *recorder);

/* After a survey has been applied to the books' spaces. */
struct growth_breakdown recorder_attribute_pages(struct recorder *recorder);

struct ended_memory recorder_ended_memory(const struct recorder *recorder);

/* As history_start and history_tick. */
void recorder_start(struct recorder *recorder, uint64_t now_ns);
void recorder_tick(struct recorder *recorder, uint64_t now_ns);

struct history *recorder_history(const struct recorder *recorder);

uint64_t recorder_held(const struct recorder *recorder);
struct totals recorder_totals(const struct recorder *recorder);

/* Fills in the totals, the entries and the timelines, as of the history's last tick. */
void recorder_export(struct recorder *recorder, struct snapshot *snapshot, bool with_labels);
struct snapshot *recorder_export_gpus(struct recorder *recorder, const struct snapshot *host,
                                      bool with_labels);

/* As ledger_start_interval. */
void recorder_start_interval(struct recorder *recorder);
