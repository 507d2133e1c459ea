/*
 * Finds the level of a heap from readings that are taken at arbitrary moments. Each step of a job allocates
 * and frees again, so single readings swing. The level is a line through the lower readings of the last
 * seconds. A struct heap_level starts as zeros, and one thread at a time may use it.
 */
#pragma once

#define HEAP_READINGS_MAX 48

struct heap_reading {
    double seconds, bytes;
};

struct heap_level {
    double bytes;            /* at the last reading */
    double error_bytes;      /* the standard error of `bytes` */
    double rise_bytes;       /* from the first of `readings` to the last */
    double bytes_per_second; /* in that time */
    struct heap_reading readings[HEAP_READINGS_MAX];
    unsigned count;
};

/* Adds a reading and updates the level. A reading that comes very soon after the last one is ignored. */
void heap_level_add(struct heap_level *level, struct heap_reading reading);

/* Returns the least change of the level that is not noise, in bytes. */
double heap_level_threshold(const struct heap_level *level);
