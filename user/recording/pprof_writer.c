#include "recording/pprof_writer.h"

#include <math.h>

#include <zlib.h>

#include "base/arena.h"
#include "base/text.h"
#include "base/units.h"
#include "pprof.pb-c.h"
#include "recording/gzip_tag.h"
#include "recording/metadata.h"

#define MAPPING_ID 1
#define ADDRESS_BITS 60
#define VALUES_MAX (SAMPLE_TYPES + GPU_TYPES + PATH_TYPES)
#define HEAP_TYPES 4
#define LABELS_MAX 6
#define GZIP_UNIX 3
#define GZIP_LEVEL 4
#define GZIP_MEMORY_LEVEL 8

/* clang-format off */
#define ENTRY_TYPES(prefix) \
    {prefix "alloc_objects", "count", offsetof(struct entry, extras[EXTRA_ALLOC_OBJECTS])}, \
    {prefix "alloc_space", "bytes", offsetof(struct entry, bytes[VIEW_ALLOC])}, \
    {prefix "inuse_objects", "count", offsetof(struct entry, extras[EXTRA_LIVE_OBJECTS])}, \
    {prefix "inuse_space", "bytes", offsetof(struct entry, bytes[VIEW_LIVE])}, \
    {prefix "peak_space", "bytes", offsetof(struct entry, bytes[VIEW_PEAK])}, \
    {prefix "highest_space", "bytes", offsetof(struct entry, extras[EXTRA_HIGHEST_BYTES])}, \
    {prefix "inuse_variance", "kibibytes_squared", offsetof(struct entry, extras[EXTRA_VARIANCE_KIB2])}, \
    {prefix "freed_lifetime", "byte_seconds", offsetof(struct entry, extras[EXTRA_FREED_BYTE_SECONDS])}
/* clang-format on */

const struct sample_type sample_types[SAMPLE_TYPES] = {ENTRY_TYPES("")};

const struct sample_type gpu_types[GPU_TYPES] = {
    ENTRY_TYPES("gpu_"),
    {"gpu_oom_space", "bytes", offsetof(struct entry, bytes[VIEW_FAILURE])},
};

const struct sample_type path_types[PATH_TYPES] = {
    {"held_space", "bytes", offsetof(struct reference_path, bytes)},
    {"held_objects", "count", offsetof(struct reference_path, objects)},
    {"held_gained_space", "bytes", offsetof(struct reference_path, gained_bytes)},
};

struct builder {
    struct arena *arena; /* owns everything that the protobuf message points to */
    GPtrArray *strings, *samples, *locations, *functions, *frames;
    GHashTable *string_indexes, *function_ids, *location_ids;
    struct frame kind_frames[KINDS]; /* for entries that have no stack */
    struct stack_table *path_frames;
    GHashTable *processes; /* from process label to struct process_info */
    size_t value_count;
};

static struct builder *builder_new(const struct snapshot *snapshot, size_t value_count)
{
    struct builder builder = {arena_new(),
                              g_ptr_array_new(),
                              g_ptr_array_new(),
                              g_ptr_array_new(),
                              g_ptr_array_new(),
                              g_ptr_array_new(),
                              g_hash_table_new(g_str_hash, g_str_equal),
                              g_hash_table_new(NULL, NULL),
                              g_hash_table_new(NULL, NULL),
                              .path_frames = stack_table_new(UINT32_MAX),
                              snapshot_processes_by_root(snapshot),
                              value_count};
    for (enum kind kind = 0; kind < KINDS; kind++)
        builder.kind_frames[kind].name =
            arena_copy(builder.arena, short_text("[%s]", kind_keys[kind]).text, sizeof(struct short_text));
    g_ptr_array_add(builder.strings, "");
    g_hash_table_insert(builder.string_indexes, "", NULL);
    return g_memdup2(&builder, sizeof(builder));
}

static void builder_free(struct builder *builder)
{
    g_hash_table_unref(builder->processes);
    stack_table_free(builder->path_frames);
    g_hash_table_unref(builder->location_ids);
    g_hash_table_unref(builder->function_ids);
    g_hash_table_unref(builder->string_indexes);
    g_ptr_array_unref(builder->frames);
    g_ptr_array_unref(builder->functions);
    g_ptr_array_unref(builder->locations);
    g_ptr_array_unref(builder->samples);
    g_ptr_array_unref(builder->strings);
    arena_free(builder->arena);
    g_free(builder);
}
DEFINE_SCOPED(builder)

#define KEEP(builder, value) arena_copy((builder)->arena, &(value), sizeof(value))

static char *keep_text(struct builder *builder, const char *text)
{
    return arena_copy(builder->arena, text, strlen(text) + 1);
}

static int64_t string_index(struct builder *builder, const char *text)
{
    gpointer index;
    if (g_hash_table_lookup_extended(builder->string_indexes, text, NULL, &index))
        return GPOINTER_TO_UINT(index);
    g_autoptr(GString) printable = g_string_new(NULL);
    append_printable(printable, text, "");
    g_hash_table_insert(builder->string_indexes, keep_text(builder, text),
                        GUINT_TO_POINTER(builder->strings->len));
    g_ptr_array_add(builder->strings, keep_text(builder, printable->str));
    return builder->strings->len - 1;
}

static uint64_t function_id(struct builder *builder, const struct frame *frame)
{
    Pprof__Function function = PPROF__FUNCTION__INIT;
    function.name = string_index(builder, frame->name);
    function.filename = string_index(builder, frame->path ? frame->path : "");
    gpointer key = GSIZE_TO_POINTER(function.name << 32 | function.filename);
    function.id = GPOINTER_TO_UINT(g_hash_table_lookup(builder->function_ids, key));
    if (!function.id) {
        function.id = builder->functions->len + 1;
        g_ptr_array_add(builder->functions, KEEP(builder, function));
        g_hash_table_insert(builder->function_ids, key, GUINT_TO_POINTER(function.id));
    }
    return function.id;
}

/*
 * Returns a made-up address for a frame. Python code has none, but Grafana Alloy and Pyroscope tell locations
 * apart by their address, within a profile and from one scrape to the next. So it is a hash of the frame's
 * line, path and name.
 */
static uint64_t address_of(const struct frame *frame)
{
    g_autofree char *text =
        g_strdup_printf("%d\n%s\n%s", frame->line, frame->path ? frame->path : "", frame->name);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_MD5, text, -1);
    digest[ADDRESS_BITS / 4] = '\0';
    return g_ascii_strtoull(digest, NULL, 16) | 1;
}

static uint64_t location_id(struct builder *builder, const struct frame *frame)
{
    uint64_t id = GPOINTER_TO_UINT(g_hash_table_lookup(builder->location_ids, frame));
    if (id)
        return id;
    Pprof__Line line = PPROF__LINE__INIT;
    line.function_id = function_id(builder, frame);
    line.line = frame->line;
    Pprof__Line *lines[] = {KEEP(builder, line)};
    Pprof__Location location = PPROF__LOCATION__INIT;
    location.id = builder->locations->len + 1;
    location.mapping_id = MAPPING_ID;
    location.address = address_of(frame);
    location.n_line = 1;
    location.line = KEEP(builder, lines);
    g_ptr_array_add(builder->locations, KEEP(builder, location));
    g_ptr_array_add(builder->frames, (gpointer)frame);
    g_hash_table_insert(builder->location_ids, (gpointer)frame, GUINT_TO_POINTER(location.id));
    return location.id;
}

static Pprof__Label *label(struct builder *builder, const char *key, const char *text)
{
    Pprof__Label label = PPROF__LABEL__INIT;
    label.key = string_index(builder, key);
    label.str = string_index(builder, text);
    return KEEP(builder, label);
}

/* `process`, `info` and `extra`, a further label, may be NULL. */
static void add_sample(struct builder *builder, const struct stack *innermost, const int64_t *values,
                       const char *kind, const char *process, const struct process_info *info,
                       Pprof__Label *extra)
{
    Pprof__Sample sample = PPROF__SAMPLE__INIT;
    size_t depth = 0;
    for (const struct stack *stack = innermost; stack; stack = stack->caller)
        depth++;
    sample.location_id = arena_allocate(builder->arena, depth * sizeof(uint64_t));
    for (const struct stack *stack = innermost; stack; stack = stack->caller)
        sample.location_id[sample.n_location_id++] = location_id(builder, stack->frame);
    sample.n_value = builder->value_count;
    sample.value = arena_copy(builder->arena, values, sample.n_value * sizeof(*values));
    Pprof__Label *labels[LABELS_MAX] = {label(builder, KIND_LABEL, kind)};
    sample.n_label = 1;
    if (process)
        labels[sample.n_label++] = label(builder, PROCESS_LABEL, process);
    if (extra)
        labels[sample.n_label++] = extra;
    if (info)
        labels[sample.n_label++] = label(builder, "host", info->host);
    if (info && *info->container)
        labels[sample.n_label++] = label(builder, "container_id", info->container);
    if (info && info->rank >= 0)
        labels[sample.n_label++] = label(builder, "rank", short_text("%lld", (long long)info->rank).text);
    sample.label = arena_copy(builder->arena, labels, sample.n_label * sizeof(void *));
    g_ptr_array_add(builder->samples, KEEP(builder, sample));
}

static const struct process_info *process_info_of(const struct builder *builder, const struct entry *entry)
{
    return g_hash_table_lookup(builder->processes, entry->process ? entry->process : "");
}

static void add_entry_as(struct builder *builder, const struct entry *entry, const int64_t *values,
                         const char *process, const struct process_info *info)
{
    struct stack stand_in = {NULL, &builder->kind_frames[entry->kind]};
    add_sample(builder, entry->stack ? entry->stack : &stand_in, values, kind_keys[entry->kind], process,
               info, entry->is_estimate ? label(builder, ESTIMATE_LABEL, "yes") : NULL);
}

static void add_entry(struct builder *builder, const struct entry *entry)
{
    int64_t values[VALUES_MAX] = {0}, any = 0;
    bool is_gpu = kind_is_gpu(entry->kind);
    for (size_t i = 0; i < (is_gpu ? GPU_TYPES : SAMPLE_TYPES); i++)
        any |= values[is_gpu ? SAMPLE_TYPES + i : i] =
            *(const int64_t *)((const char *)entry + (is_gpu ? gpu_types : sample_types)[i].offset);
    if (any)
        add_entry_as(builder, entry, values, entry->process, process_info_of(builder, entry));
}

/*
 * Adds the samples of the host or GPU snapshot, and a location for every frame that its metadata refers to.
 */
static void add_part(struct builder *builder, const struct snapshot *part)
{
    for (guint i = 0; i < part->entries->len; i++)
        add_entry(builder, snapshot_entry(part, i));
    for (guint i = 0; i < part->timelines->len; i++) {
        if (snapshot_timeline(part, i)->key.frame)
            location_id(builder, snapshot_timeline(part, i)->key.frame);
    }
    for (int i = 0; i < KILL_LINES_MAX; i++) {
        if (part->kill.lines[i].key.frame)
            location_id(builder, part->kill.lines[i].key.frame);
    }
    if (part->gpu_stats.failure.frame)
        location_id(builder, part->gpu_stats.failure.frame);
}

/*
 * Adds a reference path as a sample. pprof does not show the metadata, so a top frame marks a partial scan.
 */
static void add_path(struct builder *builder, const struct reference_path *path, bool is_partial,
                     bool is_listed)
{
    int64_t values[VALUES_MAX] = {0};
    for (size_t i = 0; i < PATH_TYPES; i++)
        values[builder->value_count - PATH_TYPES + i] =
            *(const int64_t *)((const char *)path + path_types[i].offset);
    g_autofree char *text = g_strconcat(is_partial ? PARTIAL_FRAME ";" : "", path->text, NULL);
    g_auto(GStrv) names = g_strsplit(text, ";", 0);
    const struct stack *stack = NULL;
    for (char **name = names; *name; name++)
        stack = stack_table_push(builder->path_frames, stack, stack_table_label(builder->path_frames, *name));
    add_sample(builder, stack, values, REFERENCE_PATH_KIND, path->process, NULL,
               is_listed ? label(builder, HOLDER_LABEL, path->holder_id) : NULL);
}

static void add_paths(struct builder *builder, const struct holders *holders)
{
    g_autoptr(GPtrArray) listed = listed_holders(holders);
    g_autoptr(GHashTable) ids = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < listed->len; i++)
        g_hash_table_add(ids, (gpointer)((const struct holder *)listed->pdata[i])->id);
    for (guint i = 0; i < holders->paths->len; i++) {
        const struct reference_path *path = holders->paths->pdata[i];
        add_path(builder, path, holders_are_partial(holders),
                 path->holder_id && g_hash_table_contains(ids, path->holder_id));
    }
}

/* Orders samples by their stacks, outermost frame first. The file is then smaller and quicker to read. */
static int by_stack(gconstpointer left, gconstpointer right)
{
    const Pprof__Sample *a = *(Pprof__Sample *const *)left, *b = *(Pprof__Sample *const *)right;
    size_t i = a->n_location_id, j = b->n_location_id;
    while (i && j && a->location_id[i - 1] == b->location_id[j - 1])
        i--, j--;
    uint64_t first = i ? a->location_id[i - 1] : 0, second = j ? b->location_id[j - 1] : 0;
    return (first > second) - (first < second);
}

static Pprof__ValueType *value_type(struct builder *builder, const char *name, const char *unit)
{
    Pprof__ValueType type = PPROF__VALUE_TYPE__INIT;
    type.type = string_index(builder, name);
    type.unit = string_index(builder, unit);
    return KEEP(builder, type);
}

/* Appends sample types to the profile. The type whose offset is `shown_offset` becomes the default. */
static void add_types(struct builder *builder, Pprof__Profile *profile, const struct sample_type *types,
                      size_t count, size_t shown_offset)
{
    for (const struct sample_type *type = types; type < types + count; type++) {
        profile->sample_type[profile->n_sample_type++] = value_type(builder, type->name, type->unit);
        if (type->offset == shown_offset)
            profile->default_sample_type = string_index(builder, type->name);
    }
}

static size_t offset_of_view(enum view view)
{
    return offsetof(struct entry, bytes) + view * sizeof(uint64_t);
}

static Pprof__Profile start_profile(struct builder *builder, const struct snapshot *snapshot)
{
    Pprof__Profile profile = PPROF__PROFILE__INIT;
    profile.sample_type = arena_allocate(builder->arena, builder->value_count * sizeof(void *));
    profile.time_nanos = snapshot->time_us * 1000;
    profile.period_type = value_type(builder, "space", "bytes");
    profile.period = snapshot->run.sample_interval;

    /* This mapping tells pprof that the profile is already symbolized. */
    Pprof__Mapping mapping = PPROF__MAPPING__INIT;
    mapping.id = MAPPING_ID;
    mapping.memory_limit = 1ULL << ADDRESS_BITS;
    mapping.filename = string_index(builder, snapshot->run.name);
    mapping.has_functions = mapping.has_filenames = mapping.has_line_numbers = true;
    Pprof__Mapping *mappings[] = {KEEP(builder, mapping)};
    profile.n_mapping = 1;
    profile.mapping = KEEP(builder, mappings);
    return profile;
}

static void write_gzipped(FILE *out, const Pprof__Profile *profile, char *tag)
{
    g_autofree uint8_t *packed = g_malloc(pprof__profile__get_packed_size(profile));
    z_stream stream = {.next_in = packed, .avail_in = pprof__profile__pack(profile, packed)};
    if (deflateInit2(&stream, GZIP_LEVEL, Z_DEFLATED, GZIP_WINDOW_BITS, GZIP_MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        g_error("out of memory");
    gz_header header = {.os = GZIP_UNIX};
    header.comment = (Bytef *)tag;
    deflateSetHeader(&stream, &header);
    stream.avail_out = deflateBound(&stream, stream.avail_in);
    g_autofree uint8_t *gzipped = stream.next_out = g_malloc(stream.avail_out);
    deflate(&stream, Z_FINISH);
    fwrite(gzipped, 1, stream.total_out, out);
    deflateEnd(&stream);
}

/* `tag` may be NULL. */
static void finish_profile(FILE *out, struct builder *builder, Pprof__Profile *profile, char *tag)
{
    g_ptr_array_sort(builder->samples, by_stack);
    profile->n_sample = builder->samples->len;
    profile->sample = (Pprof__Sample **)builder->samples->pdata;
    profile->n_location = builder->locations->len;
    profile->location = (Pprof__Location **)builder->locations->pdata;
    profile->n_function = builder->functions->len;
    profile->function = (Pprof__Function **)builder->functions->pdata;
    profile->n_string_table = builder->strings->len;
    profile->string_table = (char **)builder->strings->pdata;
    write_gzipped(out, profile, tag);
}

void pprof_write_recording(FILE *out, const struct snapshot *snapshot, const struct pprof_options *options)
{
    scoped(builder) builder = builder_new(snapshot, recording_value_count(snapshot));
    const struct holders *holders = snapshot->holders;
    for (const struct snapshot *part = snapshot; part; part = part->gpu)
        add_part(builder, part);
    if (holders)
        add_paths(builder, holders);

    Pprof__Profile profile = start_profile(builder, snapshot);
    profile.duration_nanos = llround(snapshot->watched_seconds * 1e9);
    size_t view = offset_of_view(options->view);
    add_types(builder, &profile, sample_types, SAMPLE_TYPES, view);
    if (snapshot->gpu)
        add_types(builder, &profile, gpu_types, GPU_TYPES, options->shows_gpu ? view : SIZE_MAX);
    if (holders)
        add_types(builder, &profile, path_types, PATH_TYPES,
                  options->shows_holders ? path_types->offset : SIZE_MAX);

    g_autofree char *text = metadata_write(snapshot, builder->frames, builder->location_ids);
    int64_t comment = builder->strings->len;
    g_ptr_array_add(builder->strings, text);
    profile.n_comment = 1;
    profile.comment = &comment;
    g_autofree char *tag = gzip_tag_write(snapshot, options->shows_gpu);
    finish_profile(out, builder, &profile, tag);
}

/*
 * Scrapers subtract each sample's allocations from those in the previous scrape. A process's label changes
 * when it ends, and a scraper would then count its allocations again. So allocations are summed over the
 * whole job, and only the live values have process labels.
 */
static void add_heap_samples(struct builder *builder, const struct snapshot *snapshot)
{
    g_autoptr(GHashTable) sums = g_hash_table_new(entry_stack_hash, entry_stack_equal);
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct entry *entry = snapshot_entry(snapshot, i);
        const struct process_info *info = process_info_of(builder, entry);
        int64_t live[HEAP_TYPES] = {0, 0, (int64_t)entry->extras[EXTRA_LIVE_OBJECTS],
                                    (int64_t)entry->bytes[VIEW_LIVE]};
        if (entry->bytes[VIEW_LIVE])
            add_entry_as(builder, entry, live, info ? info->name : NULL, info);
        if (!entry->bytes[VIEW_ALLOC])
            continue;
        Pprof__Sample *sum = g_hash_table_lookup(sums, entry);
        if (!sum) {
            add_entry_as(builder, entry, (int64_t[HEAP_TYPES]){0}, NULL, NULL);
            sum = builder->samples->pdata[builder->samples->len - 1];
            g_hash_table_insert(sums, (gpointer)entry, sum);
        }
        sum->value[0] += (int64_t)entry->extras[EXTRA_ALLOC_OBJECTS];
        sum->value[1] += (int64_t)entry->bytes[VIEW_ALLOC];
    }
}

/* The profile has no duration, because tools take a heap profile that has one for a difference. */
void pprof_write_heap_profile(FILE *out, const struct snapshot *snapshot, enum view view)
{
    scoped(builder) builder = builder_new(snapshot, HEAP_TYPES);
    add_heap_samples(builder, snapshot);
    Pprof__Profile profile = start_profile(builder, snapshot);
    add_types(builder, &profile, sample_types, HEAP_TYPES, offset_of_view(view));
    finish_profile(out, builder, &profile, NULL);
}
