#include "recording_mutator.h"

#include <zlib.h>

#include "base/arena.h"
#include "pprof.pb-c.h"
#include "recording/fields.h"

#define UNZIPPED_BYTES_MAX (256 << 10)
#define TEXT_GROWTH_BYTES 64

struct mutation {
    GRand *random;
    struct arena *arena; /* all of the profile */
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
    static const int64_t edges[] = {0, 0, 1, -1, FIGURE_MAX, FIGURE_MAX, -FIGURE_MAX, INT64_MAX, INT64_MIN};
    switch (below(random, 5)) {
    case 0:
        return edges[below(random, G_N_ELEMENTS(edges))];
    case 1:
        return (int64_t)((1ULL << below(random, 64)) - below(random, 2));
    case 2:
        return (int64_t)((uint64_t)old + below(random, 9) - 4);
    case 3:
        return (int64_t)((uint64_t)old << below(random, 24));
    default:
        return below(random, 64);
    }
}

static double other_real(GRand *random, double old)
{
    static const double edges[] = {0, 0, 5e-324, 1e-300, 1e-9, 0.5, 1, 1e19, 1e36, 1e300, -1};
    return below(random, 2) ? edges[below(random, G_N_ELEMENTS(edges))]
                            : old * (1U << below(random, 21)) / 1024;
}

static char *other_text(struct mutation *mutation, const char *old)
{
    static const char *const oddities[] = {"",   "\033[2J", "</script>", "\xe6\xbc\xa2", "\xcc\x81",
                                           "\n", ";",       "\xff",      "%s",           PARTIAL_FRAME};
    GRand *random = mutation->random;
    g_autoptr(GString) text = g_string_new(NULL);
    switch (below(random, 4)) {
    case 0: {
        const char *oddity = oddities[below(random, G_N_ELEMENTS(oddities))];
        for (unsigned left = 1U << below(random, 3) * 4; left; left--)
            g_string_append(text, oddity);
        g_string_append(text, below(random, 2) ? old : "");
        break;
    }
    case 1:
        g_string_append(text, kind_names[below(random, below(random, 8) ? HOST_KINDS + 2 : KINDS)]);
        break;
    case 2:
        g_string_append(text, verdict_keys[below(random, G_N_ELEMENTS(verdict_keys))]);
        break;
    default:
        g_string_set_size(g_string_append(text, old), strlen(old) + TEXT_GROWTH_BYTES);
        g_string_truncate(text, LLVMFuzzerMutate((uint8_t *)text->str, strlen(old), text->len));
    }
    return arena_copy(mutation->arena, text->str, text->len + 1);
}

/* A member of an object, or an item of an array. */
struct map_key {
    json_object *parent;
    const char *key;
    size_t index;
};

static json_object *value_at(struct map_key place)
{
    return place.key ? json_object_object_get(place.parent, place.key)
                     : json_object_array_get_idx(place.parent, place.index);
}

static size_t child_count(json_object *value)
{
    if (json_object_is_type(value, json_type_object))
        return json_object_object_length(value);
    return json_object_is_type(value, json_type_array) ? json_object_array_length(value) : 0;
}

/* Mostly a leaf. Going down from the top keeps the long series from taking all the turns. */
static struct map_key some_place(GRand *random, json_object *parent)
{
    for (;;) {
        struct map_key place = {parent, NULL, below(random, child_count(parent))};
        if (json_object_is_type(parent, json_type_object)) {
            size_t index = 0;
            json_object_object_foreach(parent, key, member)
            {
                bool is_favoured = child_count(member) && !below(random, 6);
                if (index++ == place.index ? !place.key : is_favoured)
                    place.key = key;
            }
        }
        parent = value_at(place);
        if (!child_count(parent) || !below(random, 6))
            return place;
    }
}

/* By fours if it is long enough, since that is a point of a series. */
static void resize_array(GRand *random, json_object *array)
{
    size_t length = json_object_array_length(array), unit = length % 4 ? 1 : 4;
    size_t start = below(random, length / unit) * unit;
    if (below(random, 4)) {
        json_object_array_del_idx(array, start, (1 + below(random, (length - start) / unit)) * unit);
        return;
    }
    for (unsigned left = 1U << below(random, 4); left; left--)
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
    struct map_key place = some_place(random, comment);
    json_object *old = value_at(place), *new = NULL;
    if (!below(random, 16)) {
        json_object_deep_copy(value_at(some_place(random, comment)), &new, NULL);
    } else if (json_object_is_type(old, json_type_array) && child_count(old)) {
        resize_array(random, old);
        return;
    } else {
        new = other_value(mutation, old);
    }
    if (!place.key)
        json_object_array_put_idx(place.parent, place.index, new);
    else if (new)
        json_object_object_add(place.parent, place.key, new);
    else
        json_object_object_del(place.parent, place.key);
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
    int64_t *number = count ? &numbers[below(random, count)] : NULL;
    if (number)
        *number = other_integer(random, *number);
}

static void mutate_sample(struct mutation *mutation)
{
    GRand *random = mutation->random;
    Pprof__Profile *profile = mutation->profile;
    size_t index = below(random, profile->n_sample);
    Pprof__Sample *sample = profile->sample[index];
    switch (below(random, 8)) {
    case 0:
        profile->n_sample = index;
        break;
    case 1:
        profile->sample[below(random, profile->n_sample)] = sample;
        break;
    case 2:
        mutate_one_of(random, (int64_t *)sample->location_id, sample->n_location_id);
        break;
    case 3:
        sample->n_location_id = below(random, sample->n_location_id + 1);
        break;
    case 4:
        if (sample->n_label)
            sample->label[below(random, sample->n_label)]->str = below(random, profile->n_string_table);
        break;
    default:
        mutate_one_of(random, sample->value, sample->n_value);
    }
}

static void mutate_frame(struct mutation *mutation)
{
    GRand *random = mutation->random;
    Pprof__Profile *profile = mutation->profile;
    Pprof__Location *location = profile->location[below(random, profile->n_location)];
    Pprof__Function *function = profile->function[below(random, profile->n_function)];
    if (below(random, 2) && location->n_line)
        mutate_one_of(random, &location->line[0]->line, 1);
    else
        *(below(random, 2) ? &function->name : &function->filename) = below(random, profile->n_string_table);
}

static void mutate_profile(struct mutation *mutation)
{
    const Pprof__Profile *profile = mutation->profile;
    unsigned choice = below(mutation->random, 16);
    if (choice < 4 && profile->n_sample)
        mutate_sample(mutation);
    else if (choice == 4 && profile->n_location && profile->n_function)
        mutate_frame(mutation);
    else if (choice > 6 && profile->n_comment && (uint64_t)profile->comment[0] < profile->n_string_table)
        mutate_string(mutation, profile->comment[0]);
    else
        mutate_string(mutation, below(mutation->random, profile->n_string_table));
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
    if (!mutation.profile || !mutation.profile->n_string_table || !below(random, 16))
        return LLVMFuzzerMutate(data, bytes, room);
    mutate_profile(&mutation);
    return pprof__profile__get_packed_size(mutation.profile) <= room
               ? pprof__profile__pack(mutation.profile, data)
               : bytes;
}
