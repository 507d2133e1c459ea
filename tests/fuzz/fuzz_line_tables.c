/*
 * Fuzzes the decoder of CPython's line tables. Each input is used in two ways. It is decoded as a raw table
 * in each of the three formats. It is also read as a list of spans, which are encoded in each format and must
 * decode to the same lines.
 */
#include "fuzz.h"

#include "python/line_table.h"

struct header {
    int32_t first_line, instruction;
};

/* Consecutive instructions that are on one line. */
struct span {
    uint8_t instructions; /* encodes their count, from 1 to 8, and whether they have a line */
    int8_t steps[2];      /* their product is the line delta */
};

static unsigned span_instructions(const struct span *span)
{
    return span->instructions % 8 + 1;
}

static bool has_line(const struct span *span, unsigned minor)
{
    return minor < 10 || span->instructions < 0xe0;
}

static int32_t span_step(const struct span *span)
{
    return span->steps[0] * span->steps[1];
}

static void append(GByteArray *table, unsigned byte)
{
    g_byte_array_append(table, &(uint8_t){byte}, 1);
}

/*
 * A line delta that does not fit in one entry is split over entries that cover no bytecode. Appends those,
 * and returns the remainder for the last entry.
 */
static int32_t append_long_step(GByteArray *table, int32_t step)
{
    while (abs(step) > INT8_MAX) {
        int32_t part = CLAMP(step, -INT8_MAX, INT8_MAX);
        append(table, 0);
        append(table, part);
        step -= part;
    }
    return step;
}

static void append_lnotab(GByteArray *table, const struct span *span)
{
    int32_t rest = append_long_step(table, span_step(span));
    g_byte_array_append(table, (uint8_t[]){0, rest, 2 * span_instructions(span), 0}, 4);
}

static void append_linetable(GByteArray *table, const struct span *span)
{
    int32_t rest = has_line(span, 10) ? append_long_step(table, span_step(span)) : INT8_MIN;
    append(table, 2 * span_instructions(span));
    append(table, rest);
}

static void append_location(GByteArray *table, const struct span *span)
{
    int32_t step = span_step(span);
    unsigned form = !has_line(span, 11) ? 15 : step < 0 || step > 2 ? 13 : 10 + step;
    append(table, 0x80 | form << 3 | (span_instructions(span) - 1));
    if (form < 13)
        g_byte_array_append(table, (uint8_t[]){4, 20}, 2); /* its columns */
    for (unsigned rest = form == 13 ? abs(step) << 1 | (step < 0) : 0; rest; rest >>= 6)
        append(table, rest % 64 | (rest >= 64) << 6);
}

static void check_written(unsigned minor, int32_t first_line, const struct span *spans, size_t count)
{
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    for (size_t i = 0; i < count; i++)
        (minor < 10 ? append_lnotab : minor == 10 ? append_linetable : append_location)(bytes, &spans[i]);
    struct line_table table = {minor, first_line, bytes->data, bytes->len};
    uint32_t line = first_line;
    int32_t start = 0;
    for (const struct span *span = spans; span < spans + count; span++) {
        line += has_line(span, minor) ? span_step(span) : 0;
        int32_t expected = has_line(span, minor) ? (int32_t)line : 0;
        require(line_of_instruction(&table, start) == expected);
        start += (int32_t)span_instructions(span);
        require(line_of_instruction(&table, start - 1) == expected);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct header header;
    if (!take_header(&data, &bytes, &header, sizeof(header)))
        return 0;
    for (unsigned minor = 9; minor <= 11; minor++) {
        struct line_table table = {minor, header.first_line, data, bytes};
        line_of_instruction(&table, header.instruction);
        line_of_instruction(&table, INT32_MAX);
        check_written(minor, header.first_line, (const struct span *)data,
                      MIN(bytes / sizeof(struct span), 16));
    }
    return 0;
}
