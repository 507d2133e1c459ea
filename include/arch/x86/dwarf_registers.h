/* The DWARF numbers of the registers that unwinding uses, from the x86-64 psABI. */
#pragma once

enum {
    DWARF_RBX = 3,
    DWARF_RBP = 6,
    DWARF_STACK_POINTER = 7,
    DWARF_R12 = 12,
    DWARF_R13,
    DWARF_R14,
    DWARF_R15,
    DWARF_PROGRAM_COUNTER,
    DWARF_REGISTERS,
    DWARF_RETURN_ADDRESS = DWARF_PROGRAM_COUNTER /* the column of an unwind table that holds it */
};

/* A bit for each callee-saved register. */
#define DWARF_PRESERVED (1ULL << DWARF_RBX | 1ULL << DWARF_RBP | 0xfULL << DWARF_R12)

/* What a call instruction pushes on the stack. */
#define CALL_PUSHED_BYTES 8
/* The bits of a saved return address that are the address. */
#define RETURN_ADDRESS_MASK (~0ULL)
