/*
 * A memory image: the words that the profiler read from a real interpreter, and the mappings and addresses
 * that are needed to read them again. record_image.c makes images, and fuzz_objects.c uses them. The
 * functions abort on failure.
 */
#pragma once

#include <stdint.h>

#include "base/cleanup.h"

/* The ways in which the profiler reads a target. An image has a list of words for each. */
enum scenario {
    SCENARIO_NAMES,     /* the names of a code object and of a thread */
    SCENARIO_PAGE_POLL, /* glibc's free chunks, and the headers of pools */
    SCENARIO_SCAN,
    SCENARIOS
};

/* Values that the profiler normally gets from ELF files or from BPF. All but one are addresses. */
enum parameter {
    PARAMETER_RUNTIME,
    PARAMETER_TYPE_OF_TYPES,
    PARAMETER_MAIN_ARENA,
    PARAMETER_HAS_FAST_BINS, /* a boolean */
    PARAMETER_CODE,          /* a code object of zoo.py */
    PARAMETER_THREAD,        /* a threading.Thread of zoo.py */
    PARAMETERS
};

/* The native id that zoo.py gives to its Thread. */
#define IMAGE_TID 7

struct word {
    uint64_t address, value;
};

struct image {
    char *python; /* the name of its layout, such as "3.14t" */
    char *maps;   /* the text of /proc/PID/maps */
    uint64_t parameters[PARAMETERS];
    GArray *words[SCENARIOS]; /* of struct word */
};

/* Returns an empty image, which the caller frees with image_free(). */
struct image *image_new(void);
void image_free(struct image *image);
DEFINE_SCOPED(image)

/* Reads an image from a file, which is a gzipped GVariant. The caller frees the result with image_free(). */
struct image *image_load(const char *path);

/* Sorts the image's words by address, and writes it to a file. */
void image_save(struct image *image, const char *path);
