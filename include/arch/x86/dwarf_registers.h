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
    DWARF_PROGRAM_COUNTER, /* in an unwind table, this column holds the return address */
    DWARF_REGISTERS
};

/* A bit for each callee-saved register. */
#define DWARF_PRESERVED (1U << DWARF_RBX | 1U << DWARF_RBP | 0xfU << DWARF_R12)
