#include "collect/native/code_file.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "elf/demangle.h"
#include "base/descriptor.h"
#include "inject/placement.h"
#include "elf/debug_files.h"
#include "elf/symtab.h"
#include "elf/dwarf_lines.h"

#define DWARF_BYTES_MAX (64U << 20)
#define CALLS_REMEMBERED_MAX 65536

struct code_files {
    struct stack_table *frames;
    GHashTable *by_identity; /* it holds no share */
    uint64_t dwarf_bytes_left;
};

struct call {
    struct frame_rule *rule;
    GPtrArray *frames; /* NULL until they are asked for */
};

/* Most files never allocate, so all but the binary is opened at first use. */
struct code_file {
    struct code_files *files;
    char *identity, *path, *name;
    struct binary *binary;
    GHashTable *calls; /* by address */
    struct frame_rules *rules;
    struct function_names *names;
    struct source_places *places;
};

struct code_files *code_files_new(struct stack_table *frames)
{
    struct code_files files = {frames, g_hash_table_new(g_str_hash, g_str_equal), DWARF_BYTES_MAX};
    return g_memdup2(&files, sizeof(files));
}

void code_files_free(struct code_files *files)
{
    if (files)
        g_hash_table_unref(files->by_identity);
    g_free(files);
}

static void call_free(gpointer pointer)
{
    struct call *call = pointer;
    g_clear_pointer(&call->frames, g_ptr_array_unref);
    g_free(call->rule);
    g_free(call);
}

static struct code_file *code_file_new(struct code_files *files, int handle, const char *identity,
                                       const char *mapped_path)
{
    int fd = descriptor_reopen(handle, O_RDONLY);
    struct binary *binary = fd >= 0 ? binary_open(fd) : NULL;
    if (!binary)
        return NULL;
    GString *path = g_string_new(mapped_path);
    g_string_replace(path, " (deleted)", "", 1);
    struct code_file *file = g_rc_box_new(struct code_file);
    *file = (struct code_file){files, g_strdup(identity), .name = g_path_get_basename(path->str),
                               .binary = binary};
    file->path = g_string_free(path, FALSE);
    g_hash_table_insert(files->by_identity, file->identity, file);
    return file;
}

struct code_file *code_file_open(struct code_files *files, const struct process *process,
                                 const struct mapping *mapping, uint64_t *bias)
{
    scoped_fd handle = process_mapped_file(process, mapping->range);
    struct stat status;
    if (handle < 0 || fstat(handle, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    g_autofree char *identity = file_identity(&status);
    struct code_file *file = g_hash_table_lookup(files->by_identity, identity);
    file = file ? code_file_share(file) : code_file_new(files, handle, identity, mapping->path);
    uint64_t address = 0;
    if (file && !binary_mapped_address(file->binary, mapping->file_offset, &address))
        g_clear_pointer(&file, code_file_free);
    *bias = mapping->range.start - address;
    return file;
}

struct code_file *code_file_share(struct code_file *file)
{
    return g_rc_box_acquire(file);
}

static void code_file_clear(gpointer pointer)
{
    struct code_file *file = pointer;
    g_hash_table_remove(file->files->by_identity, file->identity);
    g_clear_pointer(&file->calls, g_hash_table_unref);
    source_places_free(file->places);
    function_names_free(file->names);
    frame_rules_free(file->rules);
    binary_free(file->binary);
    g_free(file->name);
    g_free(file->path);
    g_free(file->identity);
}

void code_file_free(struct code_file *file)
{
    if (file)
        g_rc_box_release_full(file, code_file_clear);
}

static struct call *call_at(struct code_file *file, uint64_t address)
{
    if (!file->calls) {
        file->calls = g_hash_table_new_full(NULL, NULL, NULL, call_free);
        file->rules = frame_rules_open(file->binary);
    }
    struct call *call = g_hash_table_lookup(file->calls, GSIZE_TO_POINTER(address));
    if (call)
        return call;
    if (g_hash_table_size(file->calls) >= CALLS_REMEMBERED_MAX)
        g_hash_table_remove_all(file->calls);
    call = g_new0(struct call, 1);
    call->rule = frame_rule_at(file->rules, address);
    g_hash_table_insert(file->calls, GSIZE_TO_POINTER(address), call);
    return call;
}

const struct frame_rule *code_file_rule(struct code_file *file, uint64_t address)
{
    return call_at(file, address)->rule;
}

static void open_names(struct code_file *file, const struct vantage *vantage)
{
    scoped(binary) debug = debug_file_of(file->binary, file->path, vantage);
    bool has_symbols = debug && binary_section_bytes(debug, ".symtab");
    file->names = function_names_open(has_symbols ? debug : file->binary);
    file->places = source_places_open(debug ? debug : file->binary, vantage, &file->files->dwarf_bytes_left);
}

static const struct frame *frame_of(const struct code_file *file, struct source_place place, uint64_t address)
{
    g_autofree char *name =
        place.function ? demangle(place.function) : g_strdup_printf("%s+0x%" PRIx64, file->name, address);
    bool has_line = place.file && place.line > 0;
    g_autofree char *source = has_line ? g_path_get_basename(place.file) : NULL;
    return stack_table_frame(file->files->frames,
                             (struct frame){name, has_line ? place.file : file->path,
                                            has_line ? source : file->name, has_line ? place.line : 0,
                                            .in_library = true, .is_native = true});
}

const GPtrArray *code_file_frames(struct code_file *file, uint64_t address, const struct vantage *vantage)
{
    struct call *call = call_at(file, address);
    if (call->frames)
        return call->frames;
    call->frames = g_ptr_array_new();
    if (g_str_has_suffix(file->name, ":" GATE_NAME))
        return call->frames;
    if (!file->names)
        open_names(file, vantage);
    g_autoptr(GArray) places = source_places_at(file->places, address);
    g_autofree char *symbol = function_name_at(file->names, address);
    if (symbol)
        g_array_index(places, struct source_place, places->len - 1).function = symbol;
    for (guint i = 0; i < places->len; i++)
        g_ptr_array_add(call->frames,
                        (gpointer)frame_of(file, g_array_index(places, struct source_place, i), address));
    return call->frames;
}

static void mark_call(gpointer address G_GNUC_UNUSED, gpointer value, gpointer marks)
{
    const struct call *call = value;
    for (guint i = 0; call->frames && i < call->frames->len; i++)
        mark(marks, call->frames->pdata[i]);
}

static void mark_file(gpointer identity G_GNUC_UNUSED, gpointer value, gpointer marks)
{
    const struct code_file *file = value;
    if (file->calls)
        g_hash_table_foreach(file->calls, mark_call, marks);
}

void code_files_mark(const struct code_files *files, struct marks *marks)
{
    g_hash_table_foreach(files->by_identity, mark_file, marks);
}
