/*
 * Reads str and bytes objects from the target. An object may have been freed by the time it is read, so every
 * size is bounded. python/interpreter.h gives the threading rule.
 */
#pragma once

#include "python/interpreter.h"

#define STR_CHARACTERS_MAX 4096
#define BYTES_OBJECT_MAX (16U << 20)

/*
 * An object to read. If `copied_bytes` is not 0, it is read from `copy`, which BPF made. Otherwise it is read
 * from the process.
 */
struct object {
    uint64_t address;
    const uint8_t *copy;
    size_t copied_bytes;
};

/*
 * Returns the text of a str as UTF-8, or NULL if it cannot be read. The caller frees it with g_free(). NULs
 * and lone surrogates are written as \uXXXX. A text of more than STR_CHARACTERS_MAX characters is truncated
 * and ends in "...".
 */
char *read_str(const struct interpreter *python, struct object str);

/*
 * Returns the contents of a bytes object, or NULL if it cannot be read or is longer than BYTES_OBJECT_MAX.
 * The caller owns the result.
 */
GBytes *read_bytes(const struct interpreter *python, struct object bytes);
