#include "recording/gpu_metadata.h"

#include "recording/fields.h"

#define FIGURE(type, member)                                                                                 \
    {                                                                                                        \
#member, FIELD_INTEGER, offsetof(struct type, member)                                                \
    }

static const struct schema_field device_fields[] = {
    FIGURE(gpu_device, reports),
    FIGURE(gpu_device, allocated_bytes),
    FIGURE(gpu_device, reserved_bytes),
    FIGURE(gpu_device, peak_allocated_bytes),
    FIGURE(gpu_device, peak_reserved_bytes),
    {"held_before_bytes", FIELD_INTEGER, offsetof(struct gpu_device, before_bytes)},
    {"older_freed_bytes", FIELD_INTEGER, offsetof(struct gpu_device, pre_attach_freed_bytes)},
    {0},
};

static const struct schema_field failure_fields[] = {
    FIGURE(gpu_failure, count),
    FIGURE(gpu_failure, time_us),
    FIGURE(gpu_failure, pid),
    FIGURE(gpu_failure, device),
    FIGURE(gpu_failure, requested_bytes),
    FIGURE(gpu_failure, allocated_bytes),
    FIGURE(gpu_failure, reserved_bytes),
    {0},
};

void gpu_write_device(json_object *object, const struct gpu_device *device)
{
    write_fields(object, device_fields, device);
}

void gpu_metadata_write(json_object *object, const struct gpu_stats *stats, GHashTable *ids)
{
    json_add_text(object, "silence", stats->no_data_reason);
    json_object *devices = json_add_object(object, "devices"),
                *failure = json_add_object(object, "out_of_memory");
    for (int index = 0; index < GPUS_MAX; index++) {
        if (stats->devices[index].reports)
            gpu_write_device(json_add_object(devices, kind_keys[KIND_FIRST_GPU + index]),
                             &stats->devices[index]);
    }
    write_fields(failure, failure_fields, &stats->failure);
    json_add_integer(failure, "location", GPOINTER_TO_UINT(g_hash_table_lookup(ids, stats->failure.frame)));
}

bool gpu_metadata_read(json_object *object, const GPtrArray *frames, struct snapshot *gpu)
{
    struct gpu_stats *stats = &gpu->gpu_stats;
    json_object *devices = typed_member(object, "devices", json_type_object);
    json_object *failure = json_object_object_get(object, "out_of_memory");
    int64_t location;
    stats->no_data_reason = snapshot_keep_text(gpu, text_member(object, "silence"));
    if (!devices || !stats->no_data_reason || !read_fields(failure, failure_fields, &stats->failure, gpu) ||
        !read_integer(json_object_object_get(failure, "location"), &location) || stats->failure.time_us < 0 ||
        stats->failure.count < 0 || (stats->failure.count && (location < 1 || location > frames->len)))
        return false;
    stats->failure.frame = stats->failure.count ? frames->pdata[location - 1] : NULL;
    for (int index = 0; index < GPUS_MAX; index++) {
        json_object *device = json_object_object_get(devices, kind_keys[KIND_FIRST_GPU + index]);
        if (device && !read_fields(device, device_fields, &stats->devices[index], gpu))
            return false;
    }
    return true;
}
