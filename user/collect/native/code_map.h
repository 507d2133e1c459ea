/*
 * Which file is at each address of a process, now or a moment ago. A stack is unwound well after it was
 * copied, and another library may have its addresses by then. So a listing answers only for the values of
 * watched_process.unloads that it is sure of.
 */
#pragma once

#include "collect/native/code_file.h"

struct code_stretch {
    struct range range;
    uint64_t bias;
    struct code_file *file; /* NULL for generated code */
    dev_t device;
    uint64_t inode, file_offset;
};

struct code_map;

/* Borrows all three. */
struct code_map *code_map_new(struct code_files *files, const struct process *process,
                              const volatile uint32_t *unloads);
void code_map_free(struct code_map *map);

void code_map_refresh(struct code_map *map);

/* As of a moment and its count of unloads. NULL if that is not known. Valid until the next call. */
const struct code_stretch *code_map_find(struct code_map *map, uint64_t address, uint32_t unloads,
                                         uint64_t time_ns);
