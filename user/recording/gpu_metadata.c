#include "recording/gpu_metadata.h"

#include "recording/fields.h"

#define FIGURE(type, member)                                                                                 \
    {                                                                                                        \
#member, FIELD_INTEGER, offsetof(struct type, member)                                                \
    }

static const struct field device_fields[] = {
    FIGURE(gpu_device, reports),
    FIGURE(gpu_device, allocated_bytes),
    FIGURE(gpu_device, reserved_bytes),
    FIGURE(gpu_device, peak_allocated_bytes),
    FIGURE(gpu_device, peak_reserved_bytes),
    {"held_before_bytes", FIELD_INTEGER, offsetof(struct gpu_device, before_bytes)},
    {"older_freed_bytes", FIELD_INTEGER, offsetof(struct gpu_device, older_freed_bytes)},
    {0},
};

static const struct field failure_fields[] = {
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

void gpu_comment_write(json_object *object, const struct gpu_facts *facts, GHashTable *ids)
{
    json_add_text(object, "silence", facts->silence);
    json_object *devices = json_add_object(object, "devices"),
                *failure = json_add_object(object, "out_of_memory");
    for (int index = 0; index < GPUS_MAX; index++) {
        if (facts->devices[index].reports)
            gpu_write_device(json_add_object(devices, kind_names[KIND_FIRST_GPU + index]),
                             &facts->devices[index]);
    }
    write_fields(failure, failure_fields, &facts->failure);
    json_add_integer(failure, "location", GPOINTER_TO_UINT(g_hash_table_lookup(ids, facts->failure.frame)));
}

bool gpu_comment_read(json_object *object, const GPtrArray *frames, struct snapshot *gpu)
{
    struct gpu_facts *facts = &gpu->gpu_facts;
    json_object *devices = typed_member(object, "devices", json_type_object);
    json_object *failure = json_object_object_get(object, "out_of_memory");
    int64_t location;
    facts->silence = snapshot_keep_text(gpu, text_member(object, "silence"));
    if (!devices || !facts->silence || !read_fields(failure, failure_fields, &facts->failure, gpu) ||
        !read_integer(json_object_object_get(failure, "location"), &location) || facts->failure.time_us < 0 ||
        facts->failure.count < 0 || (facts->failure.count && (location < 1 || location > frames->len)))
        return false;
    facts->failure.frame = facts->failure.count ? frames->pdata[location - 1] : NULL;
    for (int index = 0; index < GPUS_MAX; index++) {
        json_object *device = json_object_object_get(devices, kind_names[KIND_FIRST_GPU + index]);
        if (device && !read_fields(device, device_fields, &facts->devices[index], gpu))
            return false;
    }
    return true;
}
