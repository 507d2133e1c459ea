/*
 * The unwinder thread turns copied native stacks into frames, in the order in which they were submitted. It
 * parses ELF and DWARF as it meets new files, which is why this work is kept off the event thread.
 */
#pragma once

#include "collect/native/code_map.h"
#include "probe/image.h"

struct unwinder;

/* Never returns NULL. No thread runs until unwinder_start(). These three are for the main thread. */
struct unwinder *unwinder_new(void);
void unwinder_start(struct unwinder *unwinder);
/* Close all its maps first. It drops the stacks that wait, and finishes the one that it is unwinding. */
void unwinder_free(struct unwinder *unwinder);

/* Returns an empty code map for a process. `unloads` is the counter in its BPF slot. It never blocks. */
struct code_map *unwinder_open_map(struct unwinder *unwinder, struct image *image,
                                   const volatile uint32_t *unloads);
/* Frees the map, which may be NULL, after the stacks that were submitted for it. It never blocks. */
void unwinder_close_map(struct unwinder *unwinder, struct code_map *map);
/* Lists the process's libraries again. It waits for the unwinder, so the collect lock must not be held. */
void unwinder_refresh_map(struct unwinder *unwinder, struct code_map *map);

struct unwind_request;

/* Copies the event, and returns a request that the caller must free. The image must have a plan. The caller
 * holds the collect lock. */
struct unwind_request *unwinder_submit(struct unwinder *unwinder, const struct native_event *event,
                                       size_t bytes, const struct image *image, struct code_map *map);
/* Returns NULL until the stack has been unwound. The request owns the result. */
const struct native_trace *unwind_request_result(const struct unwind_request *request);
/* Accepts NULL, and a request that is not finished. */
void unwind_request_free(struct unwind_request *request);

/* Returns an eventfd that is signalled whenever the unwinder runs out of work. The unwinder owns it. */
int unwinder_idle_fd(const struct unwinder *unwinder);
/* Waits until the unwinder runs out of work, or the time has passed. The collect lock must not be held. */
void unwinder_wait(struct unwinder *unwinder, gint64 timeout_us);
