#include "profile/process_info.h"

/* Processes are listed side by side and never merged or subtracted, so these rows have no rules. */
const struct schema_field process_schema[] = {
    FIELD(process_info, root, "root", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(process_info, name, "name", SAME_KEY),
    FIELD(process_info, host, "host", SAME_KEY),
    FIELD(process_info, container, "container", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(process_info, pid, "pid", SAME_KEY),
    FIELD(process_info, rank, "rank", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET, .default_value = NO_RANK),
    FIELD(process_info, resident_bytes, "resident_bytes", SAME_KEY),
    LIMIT_FIELDS(process_info),
    FIELD(process_info, resource_id, "resource_id", NULL),
    {0},
};

/* A merge keeps the latest kill whole, and then applies these rules to it and the other. */
const struct schema_field oom_kill_schema[] = {
    FIELD(oom_kill, count, "count", SAME_KEY, MERGE_SUM, BASE_SUBTRACT_TO_ZERO),
    FIELD(oom_kill, time_us, "time_us", NULL),
    FIELD(oom_kill, held_bytes, "held_bytes", SAME_KEY),
    {0},
};
