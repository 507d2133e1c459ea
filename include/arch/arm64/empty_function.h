/*
 * The machine code of a function that does nothing. The kernel emulates its only instruction, so a uprobe
 * there avoids a single step.
 */
#pragma once

#define EMPTY_FUNCTION_BYTES 4
#define EMPTY_FUNCTION_START 0xc0 /* its first byte, which a breakpoint changes */
#define EMPTY_FUNCTION_CODE EMPTY_FUNCTION_START, 0x03, 0x5f, 0xd6 /* ret */
