/*
 * Finds the CPython runtime in a process and reads its memory. Only exported symbols are used, so stripped
 * builds work too.
 *
 * Any thread may call these functions. An interpreter that has a `reader` may be read by one thread at a
 * time.
 */
#pragma once

#include "elf/modules.h"
#include "proc/mem_reader.h"
#include "python/layout.h"

/* Every version of CPython exports this symbol, so it identifies the file that contains the interpreter. */
#define PYTHON_MARKER "Py_Initialize"

/* The CPython runtime of one process. It owns none of what it points to, and may be copied. */
struct interpreter {
    const struct process *process;
    const struct module *module; /* the executable or libpython */
    const struct python_layout *layout;
    uint64_t runtime;          /* the address of _PyRuntime in the process */
    uint64_t code_type;        /* the address of PyCode_Type in the process */
    struct mem_reader *reader; /* the cache to read through; NULL to read the process directly */
};

/* The size in bytes of a pointer or a Py_ssize_t in the target. */
#define WORD ((uint64_t)sizeof(uint64_t))

/* Copies the target's memory to `out`. Returns false unless all of it could be read. */
static inline bool interpreter_read(const struct interpreter *python, uint64_t address, void *out,
                                    size_t bytes)
{
    return python->reader ? mem_reader_read(python->reader, address, out, bytes)
                          : process_read(python->process, address, out, bytes);
}

/* Returns the word at this address in the target, or 0 if it cannot be read. */
static inline uint64_t interpreter_word(const struct interpreter *python, uint64_t address)
{
    uint64_t word;
    return interpreter_read(python, address, &word, sizeof(word)) ? word : 0;
}

/*
 * Looks for CPython among `modules`, an array of struct module, and fills in `python`, which borrows the
 * process and one of the modules. The interpreter need not have started yet.
 *
 * Returns false and sets `error` if the version or the build is not supported, or with ERROR_NOT_PYTHON if no
 * module contains CPython.
 */
bool interpreter_find(struct interpreter *python, const struct process *process, const GPtrArray *modules,
                      GError **error);

/*
 * Returns whether the runtime has created its first PyInterpreterState. By then it has chosen its allocators.
 * Returns false if the process cannot be read.
 */
bool interpreter_has_started(const struct interpreter *python);

/*
 * Returns the address, in the interpreter's file, of the tp_dealloc of code objects, or 0 if it cannot be
 * found.
 */
uint64_t interpreter_code_destructor(const struct interpreter *python);

/*
 * Returns the version of a file that exports PYTHON_MARKER, supported or not, such as "3.14", "3.14t" or
 * "3.15.0b2". The caller frees it. Returns NULL if the version is unknown.
 */
char *interpreter_version(const struct binary *binary);
