#include "elf/binary.h"

#include <gelf.h>
#include <string.h>

#include "base/blocking.h"
#include "base/page_size.h"
#include "processor.h"

/*
 * libelf reads a whole section into memory, and the target controls the file, so larger sections are refused.
 */
#define SECTION_BYTES_MAX (64U << 20)

struct binary {
    gatomicrefcount references;
    int fd;
    /*
     * Held around every use of `elf` after binary_open(). libelf has no locks, and it reads each section into
     * the Elf object on first use. The other fields never change.
     */
    GMutex lock;
    Elf *elf;
    const Elf64_Phdr *segments;
    size_t segment_count;
    GArray *text; /* range set: the executable sections, without the PLT */
};

/* Holds the binary's lock until the end of the scope. */
#define LOCK_ELF(binary)                                                                                     \
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new((GMutex *)&(binary)->lock)

struct symbol_table {
    const Elf64_Sym *symbols;
    size_t count;
    const char *names;
    size_t names_bytes;
};

/*
 * Returns the next section of this type after `after`, or the first if `after` is NULL. Returns NULL if there
 * is none.
 */
static Elf_Scn *next_section(const struct binary *binary, Elf_Scn *after, Elf64_Word type)
{
    Elf_Scn *section = after;
    while ((section = elf_nextscn(binary->elf, section))) {
        const Elf64_Shdr *header = elf64_getshdr(section);
        if (header && header->sh_type == type)
            break;
    }
    return section;
}

static const Elf_Data *section_data(Elf_Scn *section)
{
    const Elf64_Shdr *header = elf64_getshdr(section);
    const Elf_Data *data = header && header->sh_size <= SECTION_BYTES_MAX ? elf_getdata(section, NULL) : NULL;
    return data && data->d_buf && data->d_size ? data : NULL;
}

/* Returns the section's name, or an empty string if it has none. */
static const char *section_name(const struct binary *binary, const Elf64_Shdr *header)
{
    size_t names = 0;
    elf_getshdrstrndx(binary->elf, &names);
    const char *name = header ? elf_strptr(binary->elf, names, header->sh_name) : NULL;
    return name ? name : "";
}

static bool ends_with_nul(const Elf_Data *data)
{
    return ((const char *)data->d_buf)[data->d_size - 1] == '\0';
}

static void find_text(struct binary *binary)
{
    for (Elf_Scn *section = NULL; (section = next_section(binary, section, SHT_PROGBITS));) {
        const Elf64_Shdr *header = elf64_getshdr(section);
        if ((header->sh_flags & SHF_EXECINSTR) && !g_str_has_prefix(section_name(binary, header), ".plt"))
            ranges_add(binary->text, (struct range){header->sh_addr, header->sh_addr + header->sh_size});
    }
}

static gpointer initialise_libelf(gpointer unused G_GNUC_UNUSED)
{
    elf_version(EV_CURRENT);
    return NULL;
}

struct binary *binary_open(int fd)
{
    assert_may_block();
    static GOnce once = G_ONCE_INIT;
    g_once(&once, initialise_libelf, NULL);
    scoped(binary) binary = g_new0(struct binary, 1);
    g_atomic_ref_count_init(&binary->references);
    binary->fd = fd;
    g_mutex_init(&binary->lock);
    binary->text = ranges_new();
    /* The file is read and not mapped, because a mapping would raise SIGBUS if the file were truncated. */
    binary->elf = elf_begin(fd, ELF_C_READ, NULL);
    const Elf64_Ehdr *header = elf64_getehdr(binary->elf);
    if (!header || header->e_machine != ELF_MACHINE)
        return NULL;
    binary->segments = elf64_getphdr(binary->elf);
    if (!binary->segments || elf_getphdrnum(binary->elf, &binary->segment_count) != 0)
        return NULL;
    find_text(binary);
    return g_steal_pointer(&binary);
}

struct binary *binary_ref(struct binary *binary)
{
    g_atomic_ref_count_inc(&binary->references);
    return binary;
}

void binary_free(struct binary *binary)
{
    if (!binary || !g_atomic_ref_count_dec(&binary->references))
        return;
    g_array_unref(binary->text);
    elf_end(binary->elf);
    g_mutex_clear(&binary->lock);
    close_fd(&binary->fd);
    g_free(binary);
}

int binary_fd(const struct binary *binary)
{
    return binary->fd;
}

Elf *binary_elf(const struct binary *binary)
{
    return binary->elf;
}

uint64_t binary_section_bytes(const struct binary *binary, const char *prefix)
{
    LOCK_ELF(binary);
    uint64_t sum = 0;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->elf, section));) {
        const Elf64_Shdr *header = elf64_getshdr(section);
        if (!g_str_has_prefix(section_name(binary, header), prefix) || header->sh_type == SHT_NOBITS)
            continue;
        Elf64_Chdr compression = {0};
        if (header->sh_flags & SHF_COMPRESSED)
            (void)!pread(binary->fd, &compression, sizeof(compression), (off_t)header->sh_offset);
        sum += MIN(MAX(header->sh_size, compression.ch_size), UINT32_MAX);
    }
    return sum;
}

static Elf_Scn *next_named(const struct binary *binary, Elf_Scn *after, const char *name)
{
    Elf_Scn *section = elf_nextscn(binary->elf, after);
    while (section && !g_str_equal(section_name(binary, elf64_getshdr(section)), name))
        section = elf_nextscn(binary->elf, section);
    return section;
}

bool binary_has_section(const struct binary *binary, const char *name)
{
    LOCK_ELF(binary);
    return next_named(binary, NULL, name);
}

bool binary_has_unterminated_strings(const struct binary *binary, const char *name)
{
    LOCK_ELF(binary);
    for (Elf_Scn *section = NULL; (section = next_named(binary, section, name));) {
        const Elf_Data *data = section_data(section);
        if (data && !ends_with_nul(data))
            return true;
    }
    return false;
}

static struct symbol_table symbol_table(const struct binary *binary, Elf64_Word type)
{
    Elf_Scn *section = next_section(binary, NULL, type);
    const Elf_Data *symbols = section_data(section);
    const Elf_Data *names =
        symbols ? section_data(elf_getscn(binary->elf, elf64_getshdr(section)->sh_link)) : NULL;
    if (!names || !ends_with_nul(names))
        return (struct symbol_table){0};
    return (struct symbol_table){symbols->d_buf, symbols->d_size / sizeof(Elf64_Sym), names->d_buf,
                                 names->d_size};
}

static struct symbol find_symbol(const struct binary *binary, Elf64_Word table_type, const char *name)
{
    LOCK_ELF(binary);
    struct symbol_table table = symbol_table(binary, table_type);
    size_t length = strlen(name);
    for (size_t i = 0; i < table.count; i++) {
        const Elf64_Sym *symbol = &table.symbols[i];
        if (symbol->st_shndx == SHN_UNDEF || symbol->st_name >= table.names_bytes)
            continue;
        const char *found = table.names + symbol->st_name;
        if (strncmp(found, name, length) != 0)
            continue;
        /*
         * Accept a suffix such as .lto_priv.0. Reject .cold and .part.0, which name pieces that are not the
         * function's entry.
         */
        const char *suffix = found + length;
        if (!*suffix || (*suffix == '.' && !strstr(suffix, ".cold") && !strstr(suffix, ".part")))
            return (struct symbol){symbol->st_value, symbol->st_size};
    }
    return (struct symbol){0};
}

struct symbol binary_export(const struct binary *binary, const char *name)
{
    assert_may_block();
    return find_symbol(binary, SHT_DYNSYM, name);
}

struct symbol binary_local_function(const struct binary *binary, const char *name)
{
    return find_symbol(binary, SHT_SYMTAB, name);
}

bool binary_exports_address(const struct binary *binary, uint64_t address)
{
    LOCK_ELF(binary);
    struct symbol_table table = symbol_table(binary, SHT_DYNSYM);
    for (size_t i = 0; i < table.count; i++) {
        if (table.symbols[i].st_value == address)
            return true;
    }
    return false;
}

bool binary_in_text(const struct binary *binary, uint64_t address)
{
    return ranges_overlap(binary->text, (struct range){address, address + 1});
}

uint64_t binary_file_offset(const struct binary *binary, uint64_t address)
{
    for (size_t i = 0; i < binary->segment_count; i++) {
        const Elf64_Phdr *segment = &binary->segments[i];
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
            return address - segment->p_vaddr + segment->p_offset;
    }
    return 0;
}

bool binary_mapped_address(const struct binary *binary, uint64_t file_offset, uint64_t *address)
{
    uint64_t page_bytes = kernel_page_bytes();
    for (size_t i = 0; i < binary->segment_count; i++) {
        const Elf64_Phdr *segment = &binary->segments[i];
        bool holds_offset = file_offset >= segment->p_offset / page_bytes * page_bytes &&
                            file_offset < segment->p_offset + segment->p_filesz;
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X) && holds_offset) {
            *address = file_offset - segment->p_offset + segment->p_vaddr;
            return true;
        }
    }
    return false;
}

struct range binary_code_padding(const struct binary *binary)
{
    uint64_t page_bytes = kernel_page_bytes();
    struct range padding = {0};
    for (size_t i = 0; i < binary->segment_count; i++) {
        const Elf64_Phdr *segment = &binary->segments[i];
        uint64_t end = segment->p_vaddr + segment->p_memsz;
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X))
            padding = (struct range){end, (end + page_bytes - 1) & -page_bytes};
        else if (segment->p_type == PT_LOAD && segment->p_vaddr < padding.end)
            padding.end = padding.start;
    }
    return padding;
}

size_t binary_read(const struct binary *binary, uint64_t address, void *out, size_t bytes)
{
    uint64_t offset = binary_file_offset(binary, address);
    ssize_t got = offset ? pread(binary->fd, out, bytes, (off_t)offset) : 0;
    return MAX(got, 0);
}

static const Elf64_Rela *relocation_at(const struct binary *binary, uint64_t address)
{
    for (Elf_Scn *section = NULL; (section = next_section(binary, section, SHT_RELA));) {
        const Elf_Data *data = section_data(section);
        for (size_t i = 0; data && i < data->d_size / sizeof(Elf64_Rela); i++) {
            const Elf64_Rela *relocation = (const Elf64_Rela *)data->d_buf + i;
            if (relocation->r_offset == address)
                return relocation;
        }
    }
    return NULL;
}

uint64_t binary_linked_function(const struct binary *binary, uint64_t slot)
{
    LOCK_ELF(binary);
    const Elf64_Rela *relocation = relocation_at(binary, slot);
    struct symbol_table table = symbol_table(binary, SHT_DYNSYM);
    size_t index = relocation ? ELF64_R_SYM(relocation->r_info) : table.count;
    return index < table.count && table.symbols[index].st_shndx != SHN_UNDEF ? table.symbols[index].st_value
                                                                             : 0;
}

uint64_t binary_initial_pointer(const struct binary *binary, uint64_t address)
{
    LOCK_ELF(binary);
    const Elf64_Rela *relocation = relocation_at(binary, address);
    if (relocation)
        return ELF64_R_SYM(relocation->r_info) == STN_UNDEF ? relocation->r_addend : 0;
    /*
     * There is no RELA entry in a fixed-address executable, or with packed relocations. The file then holds
     * the value itself.
     */
    uint64_t pointer;
    return binary_read(binary, address, &pointer, sizeof(pointer)) == sizeof(pointer) ? pointer : 0;
}

uint64_t binary_self_pointer(const struct binary *binary, uint64_t offset)
{
    LOCK_ELF(binary);
    uint64_t found = 0;
    unsigned count = 0;
    for (Elf_Scn *section = NULL; (section = next_section(binary, section, SHT_PROGBITS));) {
        const Elf64_Shdr *header = elf64_getshdr(section);
        const Elf_Data *data = header->sh_flags & SHF_WRITE ? section_data(section) : NULL;
        for (size_t at = offset; data && at + sizeof(uint64_t) <= data->d_size; at += sizeof(uint64_t)) {
            uint64_t start = header->sh_addr + at - offset;
            if (memcmp((const char *)data->d_buf + at, &start, sizeof(start)) == 0) {
                found = start;
                count++;
            }
        }
    }
    return count == 1 ? found : 0;
}
