/*
 * The source text of the lines that allocate. The files are read on a thread of their own, because a file
 * system can hang. The cache has its own lock.
 */
#pragma once

#include "probe/image.h"
#include "profile/snapshot.h"

struct linecache;

/* Never returns NULL. The thread starts with the first request. */
struct linecache *linecache_new(void);
/* Does not wait for a read that hangs. */
void linecache_free(struct linecache *linecache);

/*
 * Asks for a frame's line, as the image's process would read it, unless it was asked for before. `frame` may
 * be NULL. Past 65,536 lines, requests are ignored. The caller holds the collect lock.
 */
void linecache_request(struct linecache *linecache, const struct frame *frame, struct image *image);

/* Copies the text of each timeline's line into the snapshot. It waits up to a quarter of a second for lines
 * that are still being read, so the collect lock must not be held. */
void linecache_fill(struct linecache *linecache, struct snapshot *snapshot);

/* Returns a copy of one frame's text, which the caller frees, or NULL if it has not been read. */
char *linecache_text(struct linecache *linecache, const struct frame *frame);

/* The same, but waits up to 50 ms for a line that has just been requested. Call it without the collect lock.
 */
char *linecache_await_text(struct linecache *linecache, const struct frame *frame);

/* Marks the frames whose lines are still to be read, and then forgets the text of all unmarked frames. */
void linecache_gc(struct linecache *linecache, struct marks *marks);
