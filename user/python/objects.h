/* Strings and bytes in the target. They may be garbage by the time they are read, so all sizes are bounded.
 */
#pragma once

#include "python/interpreter.h"

#define STR_CHARACTERS_MAX 4096
#define BYTES_OBJECT_MAX (16U << 20)

/* Read from `copy` if BPF made one, and else from the process. */
struct object {
    uint64_t address;
    const uint8_t *copy;
    size_t copied_bytes;
};

/* UTF-8, with NULs and lone surrogates escaped; a longer text is cut and ends in "...". NULL if unreadable.
 */
char *read_str(const struct interpreter *python, struct object str);

/* NULL if unreadable or too long. */
GBytes *read_bytes(const struct interpreter *python, struct object bytes);
