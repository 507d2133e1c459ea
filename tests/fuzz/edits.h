/*
 * The input format of fuzz_objects.c: a struct choices, which selects a memory image, followed by any number
 * of struct edit, which corrupt it. edits.c also has the mutator for that format. The files in inputs/objects
 * depend on these layouts.
 */
#pragma once

#include <stdint.h>

struct choices {
    uint8_t image, scenario; /* each is taken modulo the number of choices */
    uint8_t has_parent : 1, has_swap : 1;
    uint8_t copied_words[3]; /* how much BPF has copied of a code object's name, file and line table */
    int16_t instruction;     /* the position to look up in that code object */
};

enum operation {
    SET_SMALL,
    SET_NEAR_POWER,
    SET_BYTE,
    ADD,
    FLIP_BIT,
    COPY_OTHER,
    COPY_NEIGHBOUR,
    POINT_AT_OTHER,
    SET_PAGE_STATE, /* changes the pagemap entry of the word instead of its value */
    OPERATIONS
};

struct edit {
    uint16_t word, other;      /* indices among the words that the scenario is known to read */
    uint8_t operation, amount; /* an enum operation, and its argument */
    int8_t shift;   /* words to add to the address, so that neighbouring words can be changed too */
    uint8_t moment; /* 0 is before the scenario; a later edit comes during it, as in a running target */
};

/*
 * Returns the new value of a word whose value is `old`. `other_address` and `other_value` describe the word
 * that `edit->other` selects, and `neighbour` is the value of a word near the edited one.
 */
uint64_t edited_value(const struct edit *edit, uint64_t old, uint64_t other_address, uint64_t other_value,
                      uint64_t neighbour);
