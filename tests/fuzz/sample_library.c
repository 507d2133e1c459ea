/*
 * The source of the seeds for fuzz_libraries.c. fuzz.mk builds it with several compilers and DWARF options.
 */
#include <stdlib.h>

static inline __attribute__((always_inline)) char *get(size_t bytes)
{
    return malloc(bytes);
}

static __attribute__((noinline)) char *inner(size_t bytes)
{
    volatile char *room = __builtin_alloca(bytes % 64 + 1);
    char *block = get(bytes);
    *block = *room = 1;
    return block;
}

char *outer(size_t bytes)
{
    char *block = inner(bytes);
    block[1] = 2;
    return block;
}
