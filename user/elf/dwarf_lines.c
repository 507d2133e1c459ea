#include "elf/dwarf_lines.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>

#include "base/blocking.h"
#include "base/log.h"
#include "base/units.h"
#include "elf/debug_files.h"

#define NESTING_MAX 64

struct debug_data {
    struct binary *binary;
    Dwarf *dwarf;
    uint64_t bytes;
};

struct dwarf_lines {
    struct debug_data own;
    struct debug_data shared; /* dwz's supplementary file, if there is one */
    uint64_t *budget_bytes;
};

/*
 * Refuses a file with an unterminated string section, because libdw 0.188 would read past its end. The check
 * comes second because opening is what decompresses the sections.
 */
static Dwarf *open_dwarf(const struct binary *binary)
{
    Dwarf *dwarf = dwarf_begin_elf(binary_elf(binary), DWARF_C_READ, NULL);
    if (binary_has_unterminated_strings(binary, ".debug_str") ||
        binary_has_unterminated_strings(binary, ".debug_line_str"))
        g_clear_pointer(&dwarf, dwarf_end);
    return dwarf;
}

/* Takes ownership of `binary`, which may be NULL, and opens its DWARF if that fits in the budget. */
static struct debug_data load_debug_data(struct binary *binary, uint64_t *budget_bytes)
{
    uint64_t bytes = binary ? binary_section_bytes(binary, ".debug_") : 0;
    if (bytes > *budget_bytes)
        log_info("skipped %s of DWARF, since only %s more may be loaded; those frames have no line numbers",
                 as_size((double)bytes).text, as_size((double)*budget_bytes).text);
    Dwarf *dwarf = bytes && bytes <= *budget_bytes ? open_dwarf(binary) : NULL;
    *budget_bytes -= dwarf ? bytes : 0;
    return (struct debug_data){binary, dwarf, dwarf ? bytes : 0};
}

struct dwarf_lines *dwarf_lines_open(struct binary *binary, const struct target_fs *fs,
                                     uint64_t *budget_bytes)
{
    assert_may_block();
    struct dwarf_lines *lines = g_new(struct dwarf_lines, 1);
    /*
     * Refuse .zdebug sections, the old form of compression: they have no ELF compression header to give their
     * full size.
     */
    bool is_bounded = !binary_section_bytes(binary, ".zdebug_");
    *lines = (struct dwarf_lines){load_debug_data(is_bounded ? binary_ref(binary) : NULL, budget_bytes),
                                  .budget_bytes = budget_bytes};
    const char *path;
    const void *id;
    ssize_t id_bytes = lines->own.dwarf ? dwelf_dwarf_gnu_debugaltlink(lines->own.dwarf, &path, &id) : 0;
    /*
     * Find the supplementary file here. Left to itself, libdw would open whatever path the target's file
     * names, in the profiler's root.
     */
    if (id_bytes > 0) {
        g_autoptr(GBytes) build_id = g_bytes_new(id, id_bytes);
        lines->shared = load_debug_data(debug_file_shared(path, build_id, fs), budget_bytes);
        dwarf_setalt(lines->own.dwarf, lines->shared.dwarf);
    }
    if (!lines->own.dwarf || (id_bytes && !lines->shared.dwarf))
        g_clear_pointer(&lines, dwarf_lines_free);
    return lines;
}

void dwarf_lines_free(struct dwarf_lines *lines)
{
    if (!lines)
        return;
    *lines->budget_bytes += lines->own.bytes + lines->shared.bytes;
    dwarf_end(lines->own.dwarf);
    dwarf_end(lines->shared.dwarf);
    binary_free(lines->own.binary);
    binary_free(lines->shared.binary);
    g_free(lines);
}

/*
 * Finds the compilation unit of an address by trying each, because clang writes no .debug_aranges. A unit
 * that names a .dwo file is skipped, because libdw would open that file.
 */
static bool find_unit(Dwarf *dwarf, uint64_t address, Dwarf_Die *unit)
{
    size_t header_bytes;
    for (Dwarf_Off at = 0, next; dwarf_nextcu(dwarf, at, &next, &header_bytes, NULL, NULL, NULL) == 0;
         at = next) {
        if (dwarf_offdie(dwarf, at + header_bytes, unit) && dwarf_tag(unit) == DW_TAG_compile_unit &&
            !dwarf_hasattr(unit, DW_AT_GNU_dwo_name) && !dwarf_hasattr(unit, DW_AT_dwo_name) &&
            dwarf_haspc(unit, address) > 0)
            return true;
    }
    return false;
}

/* Appends the functions that contain the address, innermost first. Returns whether any scope contains it. */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it. */
static bool find_functions(Dwarf_Die *parent, uint64_t address, GArray *functions, int depth)
{
    Dwarf_Die child;
    for (int end = depth == NESTING_MAX || dwarf_child(parent, &child); !end;
         end = dwarf_siblingof(&child, &child)) {
        int tag = dwarf_tag(&child);
        bool is_function = tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine;
        if (tag == DW_TAG_namespace && find_functions(&child, address, functions, depth + 1))
            return true;
        if ((!is_function && tag != DW_TAG_lexical_block) || dwarf_haspc(&child, address) <= 0)
            continue;
        find_functions(&child, address, functions, depth + 1);
        g_array_append_vals(functions, &child, is_function);
        return true;
    }
    return false;
}

static const char *name_of(Dwarf_Die *function)
{
    Dwarf_Attribute attribute;
    const char *name = dwarf_formstring(dwarf_attr_integrate(function, DW_AT_linkage_name, &attribute));
    return name ? name : dwarf_diename(function);
}

static struct source_location call_site_of(Dwarf_Die *unit, Dwarf_Die *inlined)
{
    Dwarf_Attribute attribute;
    Dwarf_Word file, line;
    Dwarf_Files *files;
    if (dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file) != 0 ||
        dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &attribute), &line) != 0 ||
        dwarf_getsrcfiles(unit, &files, NULL) != 0)
        return (struct source_location){0};
    return (struct source_location){NULL, dwarf_filesrc(files, file, NULL, NULL), (int)line};
}

GArray *dwarf_lines_at(struct dwarf_lines *lines, uint64_t address)
{
    assert_may_block();
    GArray *found = g_array_new(FALSE, FALSE, sizeof(struct source_location));
    g_autoptr(GArray) functions = g_array_new(FALSE, FALSE, sizeof(Dwarf_Die));
    struct source_location location = {0};
    Dwarf_Die unit;
    if (lines && find_unit(lines->own.dwarf, address, &unit)) {
        Dwarf_Line *line = dwarf_getsrc_die(&unit, address);
        location.file = dwarf_linesrc(line, NULL, NULL);
        dwarf_lineno(line, &location.line);
        find_functions(&unit, address, functions, 0);
    }
    for (guint i = 0; i < functions->len; i++) {
        Dwarf_Die *function = &g_array_index(functions, Dwarf_Die, i);
        location.function = name_of(function);
        if (dwarf_tag(function) != DW_TAG_inlined_subroutine)
            break;
        g_array_append_val(found, location);
        location = call_site_of(&unit, function);
    }
    return g_array_append_val(found, location);
}
