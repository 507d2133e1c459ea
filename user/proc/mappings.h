/* The text of /proc/PID/maps. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/ranges.h"

struct mapping {
    struct range range;
    uint64_t file_offset;
    dev_t device;
    uint64_t inode;
    const char *path; /* in the text; empty if there is none */
    bool is_accessible, is_executable, is_shared;
};

/* Cuts up the text as it goes. False at its end. */
bool mappings_next(char **text, struct mapping *mapping);
