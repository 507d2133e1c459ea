#include "collect/native/code_file.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "elf/debug_files.h"
#include "elf/demangle.h"
#include "elf/dwarf_lines.h"
#include "elf/symtab.h"
#include "inject/placement.h"

#define DWARF_BYTES_MAX (64U << 20)
#define CALLS_REMEMBERED_MAX 65536

struct code_files {
    GHashTable *by_identity; /* it holds no reference to the files */
    uint64_t dwarf_bytes_left;
};

struct call_site {
    struct cfi_rule *rule;
    GPtrArray *frames; /* of struct native_frame; NULL until they are asked for */
};

/* Most files never appear in a stack, so the last four fields are filled in at first use. */
struct code_file {
    struct code_files *files;
    char *identity, *path, *name;
    struct binary *binary;
    GHashTable *calls; /* by address */
    struct cfi *rules;
    struct symtab *names;
    struct dwarf_lines *lines;
};

struct code_files *code_files_new(void)
{
    struct code_files files = {g_hash_table_new(g_str_hash, g_str_equal), DWARF_BYTES_MAX};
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
    struct call_site *call = pointer;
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
    file = file ? code_file_ref(file) : code_file_new(files, handle, identity, mapping->path);
    uint64_t address = 0;
    if (file && !binary_mapped_address(file->binary, mapping->file_offset, &address))
        g_clear_pointer(&file, code_file_free);
    *bias = mapping->range.start - address;
    return file;
}

struct code_file *code_file_ref(struct code_file *file)
{
    return g_rc_box_acquire(file);
}

static void code_file_clear(gpointer pointer)
{
    struct code_file *file = pointer;
    g_hash_table_remove(file->files->by_identity, file->identity);
    g_clear_pointer(&file->calls, g_hash_table_unref);
    dwarf_lines_free(file->lines);
    symtab_free(file->names);
    cfi_free(file->rules);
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

static struct call_site *call_at(struct code_file *file, uint64_t address)
{
    if (!file->calls) {
        file->calls = g_hash_table_new_full(NULL, NULL, NULL, call_free);
        file->rules = cfi_open(file->binary);
    }
    struct call_site *call = g_hash_table_lookup(file->calls, GSIZE_TO_POINTER(address));
    if (call)
        return call;
    if (g_hash_table_size(file->calls) >= CALLS_REMEMBERED_MAX)
        g_hash_table_remove_all(file->calls);
    call = g_new0(struct call_site, 1);
    call->rule = cfi_rule_at(file->rules, address);
    g_hash_table_insert(file->calls, GSIZE_TO_POINTER(address), call);
    return call;
}

const struct cfi_rule *code_file_rule(struct code_file *file, uint64_t address)
{
    return call_at(file, address)->rule;
}

static void open_names(struct code_file *file, const struct target_fs *fs)
{
    gint64 started_us = g_get_monotonic_time();
    g_autofree char *progress = g_strdup_printf("loading the symbols of %s", file->name);
    log_progress(progress);
    scoped(binary) debug = debug_file_of(file->binary, file->path, fs);
    bool has_symbols = debug && binary_section_bytes(debug, ".symtab");
    file->names = symtab_open(has_symbols ? debug : file->binary);
    file->lines = dwarf_lines_open(debug ? debug : file->binary, fs, &file->files->dwarf_bytes_left);
    log_progress(NULL);
    log_info("loaded the symbols of %s in %.1f ms", file->path,
             (double)(g_get_monotonic_time() - started_us) / 1000);
}

static struct native_frame *frame_of(const struct code_file *file, struct source_location location,
                                     uint64_t address)
{
    g_autofree char *name = location.function ? demangle(location.function)
                                              : g_strdup_printf("%s+0x%" PRIx64, file->name, address);
    bool has_line = location.file && location.line > 0;
    g_autofree char *source = has_line ? g_path_get_basename(location.file) : NULL;
    return native_frame_new((struct frame){name, has_line ? location.file : file->path,
                                           has_line ? source : file->name, has_line ? location.line : 0,
                                           .in_library = true, .is_native = true});
}

const GPtrArray *code_file_frames(struct code_file *file, uint64_t address, const struct target_fs *fs)
{
    struct call_site *call = call_at(file, address);
    if (call->frames)
        return call->frames;
    call->frames = g_ptr_array_new_with_free_func((GDestroyNotify)native_frame_free);
    if (g_str_has_suffix(file->name, ":" SHIM_NAME))
        return call->frames;
    if (!file->names)
        open_names(file, fs);
    g_autoptr(GArray) locations = dwarf_lines_at(file->lines, address);
    g_autofree char *symbol = symtab_name_at(file->names, address);
    if (symbol)
        g_array_index(locations, struct source_location, locations->len - 1).function = symbol;
    for (guint i = 0; i < locations->len; i++)
        g_ptr_array_add(call->frames,
                        frame_of(file, g_array_index(locations, struct source_location, i), address));
    return call->frames;
}
