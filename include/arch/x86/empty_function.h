/* A function that does nothing, and whose first instruction the kernel emulates under a probe. */
#pragma once

#define EMPTY_FUNCTION_BYTES 2
#define EMPTY_FUNCTION_START 0x90 /* nop */
#define EMPTY_FUNCTION_END 0xc3   /* ret */
