/* The words that were read from a real interpreter, and the little else that it takes to read them again. */
#pragma once

#include <stdint.h>

#include "base/cleanup.h"

enum reading {
    READING_NAMES,     /* of a code object and a thread */
    READING_PAGE_POLL, /* of glibc's free chunks, and of pools */
    READING_SCAN,
    READINGS
};

enum landmark {
    LANDMARK_RUNTIME,
    LANDMARK_TYPE_OF_TYPES,
    LANDMARK_MAIN_ARENA,
    LANDMARK_HAS_FAST_BINS,
    LANDMARK_CODE,
    LANDMARK_THREAD,
    LANDMARKS
};

/* The Thread of zoo.py claims this id. */
#define IMAGE_TID 7

struct word {
    uint64_t address, value;
};

struct image {
    char *python; /* the name of its layout */
    char *maps;
    uint64_t landmarks[LANDMARKS];
    GArray *words[READINGS]; /* of struct word */
};

struct image *image_new(void);
void image_free(struct image *image);
DEFINE_SCOPED(image)

/* The file is a GVariant, gzipped. */
struct image *image_load(const char *path);
void image_save(struct image *image, const char *path);
