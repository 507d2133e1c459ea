/* Turns BPF's events into the ledger, and keeps that true to the kernel's maps. One thread at a time. */
#pragma once

#include "capture/image.h"
#include "capture/kernel.h"
#include "profile/snapshot.h"

struct recorder;

struct recorder *recorder_new(struct kernel *kernel, struct kernel_settings settings);
void recorder_free(struct recorder *recorder);

/* Borrows the image until it is removed. Removing it releases all that it held. */
void recorder_add_image(struct recorder *recorder, const struct image *image);
void recorder_remove_image(struct recorder *recorder, const struct image *image);

void recorder_handle(struct recorder *recorder, const struct event *event);

/* Whether so many pools are new that the last poll is out of date. */
bool recorder_wants_poll(const struct recorder *recorder);
void recorder_poll_pools(struct recorder *recorder);

/* Rebuilds what is held from the kernel's maps. The ring must have been drained first. */
void recorder_audit(struct recorder *recorder);

/* Whether the maps hold records that are of no more use, which an audit deletes. */
bool recorder_wants_audit(const struct recorder *recorder);

struct totals recorder_totals(const struct recorder *recorder);
GArray *recorder_entries(const struct recorder *recorder);
