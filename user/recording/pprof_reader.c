/*
 * Reads a recording into a snapshot; recording.h declares recording_read(). The file is untrusted, so every
 * index is checked and the memory for decoding it is bounded.
 */
#include <errno.h>
#include <sys/mman.h>

#include <zlib.h>

#include "base/arena.h"
#include "base/descriptor.h"
#include "base/text.h"
#include "pprof.pb-c.h"
#include "recording/fields.h"
#include "recording/metadata.h"

#define FIRST_CHUNK_BYTES (32U << 10)
#define CHUNK_BYTES (1U << 20)
/*
 * Two bytes of protobuf can decode to a hundred bytes of memory, so decoding has an absolute and a relative
 * limit.
 */
#define DECODED_BYTES_MAX (2000ULL << 20)
#define DECODING_GROWTH_MAX 64
#define DEPTH_MAX 1024
#define PATH_BYTES_MAX (64 << 10)

typedef struct gzFile_s GzipFile;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GzipFile, gzclose)

static GByteArray *unzip(const char *path, GError **error)
{
    g_autoptr(GzipFile) file = gzopen(path, "rbe");
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    for (int got = 1; file && got > 0 && bytes->len <= RECORDING_UNPACKED_BYTES_MAX;) {
        guint before = bytes->len, chunk = CLAMP(before, FIRST_CHUNK_BYTES, CHUNK_BYTES);
        got = gzread(file, g_byte_array_set_size(bytes, before + chunk)->data + before, chunk);
        g_byte_array_set_size(bytes, before + MAX(got, 0));
        if (got > 0 && gzdirect(file))
            break;
    }
    int status = Z_ERRNO;
    if (file)
        gzerror(file, &status);
    if (status == Z_ERRNO)
        fail(error, "%s", g_strerror(errno));
    else if (status == Z_BUF_ERROR || (status == Z_OK && !bytes->len))
        fail(error, "it is truncated");
    else if (status != Z_OK)
        fail(error, "it is damaged");
    else if (gzdirect(file))
        fail(error, "it is not a recording of pyheapbpf; give a .pb.gz file, or a directory of them");
    else if (bytes->len > RECORDING_UNPACKED_BYTES_MAX)
        fail(error, "it unpacks to more than the limit of %u MiB", RECORDING_UNPACKED_BYTES_MAX >> 20);
    else
        return g_steal_pointer(&bytes);
    return NULL;
}

/* An allocator for protobuf-c that fails once a budget is spent. Everything is freed with the arena. */
struct budget {
    struct arena *arena;
    uint64_t bytes_left;
    bool is_spent;
};

static void *budget_allocate(void *context, size_t bytes)
{
    struct budget *budget = context;
    budget->is_spent |= bytes > budget->bytes_left;
    budget->bytes_left -= MIN(bytes, budget->bytes_left);
    return budget->is_spent ? NULL : arena_allocate(budget->arena, bytes);
}

static void free_nothing(void *context G_GNUC_UNUSED, void *block G_GNUC_UNUSED)
{
}

struct pprof_reader {
    const Pprof__Profile *profile;
    json_object *metadata;
    struct stack_table *stacks;
    GPtrArray *frames;
    struct snapshot *snapshot;
    bool is_table_full;
    uint64_t path_bytes;
    const struct stack *latest[DEPTH_MAX]; /* the stack that was last read at each depth */
};

/* Returns an entry of the string table, or NULL if the index is out of range. */
static const char *string_at(const Pprof__Profile *profile, int64_t index)
{
    return (uint64_t)index < profile->n_string_table ? profile->string_table[index] : NULL;
}

/*
 * Returns the frame of the next location, or NULL if it is invalid or the stack table is full. The ids of
 * locations and functions must count from 1 in the order of the file.
 */
static const struct frame *read_frame(struct pprof_reader *reader, const Pprof__Location *location)
{
    const Pprof__Profile *profile = reader->profile;
    uint64_t function_id = location->n_line == 1 ? location->line[0]->function_id : 0;
    if (location->id != reader->frames->len + 1 || function_id - 1 >= profile->n_function)
        return NULL;
    const Pprof__Function *function = profile->function[function_id - 1];
    struct frame frame = {string_at(profile, function->name), string_at(profile, function->filename),
                          .line = (int32_t)location->line[0]->line};
    if (function->id != function_id || !frame.name || !frame.path)
        return NULL;
    frame.is_native =
        g_str_equal(frame.name, NATIVE_FRAMES_CUT) || g_str_equal(frame.name, NATIVE_FRAMES_LOST);
    if (!*frame.path && !frame.line)
        frame.path = NULL;
    else if (!metadata_describe_file(reader->metadata, &frame))
        return NULL;
    const struct frame *kept = stack_table_frame(reader->stacks, frame);
    reader->is_table_full = !kept;
    return kept;
}

static const char *label_of(const Pprof__Profile *profile, const Pprof__Sample *sample, const char *key)
{
    for (size_t i = 0; i < sample->n_label; i++) {
        if (g_strcmp0(string_at(profile, sample->label[i]->key), key) == 0)
            return string_at(profile, sample->label[i]->str);
    }
    return NULL;
}

/*
 * Returns a sample's stack, or NULL if it is invalid or the stack table is full. Samples are sorted by stack,
 * so most of each stack is found in reader->latest without a lookup in the table.
 */
static const struct stack *read_stack(struct pprof_reader *reader, const Pprof__Sample *sample)
{
    const struct stack *stack = NULL;
    for (size_t depth = 0; depth < sample->n_location_id; depth++) {
        uint64_t index = sample->location_id[sample->n_location_id - 1 - depth] - 1;
        if (index >= reader->frames->len || depth >= DEPTH_MAX)
            return NULL;
        const struct frame *frame = reader->frames->pdata[index];
        const struct stack **latest = &reader->latest[depth];
        if (!*latest || (*latest)->caller != stack || (*latest)->frame != frame)
            *latest = stack_table_push(reader->stacks, stack, frame);
        stack = *latest;
        reader->is_table_full = !stack;
        if (!stack)
            break;
    }
    return stack;
}

static bool read_values(const int64_t *values, const struct sample_type *types, size_t count, void *owner)
{
    for (size_t i = 0; i < count; i++) {
        if (values[i] < 0)
            return false;
        *(uint64_t *)((char *)owner + types[i].offset) = values[i];
    }
    return true;
}

static bool read_path(struct pprof_reader *reader, const Pprof__Sample *sample, const struct stack *stack)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GString) name = g_string_new(NULL);
    for (; stack && (stack->caller || !g_str_equal(stack->frame->name, PARTIAL_FRAME));
         stack = stack->caller) {
        append_printable(g_string_truncate(name, 0), stack->frame->name, ";");
        g_string_prepend(text, g_string_append(name, text->len ? ";" : "")->str);
        if (text->len > PATH_BYTES_MAX)
            return false;
    }
    struct reference_path path = {label_of(reader->profile, sample, PROCESS_LABEL), .text = text->str,
                                  .holder_id = label_of(reader->profile, sample, HOLDER_LABEL)};
    reader->path_bytes += text->len;
    if (!path.process || !text->len || g_str_has_prefix(text->str, PARTIAL_FRAME) ||
        reader->path_bytes > DECODED_BYTES_MAX ||
        !read_values(sample->value + sample->n_value - PATH_TYPES, path_types, PATH_TYPES, &path) ||
        path.gained_bytes > path.bytes)
        return false;
    /* Paths with the same text are added up, and their sum must still fit in a sample. */
    path.bytes = MIN(path.bytes, RECORDED_INTEGER_MAX);
    path.objects = MIN(path.objects, RECORDED_INTEGER_MAX);
    path.gained_bytes = MIN(path.gained_bytes, RECORDED_INTEGER_MAX);
    holders_add_path(reader->snapshot->holders, path);
    return true;
}

static bool read_sample(struct pprof_reader *reader, const Pprof__Sample *sample)
{
    const char *kind_name = label_of(reader->profile, sample, KIND_LABEL);
    int kind = index_of_name(kind_name, kind_keys, KINDS);
    const struct stack *stack = read_stack(reader, sample);
    bool has_scan = reader->snapshot->holders;
    if (!stack || sample->n_value != recording_value_count(reader->snapshot))
        return false;
    if (kind < 0)
        return has_scan && g_strcmp0(kind_name, REFERENCE_PATH_KIND) == 0 && read_path(reader, sample, stack);
    struct snapshot *part = kind_is_gpu(kind) ? reader->snapshot->gpu : reader->snapshot;
    if (!part)
        return false;
    struct entry entry = {snapshot_keep_text(part, label_of(reader->profile, sample, PROCESS_LABEL)),
                          kind_has_stacks(kind) ? stack : NULL, kind,
                          .is_estimate = label_of(reader->profile, sample, ESTIMATE_LABEL) != NULL};
    bool is_whole = kind_is_gpu(kind)
                        ? read_values(sample->value + SAMPLE_TYPES, gpu_types, GPU_TYPES, &entry)
                        : read_values(sample->value, sample_types, SAMPLE_TYPES, &entry);
    g_array_append_val(part->entries, entry);
    return is_whole;
}

static bool read_profile(struct pprof_reader *reader)
{
    const Pprof__Profile *profile = reader->profile;
    for (size_t i = 0; i < profile->n_location; i++) {
        const struct frame *frame = read_frame(reader, profile->location[i]);
        if (!frame)
            return false;
        g_ptr_array_add(reader->frames, (gpointer)frame);
    }
    for (size_t i = 0; i < profile->n_sample; i++) {
        if (!read_sample(reader, profile->sample[i]))
            return false;
    }
    for (struct snapshot *part = reader->snapshot; part; part = part->gpu)
        snapshot_add_up(part);
    return metadata_read(reader->metadata, reader->frames, reader->snapshot);
}

static struct snapshot *read_snapshot(const Pprof__Profile *profile, struct stack_table *stacks,
                                      GError **error)
{
    const char *text = profile->n_comment == 1 ? string_at(profile, profile->comment[0]) : NULL;
    g_autoptr(json_object) metadata = metadata_parse(text ? text : "", error);
    if (!metadata)
        return NULL;
    g_autoptr(GPtrArray) frames = g_ptr_array_new();
    scoped(snapshot) snapshot = metadata_new_snapshot(metadata);
    struct pprof_reader reader = {profile, metadata, stacks, frames, .snapshot = snapshot};
    if (read_profile(&reader))
        return g_steal_pointer(&snapshot);
    fail(error, reader.is_table_full
                    ? "the recordings have too many distinct stacks for one report; report fewer at a time"
                    : "it is damaged, or another program has rewritten it");
    return NULL;
}

struct snapshot *recording_read(const char *path, struct stack_table *stacks, GError **error)
{
    g_autoptr(GByteArray) bytes = unzip(path, error);
    if (!bytes)
        return NULL;
    scoped(arena) arena = arena_new();
    struct budget budget = {
        arena, MIN((uint64_t)DECODING_GROWTH_MAX * bytes->len + CHUNK_BYTES, DECODED_BYTES_MAX), false};
    ProtobufCAllocator allocator = {budget_allocate, free_nothing, &budget};
    const Pprof__Profile *profile = pprof__profile__unpack(&allocator, bytes->len, bytes->data);
    if (profile)
        return read_snapshot(profile, stacks, error);
    fail(error, budget.is_spent ? "it takes more memory to decode than the limit"
                                : "it is not a recording of pyheapbpf, or is damaged");
    return NULL;
}

struct snapshot *recording_parse(GBytes *contents, struct stack_table *stacks, GError **error)
{
    scoped_fd file = memfd_create("recording", MFD_CLOEXEC);
    gsize bytes;
    const void *data = g_bytes_get_data(contents, &bytes);
    if (write(file, data, bytes) != (ssize_t)bytes) {
        fail(error, "%s", g_strerror(errno));
        return NULL;
    }
    g_autofree char *path = descriptor_path(file);
    return recording_read(path, stacks, error);
}
