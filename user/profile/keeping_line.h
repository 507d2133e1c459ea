/*
 * The keeping line of a leak is the line that stores new items in its holder. That is usually the line to
 * fix, and often not the line that allocated them. Any thread may call the functions.
 */
#pragma once

#include "profile/stacks.h"

/* A line of the target's code. It has copies of its texts, so it can outlive the frame that it came from. */
struct source_line {
    const char *function, *short_path, *path, *source; /* each may be NULL or empty */
    int64_t line;
    bool in_library;
};

/* Returns the line of a frame, which may be NULL. The result borrows the frame's texts and `source`. */
struct source_line source_line_of(const struct frame *frame, const char *source);

/* Returns `line` with each text replaced by a copy that `texts` owns. */
struct source_line source_line_copy(struct source_line line, GStringChunk *texts);

/* Returns whether both are in a file, and are the same line of it. */
bool source_line_equal(const struct source_line *a, const struct source_line *b);

/* Returns whether the line is in a file of the user's own code. */
static inline bool source_line_is_users(const struct source_line *line)
{
    return line->path && *line->path && !line->in_library;
}

/* What the search for a keeping line has found. A more informative outcome comes later. */
enum keeping_outcome {
    KEEPING_NOTHING_TO_WATCH, /* no container's length and no variable's slot is known */
    KEEPING_NOT_WATCHED,      /* it has not had its turn yet */
    KEEPING_NO_STORE,         /* it was watched, and nothing that was added stayed */
    KEEPING_REFUSED,          /* the kernel gave no watchpoint, or the process has too many threads */
    KEEPING_NO_REGISTER,      /* another tool uses the debug registers */
    KEEPING_IN_LIBRARY,       /* the line is a library's, with none of the user's code above it */
    KEEPING_FOUND,
    KEEPING_OUTCOMES
};

/* Frozen keys; see keys.c. */
extern const char *const keeping_outcome_keys[KEEPING_OUTCOMES];

/* The fields after the first are set only from KEEPING_IN_LIBRARY on. */
struct keeping_line {
    enum keeping_outcome outcome;
    struct source_line at;
    double share; /* its part of the items that stayed, from 0 to 1 */
};

/* A word in the target whose changes reveal the keeping line. */
struct watched_word {
    uint64_t address; /* 0 if there is no such word */
    /* The word keeps its meaning while the word at `guard_address` equals `guard_value`. */
    uint64_t guard_address, guard_value;
    enum word_meaning {
        WORD_IS_LENGTH,
        WORD_IS_SHORT_LENGTH, /* only its low 32 bits are the length */
        WORD_IS_VARIABLE,     /* it points to the variable's value */
    } meaning;
};
