/*
 * The interface between a fuzzer and its driver, which is libFuzzer or replay.c, and the helpers that all
 * fuzzers share. A fuzzer runs on one thread, and reports a failure by aborting.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <glib.h>

/* Each fuzzer defines this. It runs one input, and returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

/*
 * Both mutate the data in place, and return its new size, which is at most `room`. A fuzzer may define the
 * first. The driver defines the second.
 */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t room);

/* Aborts with a message unless the condition holds. Unlike assert(), it always evaluates the condition. */
#define require(condition) require_at(condition, #condition, __FILE__, __LINE__)

static inline void require_at(bool holds, const char *condition, const char *file, int line)
{
    if (holds)
        return;
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

/*
 * Copies the first bytes of the input to `header` and advances past them. Returns false if it is too short.
 */
static inline bool take_header(const uint8_t **data, size_t *bytes, void *header, size_t header_bytes)
{
    if (*bytes < header_bytes)
        return false;
    memcpy(header, *data, header_bytes);
    *data += header_bytes;
    *bytes -= header_bytes;
    return true;
}

/* Returns a random number from 0 to `end - 1`. `end` must not be 0. */
static inline uint32_t random_below(GRand *random, size_t end)
{
    return g_rand_int(random) % end;
}

/* Returns whether the text is valid UTF-8 with no control characters other than line breaks. */
static inline bool is_plain_text(const char *text, size_t bytes)
{
    if (!g_utf8_validate_len(text, bytes, NULL))
        return false;
    for (const char *at = text; at < text + bytes; at = g_utf8_next_char(at)) {
        if (*at != '\n' && g_unichar_iscntrl(g_utf8_get_char(at)))
            return false;
    }
    return true;
}
