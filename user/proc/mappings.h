/* Parses the text of /proc/PID/maps. Any thread may use it on text of its own. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/ranges.h"

/* One line of the file. `device` and `inode` are 0 for private anonymous memory. */
struct mapping {
    struct range range;
    uint64_t file_offset;
    dev_t device;
    uint64_t inode;
    const char *path;   /* points into the parsed text; empty if the mapping has no name */
    bool is_accessible; /* it is not PROT_NONE */
    bool is_executable, is_shared;
};

/*
 * Parses the line at `*text` into `mapping`, and advances `*text` to the next line. It overwrites the line's
 * newline with a NUL. Returns false at the end of the text, or at a line that is cut short.
 */
bool mappings_next(char **text, struct mapping *mapping);
