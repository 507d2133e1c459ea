/* Registers by their numbers in DWARF, from the x86-64 psABI. */
#pragma once

enum {
    DWARF_RBX = 3,
    DWARF_RBP = 6,
    DWARF_STACK_POINTER = 7,
    DWARF_R12 = 12,
    DWARF_R13,
    DWARF_R14,
    DWARF_R15,
    DWARF_PROGRAM_COUNTER, /* in a rule, the return address */
    DWARF_REGISTERS
};

/* Those that a function gives back to its caller as they were. */
#define DWARF_PRESERVED (1U << DWARF_RBX | 1U << DWARF_RBP | 0xfU << DWARF_R12)
