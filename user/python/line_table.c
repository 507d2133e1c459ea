#include "python/line_table.h"

#include <stdbool.h>

/* Line numbers are summed as unsigned values, so a corrupt table cannot cause a signed overflow. */

/* Up to 3.9, an entry is two bytes: an increment of the bytecode offset, and a signed line delta. */
static int32_t search_lnotab(const struct line_table *table, int32_t instruction)
{
    uint32_t line = table->first_line;
    int64_t offset = 0;
    for (size_t at = 0; at + 1 < table->bytes; at += 2) {
        offset += table->data[at];
        if (offset > 2 * (int64_t)instruction)
            break;
        line += (int8_t)table->data[at + 1];
    }
    return (int32_t)line;
}

/* In 3.10, an entry is two bytes: the length in bytes of a range of bytecode, and a signed line delta. */
static int32_t search_linetable(const struct line_table *table, int32_t instruction)
{
    const int8_t no_line = -128;
    uint32_t line = table->first_line;
    int64_t range_end = 0;
    for (size_t at = 0; at + 1 < table->bytes; at += 2) {
        int8_t step = (int8_t)table->data[at + 1];
        range_end += table->data[at];
        if (step != no_line)
            line += step;
        if (range_end > 2 * (int64_t)instruction)
            return step == no_line ? 0 : (int32_t)line;
    }
    return 0;
}

/*
 * Decodes CPython's signed varint. Each byte has six bits of the value, least significant first, and 0x40 if
 * another byte follows. The lowest bit of the value is its sign.
 */
static uint32_t signed_varint(const struct line_table *table, size_t at)
{
    uint32_t value = 0;
    for (unsigned shift = 0; at < table->bytes && shift < 32; shift += 6, at++) {
        value |= (uint32_t)(table->data[at] & 0x3f) << shift;
        if (!(table->data[at] & 0x40))
            break;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

/*
 * From 3.11, entries vary in length, and only an entry's first byte has the top bit set. Bits 3 to 6 of that
 * byte give the entry's form, and bits 0 to 2 give the number of code units that it covers, minus one.
 */
static int32_t search_locations(const struct line_table *table, int32_t instruction)
{
    enum {
        ONE_LINE = 10,
        NO_COLUMNS = 13,
        NO_LOCATION = 15
    };
    uint32_t line = table->first_line;
    int64_t range_end = 0;
    for (size_t at = 0; at < table->bytes; at++) {
        uint8_t head = table->data[at];
        if (!(head & 0x80))
            continue;
        unsigned form = head >> 3 & 15;
        if (form >= ONE_LINE && form < NO_COLUMNS)
            line += form - ONE_LINE;
        else if (form >= NO_COLUMNS && form < NO_LOCATION)
            line += signed_varint(table, at + 1);
        range_end += (head & 7) + 1;
        if (range_end > instruction)
            return form == NO_LOCATION ? 0 : (int32_t)line;
    }
    return 0;
}

int32_t line_of_instruction(const struct line_table *table, int32_t instruction)
{
    if (instruction < 0)
        return table->first_line;
    if (table->python_minor < 10)
        return search_lnotab(table, instruction);
    return table->python_minor == 10 ? search_linetable(table, instruction)
                                     : search_locations(table, instruction);
}
