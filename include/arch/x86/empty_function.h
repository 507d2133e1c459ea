/*
 * The machine code of a function that does nothing. The kernel emulates its first instruction, so a uprobe
 * there avoids a single step.
 */
#pragma once

#define EMPTY_FUNCTION_BYTES 2
#define EMPTY_FUNCTION_START 0x90                      /* its first byte, which a breakpoint changes */
#define EMPTY_FUNCTION_CODE EMPTY_FUNCTION_START, 0xc3 /* nop; ret */
