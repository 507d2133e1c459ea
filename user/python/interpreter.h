/* The CPython in a process, found from exported symbols alone. */
#pragma once

#include "elf/modules.h"
#include "proc/mem_reader.h"
#include "python/layout.h"

/* Every CPython exports this, whatever its version. */
#define PYTHON_MARKER "Py_Initialize"

/* Borrows all. */
struct interpreter {
    const struct process *process;
    const struct module *module;
    const struct python_layout *layout;
    uint64_t runtime;          /* address of _PyRuntime */
    struct mem_reader *reader; /* if there is one, objects are read through it */
};

#define WORD ((uint64_t)sizeof(uint64_t))

static inline bool interpreter_read(const struct interpreter *python, uint64_t address, void *out,
                                    size_t bytes)
{
    return python->reader ? mem_reader_read(python->reader, address, out, bytes)
                          : process_read(python->process, address, out, bytes);
}

/* 0 if unreadable. */
static inline uint64_t interpreter_word(const struct interpreter *python, uint64_t address)
{
    uint64_t word;
    return interpreter_read(python, address, &word, sizeof(word)) ? word : 0;
}

bool interpreter_find(struct interpreter *python, const struct process *process, const GPtrArray *modules,
                      GError **error);

/* From then on it has chosen its allocators. */
bool interpreter_has_started(const struct interpreter *python);

/* The file address of the function that frees code objects; 0 if it cannot be found. */
uint64_t interpreter_code_destructor(const struct interpreter *python);
