/*
 * Fuzzes the readers that --native uses. The input is a corrupted shared library, whose symbols, unwind
 * tables and DWARF are read.
 */
#include <sys/mman.h>

#include "elf/cfi.h"
#include "elf/debug_files.h"
#include "elf/demangle.h"
#include "elf/dwarf_lines.h"
#include "elf/symtab.h"
#include "fuzz.h"

/* Where the linker puts the code of sample_library.c. */
#define CODE_START 0x1000
#define CODE_BYTES 0xa0
#define STACK_START 0x7000
#define BUDGET_BYTES (1U << 20)

/*
 * Changes one byte of a section or of its header, so that all offsets stay valid. Each section is equally
 * likely to be chosen, whatever its size, and its last byte is favoured.
 */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    Elf64_Ehdr file;
    Elf64_Shdr section;
    if (bytes < sizeof(file) + sizeof(section))
        return LLVMFuzzerMutate(data, bytes, room);
    memcpy(&file, data, sizeof(file));
    size_t at = (file.e_shoff + random_below(random, MAX(file.e_shnum, 1)) * sizeof(section)) %
                (bytes - sizeof(section) + 1);
    memcpy(&section, data + at, sizeof(section));
    unsigned choice = random_below(random, 8);
    if (choice == 0)
        at += random_below(random, sizeof(section));
    else
        at = section.sh_offset + section.sh_size - 1 -
             (choice == 1 ? 0 : random_below(random, section.sh_size | 1));
    const uint8_t values[] = {0, 0xff, data[at % bytes] + 1, data[at % bytes] - 1, random_below(random, 256)};
    data[at % bytes] = values[random_below(random, sizeof(values))];
    return bytes;
}

static void check_step(struct cfi *rules, uint64_t address)
{
    uint8_t words[256];
    memset(words, 0x70, sizeof(words));
    struct frame_registers registers = {.known = (1U << DWARF_REGISTERS) - 1};
    for (size_t i = 0; i < G_N_ELEMENTS(registers.values); i++)
        registers.values[i] = STACK_START;
    g_autofree struct cfi_rule *rule = cfi_rule_at(rules, address);
    struct stack_copy stack = {{STACK_START, STACK_START + sizeof(words)}, words};
    enum cfi_step step = cfi_step(rule, stack, &registers);
    require(step == STEP_FAILED || step == STEP_AT_ROOT ||
            registers.values[DWARF_STACK_POINTER] > STACK_START);
}

static void check_locations(struct dwarf_lines *lines, uint64_t address)
{
    g_autoptr(GArray) found = dwarf_lines_at(lines, address);
    require(found->len);
    for (guint i = 0; i < found->len; i++) {
        struct source_location location = g_array_index(found, struct source_location, i);
        g_free(location.function ? demangle(location.function) : NULL);
        g_free(location.file ? g_path_get_basename(location.file) : NULL);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    int fd = memfd_create("library", MFD_CLOEXEC);
    require(write(fd, data, bytes) == (ssize_t)bytes);
    scoped(binary) binary = binary_open(fd);
    if (!binary)
        return 0;
    uint64_t budget_bytes = BUDGET_BYTES;
    require(!debug_file_of(binary, "/library", NULL));
    binary_local_function(binary, "inner");
    binary_initial_pointer(binary, binary_export(binary, "outer").address);
    struct cfi *rules = cfi_open(binary);
    struct symtab *names = symtab_open(binary);
    struct dwarf_lines *lines = dwarf_lines_open(binary, NULL, &budget_bytes);
    for (uint64_t address = CODE_START; address < CODE_START + CODE_BYTES; address += 3) {
        check_step(rules, address);
        check_locations(lines, address);
        g_free(symtab_name_at(names, address));
    }
    dwarf_lines_free(lines);
    symtab_free(names);
    cfi_free(rules);
    require(budget_bytes == BUDGET_BYTES);
    return 0;
}
