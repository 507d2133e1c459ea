/* A line's timeline, and what is concluded from it. */
#pragma once

#include "profile/kinds.h"
#include "profile/schema.h"
#include "profile/series.h"
#include "profile/stacks.h"

/* The first member of anything that is looked up by line. */
struct line_key {
    const struct frame *frame; /* NULL for a kind that has no stack */
    enum kind kind;
};

guint line_key_hash(gconstpointer key);
gboolean line_key_equal(gconstpointer left, gconstpointer right);

/* The most pressing first. */
enum verdict {
    VERDICT_GROWING,
    VERDICT_INCONCLUSIVE,
    VERDICT_SPIKE,
    VERDICT_LEVELLED,
    VERDICT_RECLAIMABLE, /* a mapped file, whatever it does */
    VERDICT_NONE,        /* too small to mention */
};

enum doubt {
    DOUBT_TOO_SHORT,
    DOUBT_FEW_SAMPLES,
    DOUBT_UNEVEN,
    DOUBT_REPLACES_OLDER,
    DOUBTS
};

/* Frozen keys; see keys.c. */
extern const char *const verdict_keys[VERDICT_NONE + 1];
extern const char *const doubt_keys[DOUBTS];

extern const char *const doubt_names[DOUBTS];

/* Errors are standard errors of sampling. */
struct finding {
    enum verdict verdict;
    double bytes, error_bytes;                       /* held; of a spike, its height */
    double bytes_per_second, error_bytes_per_second; /* 0 unless it is growing or unsure */
    double lifetime_seconds;                         /* 0 unless its blocks are replaced in turn */
    enum doubt doubt;                                /* these two only if it is unsure */
    double watch_seconds;
};

struct line_stats {
    double live_bytes;
    double variance, peak_variance; /* of sampling, now and at its highest, in bytes squared */
    double spikes;
    /* Sums over its freed blocks of size, size × lifetime, and size × lifetime². */
    double freed_bytes, freed_byte_seconds, freed_byte_seconds_squared;
    double overdue_bytes;   /* live, and older than its freed blocks came to be */
    double block_bytes;     /* the size of its live blocks; 0 unless they are much alike */
    double replacing_share; /* of what is live, the part for which older blocks of its size have gone */
};

struct timeline {
    struct line_key key;
    GArray *series;
    const char *source; /* NULL if it could not be read */
    struct line_stats stats;
    struct finding finding;
    const char *held_by; /* the holder of `held_share` of its blocks; NULL if none is known */
    double held_share;
};

extern const struct schema_field line_stats_schema[], finding_schema[], line_holder_schema[];
