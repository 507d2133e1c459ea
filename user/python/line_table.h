/*
 * Maps a bytecode position to a source line, by decoding a code object's co_linetable (co_lnotab up to 3.9).
 * The table comes from the target, so any bytes are safe to pass.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct line_table {
    unsigned python_minor; /* selects the format, which changed in 3.10 and in 3.11 */
    int32_t first_line;    /* co_firstlineno */
    const uint8_t *data;
    size_t bytes;
};

/*
 * Returns the line of an instruction, whose position is counted in 2-byte code units. Returns 0 where CPython
 * reports None, and the first line for a negative position, which means that the code has not started. Any
 * thread may call it.
 */
int32_t line_of_instruction(const struct line_table *table, int32_t instruction);
