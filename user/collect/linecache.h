/* The source text of blamed lines, read in a thread of its own, since a file system can hang. */
#pragma once

#include "probe/image.h"
#include "profile/snapshot.h"

struct linecache;

struct linecache *linecache_new(void);
/* Does not wait for a read that hangs. */
void linecache_free(struct linecache *linecache);

/* Asks for a frame's line as this image sees it, unless it has been asked for. One thread at a time. */
void linecache_request(struct linecache *linecache, const struct frame *frame, struct image *image);

/* Gives the timelines their text, after a short wait for what is still being read. */
void linecache_fill(struct linecache *linecache, struct snapshot *snapshot);

/* Marks the frames that are still to be read, and forgets the text of all that are not marked. */
void linecache_gc(struct linecache *linecache, struct marks *marks);
