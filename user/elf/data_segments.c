#include "elf/data_segments.h"

#include <elf.h>
#include <string.h>

#include "page_sampler.h"

#define SEGMENTS_MAX 64

static void library_clear(gpointer library)
{
    g_free(((struct data_segment *)library)->name);
}

/*
 * Returns the writable segments of the file that is loaded at `start`. They come from the program headers and
 * not from /proc/PID/maps, because the kernel merges the mapping of .bss with any anonymous mapping after it.
 */
static struct range writable_segments(struct mem_reader *reader, uint64_t start)
{
    Elf64_Ehdr header;
    struct range data = {0};
    if (!mem_reader_read(reader, start, &header, sizeof(header)) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return data;
    uint64_t bias = 0;
    bool has_bss = false;
    for (unsigned i = 0; i < MIN(header.e_phnum, SEGMENTS_MAX); i++) {
        Elf64_Phdr segment;
        if (!mem_reader_read(reader, start + header.e_phoff + i * sizeof(segment), &segment,
                             sizeof(segment)) ||
            segment.p_type != PT_LOAD)
            continue;
        if (segment.p_offset < PAGE_BYTES)
            bias = start - (segment.p_vaddr - segment.p_offset);
        /*
         * After .bss, patchelf adds writable segments that hold only tables. lld pads an earlier segment, so
         * that two can end in zeroed memory.
         */
        bool has_zeros = segment.p_memsz > segment.p_filesz;
        if (segment.p_flags & PF_W && (has_zeros || !has_bss)) {
            data = (struct range){data.start ? data.start : bias + segment.p_vaddr,
                                  bias + segment.p_vaddr + segment.p_memsz};
            has_bss |= has_zeros;
        }
    }
    return data;
}

GArray *data_segments_find(struct mem_reader *reader)
{
    GArray *libraries = g_array_new(FALSE, FALSE, sizeof(struct data_segment));
    g_array_set_clear_func(libraries, library_clear);
    const GArray *mappings = mem_reader_mappings(reader);
    const struct mapping *first = NULL;
    for (guint i = 0; i < mappings->len; i++) {
        const struct mapping *mapping = &g_array_index(mappings, struct mapping, i);
        first = mapping->inode && !mapping->file_offset ? mapping : first;
        if (!first || !mapping->is_executable || mapping->inode != first->inode)
            continue;
        struct data_segment library = {g_path_get_basename(first->path),
                                       writable_segments(reader, first->range.start)};
        g_array_append_val(libraries, library);
        first = NULL;
    }
    return libraries;
}
