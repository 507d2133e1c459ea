#include "elf/symtab.h"

#include <gelf.h>

#include "base/blocking.h"

#define SYMBOLS_MAX (1U << 23)
#define SYMBOLS_AT_A_TIME 4096
#define NAME_BYTES_MAX 4096

struct function {
    uint64_t address;
    uint32_t bytes : 31, is_global : 1;
    uint32_t name; /* an offset in the string table */
};

struct symtab {
    struct binary *binary;
    uint64_t names_offset; /* where the string table starts in the file */
    GArray *functions;     /* of struct function, sorted by address */
};

static const Elf64_Shdr *table_of_type(Elf *elf, Elf64_Word type)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const Elf64_Shdr *header = elf64_getshdr(section);
        if (header && header->sh_type == type && header->sh_size / sizeof(Elf64_Sym) <= SYMBOLS_MAX)
            return header;
    }
    return NULL;
}

static void add_functions(struct symtab *symtab, const Elf64_Shdr *table)
{
    g_autofree Elf64_Sym *symbols = g_new(Elf64_Sym, SYMBOLS_AT_A_TIME);
    for (uint64_t done = 0; done < table->sh_size; done += SYMBOLS_AT_A_TIME * sizeof(*symbols)) {
        ssize_t got = pread(binary_fd(symtab->binary), symbols,
                            MIN(table->sh_size - done, SYMBOLS_AT_A_TIME * sizeof(*symbols)),
                            (off_t)(table->sh_offset + done));
        for (const Elf64_Sym *symbol = symbols; symbol < symbols + MAX(got, 0) / sizeof(*symbol); symbol++) {
            struct function function = {symbol->st_value, MIN(symbol->st_size, INT32_MAX),
                                        ELF64_ST_BIND(symbol->st_info) != STB_LOCAL, symbol->st_name};
            if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF && function.bytes)
                g_array_append_val(symtab->functions, function);
        }
    }
}

/* Sorts by address. A lookup finds the last of several names for one address, so global names go last. */
static int compare_functions(const void *left, const void *right)
{
    const struct function *a = left, *b = right;
    return a->address != b->address ? (a->address > b->address) - (a->address < b->address)
                                    : a->is_global - b->is_global;
}

struct symtab *symtab_open(struct binary *binary)
{
    assert_may_block();
    Elf *elf = binary_elf(binary);
    struct symtab *symtab = g_new(struct symtab, 1);
    *symtab =
        (struct symtab){binary_ref(binary), .functions = g_array_new(FALSE, FALSE, sizeof(struct function))};
    const Elf64_Shdr *table = table_of_type(elf, SHT_SYMTAB);
    table = table ? table : table_of_type(elf, SHT_DYNSYM);
    const Elf64_Shdr *strings = table ? elf64_getshdr(elf_getscn(elf, table->sh_link)) : NULL;
    if (!strings)
        return symtab;
    symtab->names_offset = strings->sh_offset;
    add_functions(symtab, table);
    g_array_sort(symtab->functions, compare_functions);
    return symtab;
}

void symtab_free(struct symtab *symtab)
{
    if (!symtab)
        return;
    g_array_unref(symtab->functions);
    binary_free(symtab->binary);
    g_free(symtab);
}

char *symtab_name_at(const struct symtab *symtab, uint64_t address)
{
    const struct function *functions = (const struct function *)symtab->functions->data;
    guint low = 0, high = symtab->functions->len;
    while (low < high) {
        guint middle = (low + high) / 2;
        if (functions[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (!low || address - functions[low - 1].address >= functions[low - 1].bytes)
        return NULL;
    char name[NAME_BYTES_MAX + 1] = "";
    ssize_t got = pread(binary_fd(symtab->binary), name, NAME_BYTES_MAX,
                        (off_t)(symtab->names_offset + functions[low - 1].name));
    return got > 0 && *name ? g_strdup(name) : NULL;
}
