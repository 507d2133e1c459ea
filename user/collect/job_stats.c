#include "collect/job_stats.h"

void tally_add_gap(struct tally *tally, double seconds)
{
    tally->gaps[tally->gap_count++ % GAPS_KEPT] = (float)seconds;
    tally->worst_gap = MAX(tally->worst_gap, (float)seconds);
}

static int shorter_first(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

double tally_median_gap(const struct tally *tally)
{
    struct tally sorted = *tally;
    size_t count = MIN(tally->gap_count, GAPS_KEPT);
    qsort(sorted.gaps, count, sizeof(sorted.gaps[0]), shorter_first);
    return sorted.gaps[count / 2];
}
