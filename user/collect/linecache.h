/* The source text of blamed lines, read in a thread of its own, since a file system can hang. */
#pragma once

#include "probe/image.h"
#include "profile/snapshot.h"

struct sources;

struct sources *sources_new(void);
/* Does not wait for a read that hangs. */
void sources_free(struct sources *sources);

/* Asks for a frame's line as this image sees it, unless it has been asked for. One thread at a time. */
void sources_request(struct sources *sources, const struct frame *frame, struct image *image);

/* Gives the timelines their text, after a short wait for what is still being read. */
void sources_fill(struct sources *sources, struct snapshot *snapshot);

/* Marks the frames that are still to be read, and forgets the text of all that are not marked. */
void sources_tidy(struct sources *sources, struct marks *marks);
