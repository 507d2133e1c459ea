#include "recording_mutator.h"

#include <zlib.h>

#include "base/arena.h"
#include "pprof.pb-c.h"
#include "recording/fields.h"

#define UNZIPPED_BYTES_MAX (256 << 10)
#define TEXT_GROWTH_BYTES 64

struct mutation {
    GRand *random;
    struct arena *arena; /* holds all of the profile's memory */
    Pprof__Profile *profile;
};

GByteArray *recording_unzipped(const uint8_t *data, size_t bytes)
{
    GByteArray *plain = g_byte_array_new();
    if (bytes < 2 || data[0] != 0x1f || data[1] != 0x8b)
        return g_byte_array_append(plain, data, bytes);
    g_byte_array_set_size(plain, UNZIPPED_BYTES_MAX);
    z_stream stream = {(uint8_t *)data, bytes, .next_out = plain->data, .avail_out = plain->len};
    require(inflateInit2(&stream, MAX_WBITS + 16) == Z_OK);
    inflate(&stream, Z_FINISH);
    inflateEnd(&stream);
    return g_byte_array_set_size(plain, stream.total_out);
}

static int64_t other_integer(GRand *random, int64_t old)
{
    static const int64_t edges[] = {
        0, 0, 1, -1, RECORDED_INTEGER_MAX, RECORDED_INTEGER_MAX, -RECORDED_INTEGER_MAX, INT64_MAX, INT64_MIN};
    switch (random_below(random, 5)) {
    case 0:
        return edges[random_below(random, G_N_ELEMENTS(edges))];
    case 1:
        return (int64_t)((1ULL << random_below(random, 64)) - random_below(random, 2));
    case 2:
        return (int64_t)((uint64_t)old + random_below(random, 9) - 4);
    case 3:
        return (int64_t)((uint64_t)old << random_below(random, 24));
    default:
        return random_below(random, 64);
    }
}

static double other_real(GRand *random, double old)
{
    static const double edges[] = {0, 0, 5e-324, 1e-300, 1e-9, 0.5, 1, 1e19, 1e36, 1e300, -1};
    return random_below(random, 2) ? edges[random_below(random, G_N_ELEMENTS(edges))]
                                   : old * (1U << random_below(random, 21)) / 1024;
}

static char *other_text(struct mutation *mutation, const char *old)
{
    static const char *const special_texts[] = {"",   "\033[2J", "</script>", "\xe6\xbc\xa2", "\xcc\x81",
                                                "\n", ";",       "\xff",      "%s",           PARTIAL_FRAME};
    GRand *random = mutation->random;
    g_autoptr(GString) text = g_string_new(NULL);
    switch (random_below(random, 4)) {
    case 0: {
        const char *special = special_texts[random_below(random, G_N_ELEMENTS(special_texts))];
        for (unsigned left = 1U << random_below(random, 3) * 4; left; left--)
            g_string_append(text, special);
        g_string_append(text, random_below(random, 2) ? old : "");
        break;
    }
    case 1:
        g_string_append(text,
                        kind_keys[random_below(random, random_below(random, 8) ? HOST_KINDS + 2 : KINDS)]);
        break;
    case 2:
        g_string_append(text, verdict_keys[random_below(random, G_N_ELEMENTS(verdict_keys))]);
        break;
    default:
        g_string_set_size(g_string_append(text, old), strlen(old) + TEXT_GROWTH_BYTES);
        g_string_truncate(text, LLVMFuzzerMutate((uint8_t *)text->str, strlen(old), text->len));
    }
    return arena_copy(mutation->arena, text->str, text->len + 1);
}

/* A member of an object, or an item of an array. */
struct json_slot {
    json_object *parent;
    const char *key;
    size_t index;
};

static json_object *value_at(struct json_slot slot)
{
    return slot.key ? json_object_object_get(slot.parent, slot.key)
                    : json_object_array_get_idx(slot.parent, slot.index);
}

static size_t child_count(json_object *value)
{
    if (json_object_is_type(value, json_type_object))
        return json_object_object_length(value);
    return json_object_is_type(value, json_type_array) ? json_object_array_length(value) : 0;
}

/*
 * Picks a value, usually a leaf, by descending from the top. A uniform choice among all values would almost
 * always land in one of the long series.
 */
static struct json_slot random_slot(GRand *random, json_object *parent)
{
    for (;;) {
        struct json_slot slot = {parent, NULL, random_below(random, child_count(parent))};
        if (json_object_is_type(parent, json_type_object)) {
            size_t index = 0;
            json_object_object_foreach(parent, key, member)
            {
                bool is_favoured = child_count(member) && !random_below(random, 6);
                if (index++ == slot.index ? !slot.key : is_favoured)
                    slot.key = key;
            }
        }
        parent = value_at(slot);
        if (!child_count(parent) || !random_below(random, 6))
            return slot;
    }
}

/*
 * Deletes or repeats items. If the length is a multiple of four, it deletes in fours, because a point of a
 * series has four numbers.
 */
static void resize_array(GRand *random, json_object *array)
{
    size_t length = json_object_array_length(array), unit = length % 4 ? 1 : 4;
    size_t start = random_below(random, length / unit) * unit;
    if (random_below(random, 4)) {
        json_object_array_del_idx(array, start, (1 + random_below(random, (length - start) / unit)) * unit);
        return;
    }
    for (unsigned left = 1U << random_below(random, 4); left; left--)
        json_object_array_add(array, json_object_get(json_object_array_get_idx(array, start)));
}

static json_object *other_value(struct mutation *mutation, json_object *old)
{
    switch (json_object_get_type(old)) {
    case json_type_boolean:
        return json_object_new_boolean(!json_object_get_boolean(old));
    case json_type_int:
        return json_object_new_int64(other_integer(mutation->random, json_object_get_int64(old)));
    case json_type_double:
        return json_object_new_double(other_real(mutation->random, json_object_get_double(old)));
    case json_type_string:
        return json_object_new_string(other_text(mutation, json_object_get_string(old)));
    default:
        return NULL;
    }
}

static void mutate_json(struct mutation *mutation, json_object *comment)
{
    GRand *random = mutation->random;
    struct json_slot slot = random_slot(random, comment);
    json_object *old = value_at(slot), *new = NULL;
    if (!random_below(random, 16)) {
        json_object_deep_copy(value_at(random_slot(random, comment)), &new, NULL);
    } else if (json_object_is_type(old, json_type_array) && child_count(old)) {
        resize_array(random, old);
        return;
    } else {
        new = other_value(mutation, old);
    }
    if (!slot.key)
        json_object_array_put_idx(slot.parent, slot.index, new);
    else if (new)
        json_object_object_add(slot.parent, slot.key, new);
    else
        json_object_object_del(slot.parent, slot.key);
}

static void mutate_string(struct mutation *mutation, size_t index)
{
    char **text = &mutation->profile->string_table[index];
    g_autoptr(json_object) comment = **text == '#' ? json_tokener_parse(*text + 1) : NULL;
    if (!child_count(comment)) {
        *text = other_text(mutation, *text);
        return;
    }
    mutate_json(mutation, comment);
    g_autofree char *changed = g_strconcat("#", json_compact(comment), NULL);
    *text = arena_copy(mutation->arena, changed, strlen(changed) + 1);
}

static void mutate_one_of(GRand *random, int64_t *numbers, size_t count)
{
    int64_t *number = count ? &numbers[random_below(random, count)] : NULL;
    if (number)
        *number = other_integer(random, *number);
}

static void mutate_sample(struct mutation *mutation)
{
    GRand *random = mutation->random;
    Pprof__Profile *profile = mutation->profile;
    size_t index = random_below(random, profile->n_sample);
    Pprof__Sample *sample = profile->sample[index];
    switch (random_below(random, 8)) {
    case 0:
        profile->n_sample = index;
        break;
    case 1:
        profile->sample[random_below(random, profile->n_sample)] = sample;
        break;
    case 2:
        mutate_one_of(random, (int64_t *)sample->location_id, sample->n_location_id);
        break;
    case 3:
        sample->n_location_id = random_below(random, sample->n_location_id + 1);
        break;
    case 4:
        if (sample->n_label)
            sample->label[random_below(random, sample->n_label)]->str =
                random_below(random, profile->n_string_table);
        break;
    default:
        mutate_one_of(random, sample->value, sample->n_value);
    }
}

static void mutate_frame(struct mutation *mutation)
{
    GRand *random = mutation->random;
    Pprof__Profile *profile = mutation->profile;
    Pprof__Location *location = profile->location[random_below(random, profile->n_location)];
    Pprof__Function *function = profile->function[random_below(random, profile->n_function)];
    if (random_below(random, 2) && location->n_line)
        mutate_one_of(random, &location->line[0]->line, 1);
    else
        *(random_below(random, 2) ? &function->name : &function->filename) =
            random_below(random, profile->n_string_table);
}

static void mutate_profile(struct mutation *mutation)
{
    const Pprof__Profile *profile = mutation->profile;
    unsigned choice = random_below(mutation->random, 16);
    if (choice < 4 && profile->n_sample)
        mutate_sample(mutation);
    else if (choice == 4 && profile->n_location && profile->n_function)
        mutate_frame(mutation);
    else if (choice > 6 && profile->n_comment && (uint64_t)profile->comment[0] < profile->n_string_table)
        mutate_string(mutation, profile->comment[0]);
    else
        mutate_string(mutation, random_below(mutation->random, profile->n_string_table));
}

static void *allocate(void *arena, size_t bytes)
{
    return arena_allocate(arena, bytes);
}

static void leave_to_arena(void *arena G_GNUC_UNUSED, void *block G_GNUC_UNUSED)
{
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    g_autoptr(GByteArray) plain = recording_unzipped(data, bytes);
    scoped(arena) arena = arena_new();
    ProtobufCAllocator allocator = {allocate, leave_to_arena, arena};
    struct mutation mutation = {random, arena, pprof__profile__unpack(&allocator, plain->len, plain->data)};
    if (!mutation.profile || !mutation.profile->n_string_table || !random_below(random, 16))
        return LLVMFuzzerMutate(data, bytes, room);
    mutate_profile(&mutation);
    return pprof__profile__get_packed_size(mutation.profile) <= room
               ? pprof__profile__pack(mutation.profile, data)
               : bytes;
}
