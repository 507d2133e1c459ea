#include "elf/dwarf_lines.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>

#include "base/blocking.h"
#include "elf/debug_files.h"

#define NESTING_MAX 64

struct debug_data {
    struct binary *binary;
    Dwarf *dwarf;
    uint64_t bytes;
};

struct dwarf_lines {
    struct debug_data own, shared;
    uint64_t *budget_bytes;
};

/* libdw 0.188 would follow a string past the end of its section. Opening is what unpacks them. */
static Dwarf *open_dwarf(const struct binary *binary)
{
    Dwarf *dwarf = dwarf_begin_elf(binary_elf(binary), DWARF_C_READ, NULL);
    if (binary_has_unended_strings(binary, ".debug_str") ||
        binary_has_unended_strings(binary, ".debug_line_str"))
        g_clear_pointer(&dwarf, dwarf_end);
    return dwarf;
}

/* Takes the binary. */
static struct debug_data data_of(struct binary *binary, uint64_t *budget_bytes)
{
    uint64_t bytes = binary ? binary_section_bytes(binary, ".debug_") : 0;
    Dwarf *dwarf = bytes && bytes <= *budget_bytes ? open_dwarf(binary) : NULL;
    *budget_bytes -= dwarf ? bytes : 0;
    return (struct debug_data){binary, dwarf, dwarf ? bytes : 0};
}

struct dwarf_lines *dwarf_lines_open(struct binary *binary, const struct target_fs *fs,
                                     uint64_t *budget_bytes)
{
    assert_may_block();
    struct dwarf_lines *places = g_new(struct dwarf_lines, 1);
    /* Its old form has no header that tells how large it unpacks. */
    bool is_bounded = !binary_section_bytes(binary, ".zdebug_");
    *places = (struct dwarf_lines){data_of(is_bounded ? binary_ref(binary) : NULL, budget_bytes),
                                   .budget_bytes = budget_bytes};
    const char *path;
    const void *id;
    ssize_t id_bytes = places->own.dwarf ? dwelf_dwarf_gnu_debugaltlink(places->own.dwarf, &path, &id) : 0;
    /* Or libdw would open whatever the file names, in our own root. */
    if (id_bytes > 0) {
        g_autoptr(GBytes) build_id = g_bytes_new(id, id_bytes);
        places->shared = data_of(debug_file_shared(path, build_id, fs), budget_bytes);
        dwarf_setalt(places->own.dwarf, places->shared.dwarf);
    }
    if (!places->own.dwarf || (id_bytes && !places->shared.dwarf))
        g_clear_pointer(&places, dwarf_lines_free);
    return places;
}

void dwarf_lines_free(struct dwarf_lines *places)
{
    if (!places)
        return;
    *places->budget_bytes += places->own.bytes + places->shared.bytes;
    dwarf_end(places->own.dwarf);
    dwarf_end(places->shared.dwarf);
    binary_free(places->own.binary);
    binary_free(places->shared.binary);
    g_free(places);
}

/* clang writes no index of addresses. A unit that names a .dwo file is passed over, as libdw would open that.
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

/* Appends the functions that the address is in, the innermost first. */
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

static struct source_location call_of(Dwarf_Die *unit, Dwarf_Die *inlined)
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

GArray *dwarf_lines_at(struct dwarf_lines *places, uint64_t address)
{
    assert_may_block();
    GArray *found = g_array_new(FALSE, FALSE, sizeof(struct source_location));
    g_autoptr(GArray) functions = g_array_new(FALSE, FALSE, sizeof(Dwarf_Die));
    struct source_location place = {0};
    Dwarf_Die unit;
    if (places && find_unit(places->own.dwarf, address, &unit)) {
        Dwarf_Line *line = dwarf_getsrc_die(&unit, address);
        place.file = dwarf_linesrc(line, NULL, NULL);
        dwarf_lineno(line, &place.line);
        find_functions(&unit, address, functions, 0);
    }
    for (guint i = 0; i < functions->len; i++) {
        Dwarf_Die *function = &g_array_index(functions, Dwarf_Die, i);
        place.function = name_of(function);
        if (dwarf_tag(function) != DW_TAG_inlined_subroutine)
            break;
        g_array_append_val(found, place);
        place = call_of(&unit, function);
    }
    return g_array_append_val(found, place);
}
