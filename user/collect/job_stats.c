#include "collect/job_stats.h"

void job_stats_add_gap(struct job_stats *stats, double seconds)
{
    stats->gaps[stats->gap_count++ % GAPS_KEPT] = (float)seconds;
    stats->worst_gap = MAX(stats->worst_gap, (float)seconds);
}

static int shorter_first(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

double job_stats_median_gap(const struct job_stats *stats)
{
    struct job_stats sorted = *stats;
    size_t count = MIN(stats->gap_count, GAPS_KEPT);
    qsort(sorted.gaps, count, sizeof(sorted.gaps[0]), shorter_first);
    return sorted.gaps[count / 2];
}
