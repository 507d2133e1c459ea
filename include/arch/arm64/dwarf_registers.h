/* The DWARF numbers of the registers that unwinding uses, from Arm's "DWARF for the Arm 64-bit Architecture".
 */
#pragma once

#include "processor.h"

enum {
    DWARF_X19 = 19,
    DWARF_RETURN_ADDRESS = 30, /* the link register, which holds it until the function saves it */
    DWARF_STACK_POINTER,
    DWARF_PROGRAM_COUNTER,
    DWARF_REGISTERS
};

/* A bit for each callee-saved register: x19 to x29. */
#define DWARF_PRESERVED (0x7ffULL << DWARF_X19)

#define CALL_PUSHED_BYTES 0
/* Pointer authentication puts a signature in the bits above the address. */
#define RETURN_ADDRESS_MASK ((1ULL << USER_ADDRESS_BITS) - 1)
