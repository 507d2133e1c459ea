/*
 * Tells which file was mapped at an address of a process when a stack was copied.
 *
 * A stack is unwound some time after it was copied, and by then another library may have taken the same
 * addresses. BPF counts the unloading of libraries in process_slot.unloads, and each stack carries the
 * count. The map keeps two listings of the mappings, and answers only for the counts that they are sure of.
 *
 * The caller holds the unwinder's lock, except in code_map_new().
 */
#pragma once

#include "collect/native/code_file.h"
#include "probe/image.h"

/* One executable mapping. */
struct code_mapping {
    struct range range;
    uint64_t bias;          /* see code_file_open() */
    struct code_file *file; /* NULL for generated code */
    dev_t device;
    uint64_t inode, file_offset;
};

struct code_map;

/* Returns an empty map, which holds a reference to the image. The other two arguments must outlive it. */
struct code_map *code_map_new(struct code_files *files, struct image *image,
                              const volatile uint32_t *unloads);
void code_map_free(struct code_map *map);

/* Lists the mappings again. If the process has ended, the map stays as it was. */
void code_map_refresh(struct code_map *map);

/*
 * Returns the mapping that had the address at the given time and count of unloads, or NULL if that is not
 * known. The result is valid until the next call.
 */
const struct code_mapping *code_map_find(struct code_map *map, uint64_t address, uint32_t unloads,
                                         uint64_t time_ns);
