#include "elf_file.h"

#include <sys/mman.h>

#include "fuzz.h"

enum {
    SECTION_NAMES = 1,
    SECTION_SYMBOLS,
    SECTION_RELOCATIONS,
    SECTION_CODE,
    SECTIONS
};

/* Everything in the file that comes before the PLT stub and the code. */
struct file_start {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    Elf64_Shdr sections[SECTIONS];
    Elf64_Sym symbols[2];
    Elf64_Rela relocation;
    char names[64];
};

#define SECTION(type, member)                                                                                \
    .sh_type = (type), .sh_offset = offsetof(struct file_start, member),                                     \
    .sh_size = sizeof(((struct file_start *)0)->member)

struct binary *elf_file_new(const char *export, uint64_t address)
{
    struct file_start file_start = {
        .header = {{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                   ET_DYN,
                   EM_X86_64,
                   EV_CURRENT,
                   .e_phoff = offsetof(struct file_start, segment),
                   .e_shoff = offsetof(struct file_start, sections),
                   .e_phentsize = sizeof(Elf64_Phdr),
                   .e_phnum = 1,
                   .e_shentsize = sizeof(Elf64_Shdr),
                   .e_shnum = SECTIONS,
                   .e_shstrndx = SECTION_NAMES},
        .segment = {PT_LOAD, PF_R | PF_X, .p_filesz = ELF_CODE + ELF_CODE_BYTES_MAX},
        .sections = {[SECTION_NAMES] = {SECTION(SHT_STRTAB, names)},
                     [SECTION_SYMBOLS] = {SECTION(SHT_DYNSYM, symbols), .sh_link = SECTION_NAMES},
                     [SECTION_RELOCATIONS] = {SECTION(SHT_RELA, relocation)},
                     [SECTION_CODE] = {0, SHT_PROGBITS, SHF_EXECINSTR, ELF_CODE, ELF_CODE,
                                       .sh_size = ELF_CODE_BYTES_MAX}},
        .symbols[1] = {.st_name = 1, .st_shndx = SECTION_CODE, .st_value = address},
        .relocation = {ELF_SLOT, ELF64_R_INFO(1, R_X86_64_JUMP_SLOT), 0},
    };
    g_strlcpy(file_start.names + 1, export, sizeof(file_start.names) - 1);
    /* endbr64, and a jump through the slot. */
    uint8_t stub[] = {0xf3, 0x0f, 0x1e, 0xfa, 0xff, 0x25, ELF_SLOT - ELF_STUB - 10, 0xff, 0xff, 0xff};
    int fd = memfd_create("library", MFD_CLOEXEC);
    require(pwrite(fd, &file_start, sizeof(file_start), 0) == sizeof(file_start) &&
            pwrite(fd, stub, sizeof(stub), ELF_STUB) == sizeof(stub) &&
            ftruncate(fd, ELF_CODE + ELF_CODE_BYTES_MAX) == 0);
    struct binary *binary = binary_open(fd);
    require(binary && binary_in_text(binary, ELF_CODE) &&
            binary_linked_function(binary, ELF_SLOT) == address);
    return binary;
}

void elf_file_set_code(struct binary *binary, const uint8_t *code, size_t bytes)
{
    require(pwrite(binary_fd(binary), code, bytes, ELF_CODE) == (ssize_t)bytes &&
            ftruncate(binary_fd(binary), (off_t)(ELF_CODE + bytes)) == 0);
}
