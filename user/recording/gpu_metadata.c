#include "recording/gpu_metadata.h"

#include "recording/fields.h"

void gpu_metadata_write(json_object *object, const struct gpu_stats *stats, GHashTable *ids)
{
    write_fields(object, gpu_stats_schema, stats);
    json_object *devices = json_add_object(object, "devices"),
                *failure = json_add_object(object, "out_of_memory");
    for (int index = 0; index < GPUS_MAX; index++) {
        if (stats->devices[index].reports)
            write_fields(json_add_object(devices, kind_keys[KIND_FIRST_GPU + index]), gpu_device_schema,
                         &stats->devices[index]);
    }
    write_fields(failure, gpu_failure_schema, &stats->failure);
    json_add_integer(failure, "location", GPOINTER_TO_UINT(g_hash_table_lookup(ids, stats->failure.frame)));
}

bool gpu_metadata_read(json_object *object, const GPtrArray *frames, struct snapshot *gpu)
{
    struct gpu_stats *stats = &gpu->gpu_stats;
    json_object *devices = typed_member(object, "devices", json_type_object);
    json_object *failure = json_object_object_get(object, "out_of_memory");
    int64_t location;
    if (!devices || !read_fields(object, gpu_stats_schema, stats, gpu) ||
        !read_fields(failure, gpu_failure_schema, &stats->failure, gpu) ||
        !read_integer(json_object_object_get(failure, "location"), &location) || stats->failure.time_us < 0 ||
        stats->failure.count < 0 || (stats->failure.count && (location < 1 || location > frames->len)))
        return false;
    stats->failure.frame = stats->failure.count ? frames->pdata[location - 1] : NULL;
    for (int index = 0; index < GPUS_MAX; index++) {
        json_object *device = json_object_object_get(devices, kind_keys[KIND_FIRST_GPU + index]);
        if (device && !read_fields(device, gpu_device_schema, &stats->devices[index], gpu))
            return false;
    }
    return true;
}
