#include "profile/kernel/count_limit.h"

const struct schema_field count_limit_schema[] = {
    FIELD(count_limit, mount_point, "mount_point", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(count_limit, pid, "pid", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(count_limit, used, "used", SAME_KEY),
    FIELD(count_limit, most, "limit", SAME_KEY),
    FIELD(count_limit, per_second, "per_second", SAME_KEY),
    FIELD(count_limit, seconds_left, "seconds_to_limit", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    {0},
};

bool count_limit_is_nearer(const struct count_limit *a, const struct count_limit *b)
{
    if (!a->most || !b->most)
        return a->most != 0;
    if (a->seconds_left || b->seconds_left)
        return a->seconds_left && (!b->seconds_left || a->seconds_left < b->seconds_left);
    return (double)a->used / (double)a->most > (double)b->used / (double)b->most;
}
