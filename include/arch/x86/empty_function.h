/*
 * The machine code of a function that does nothing. The kernel emulates its first instruction, so a uprobe
 * there avoids a single step.
 */
#pragma once

#define EMPTY_FUNCTION_BYTES 2
#define EMPTY_FUNCTION_START 0x90 /* nop */
#define EMPTY_FUNCTION_END 0xc3   /* ret */
