#include "profile/finding.h"

#include "hash.h"

/* merge.c combines block_bytes and replacing_share, and difference.c derives live_bytes and variance. */
const struct schema_field line_stats_schema[] = {
    FIELD(line_stats, live_bytes, "live_bytes", NULL, MERGE_SUM),
    FIELD(line_stats, estimated_bytes, "estimated_bytes", SAME_KEY, MERGE_SUM, BASE_SUBTRACT_TO_ZERO,
          .json_flags = JSON_ROUNDED),
    FIELD(line_stats, variance, "variance", NULL, MERGE_SUM),
    FIELD(line_stats, peak_variance, "peak_variance", NULL, MERGE_SUM),
    FIELD(line_stats, spikes, "spikes", NULL, MERGE_SUM, BASE_SUBTRACT_TO_ZERO),
    FIELD(line_stats, freed_bytes, "freed_bytes", NULL, MERGE_SUM, BASE_SUBTRACT_TO_ZERO),
    FIELD(line_stats, freed_byte_seconds, "freed_byte_seconds", NULL, MERGE_SUM, BASE_SUBTRACT_TO_ZERO),
    FIELD(line_stats, freed_byte_seconds_squared, "freed_byte_seconds_squared", NULL, MERGE_SUM,
          BASE_SUBTRACT_TO_ZERO),
    FIELD(line_stats, overdue_bytes, "overdue_bytes", NULL, MERGE_SUM),
    FIELD(line_stats, block_bytes, "block_bytes", NULL),
    FIELD(line_stats, replacing_share, "replacing_share", NULL),
    FIELD(line_stats, found_share, "found_share", NULL, MERGE_MAX),
    {0},
};

/* Only findings with the same verdict are merged. With --base, findings are computed again. */
const struct schema_field finding_schema[] = {
    FIELD(finding, bytes, "bytes", SAME_KEY, MERGE_SUM, .json_flags = JSON_ROUNDED),
    FIELD(finding, error_bytes, "bytes_error", SAME_KEY, MERGE_QUADRATURE, .json_flags = JSON_ROUNDED),
    FIELD(finding, bytes_per_second, "bytes_per_second", SAME_KEY, MERGE_SUM),
    FIELD(finding, error_bytes_per_second, "bytes_per_second_error", SAME_KEY, MERGE_QUADRATURE),
    FIELD(finding, lifetime_seconds, "lifetime_seconds", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(finding, watch_seconds, "watch_seconds", SAME_KEY, MERGE_MAX, .json_flags = JSON_NULL_IF_UNSET),
    {0},
};

/* These are recorded only if held_by is set. A merge keeps the holder with the largest share. */
const struct schema_field line_holder_schema[] = {
    FIELD(timeline, held_by, "held_by", SAME_KEY),
    FIELD(timeline, held_share, "held_share", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    {0},
};

guint line_key_hash(gconstpointer key)
{
    const struct line_key *line = key;
    return hash_mix((uintptr_t)line->frame, line->kind);
}

gboolean line_key_equal(gconstpointer left, gconstpointer right)
{
    const struct line_key *a = left, *b = right;
    return a->frame == b->frame && a->kind == b->kind;
}
