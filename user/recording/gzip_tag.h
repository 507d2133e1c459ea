/* A few figures in the gzip header of a recording, by which a directory is thinned without unpacking it. */
#pragma once

#include "profile/snapshot.h"

/* What asks zlib for a gzip header. */
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

struct gzip_tag {
    char run[64];
    int64_t held_bytes, oom_kills;
};

char *gzip_tag_write(const struct snapshot *snapshot, bool shows_gpu);

/* False if the file has none, as before format version 5. */
bool gzip_tag_read(const char *path, struct gzip_tag *tag);
