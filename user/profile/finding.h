/*
 * The types that describe one source line: its timeline, statistics about its blocks, and the conclusion that
 * verdict.c draws from them. Any thread may call the functions.
 */
#pragma once

#include "profile/kinds.h"
#include "profile/schema.h"
#include "profile/series.h"
#include "profile/stacks.h"

/*
 * Identifies a line: the frame that is blamed, and the kind of memory. Every struct that is looked up by line
 * has this as its first member, so a pointer to the struct is also a pointer to its key.
 */
struct line_key {
    const struct frame *frame; /* NULL for a kind that has no stack */
    enum kind kind;
};

/* GHashTable functions for keys that point to a struct line_key. */
guint line_key_hash(gconstpointer key);
gboolean line_key_equal(gconstpointer left, gconstpointer right);

/* The most severe verdict comes first. Sorting and merging rely on this order. */
enum verdict {
    VERDICT_GROWING,
    VERDICT_INCONCLUSIVE,
    VERDICT_SPIKE,
    VERDICT_LEVELLED,
    VERDICT_RECLAIMABLE, /* a mapped file, whether or not it grows */
    VERDICT_NONE,        /* too small to mention */
};

/* Why a verdict is VERDICT_INCONCLUSIVE. */
enum doubt {
    DOUBT_TOO_SHORT,      /* the timeline is too short */
    DOUBT_FEW_SAMPLES,    /* the sampling error is too large */
    DOUBT_UNEVEN,         /* the line neither rises steadily nor has levelled off */
    DOUBT_REPLACES_OLDER, /* the job frees memory from before the attach about as fast as the line rises */
    DOUBTS
};

/* Frozen keys; see keys.c. */
extern const char *const verdict_keys[VERDICT_NONE + 1];
extern const char *const doubt_keys[DOUBTS];

/* The conclusion about one line. Each error is one standard error of sampling. */
struct finding {
    enum verdict verdict;
    double bytes, error_bytes;                       /* what the line holds; for a spike, its height */
    double bytes_per_second, error_bytes_per_second; /* 0 unless it is growing or inconclusive */
    double lifetime_seconds;                         /* 0 unless its blocks are freed oldest first */
    enum doubt doubt;                                /* only if it is inconclusive */
    double watch_seconds;                            /* only then: how long to profile in all */
};

/* Statistics about a line's sampled blocks, scaled up to estimates for all its blocks. */
struct line_stats {
    double live_bytes;
    double estimated_bytes; /* the part that is estimated across pauses in the tracking */
    /* The sampling variance of the live bytes, now and at their peak, in bytes squared. */
    double variance, peak_variance;
    double spikes; /* the number of falls that were over half as deep as the deepest */
    /* Sums over the line's freed blocks of size, size × lifetime, and size × lifetime². */
    double freed_bytes, freed_byte_seconds, freed_byte_seconds_squared;
    double overdue_bytes; /* live bytes that have outlived the freed blocks; see is_overdue() */
    double block_bytes;   /* the size of the live blocks; 0 unless they are all about the same size */
    /* The share of the live bytes for which blocks of the same size from before the attach were freed. */
    double replacing_share;
    double
        found_share; /* the share of its sampled bytes that the last scan found for certain under a holder */
};

/* One line's bytes over time, with all that is known about it. The snapshot owns the series. */
struct timeline {
    struct line_key key;
    GArray *series;     /* see series.h */
    const char *source; /* the line's source text; NULL if it could not be read */
    struct line_stats stats;
    struct finding finding;
    const char *held_by; /* the name of the holder that keeps its blocks alive; NULL if no scan found one */
    double held_share;   /* the share of its sampled bytes that this holder keeps, from 0 to 1 */
};

/*
 * The field tables of struct line_stats, of struct finding, and of the last two members of struct timeline.
 */
extern const struct schema_field line_stats_schema[], finding_schema[], line_holder_schema[];
