/*
 * A few values in the comment of a recording's gzip header. They are enough to choose which old snapshots to
 * delete without decompressing any. Any thread may call these functions.
 */
#pragma once

#include "profile/snapshot.h"

/* Adding 16 to the window bits makes zlib use a gzip header. */
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

struct gzip_tag {
    char run[64];       /* the run's id */
    int64_t held_bytes; /* the memory use at the attach, plus the live bytes */
    int64_t oom_kills;  /* so far in the run */
};

/* Returns the text of the comment, which the caller frees. With `shows_gpu`, held_bytes is GPU memory. */
char *gzip_tag_write(const struct snapshot *snapshot, bool shows_gpu);

/* Reads a file's tag. Returns false if it cannot be read or has none, as before format version 5. */
bool gzip_tag_read(const char *path, struct gzip_tag *tag);
