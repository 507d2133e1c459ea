/*
 * The offsets in CPython's structures that BPF needs to get from a thread to its Python frames, and helpers
 * that decode what it reads there. python_layouts.inc has the values for each version. Any thread may
 * call these functions.
 */
#pragma once

#include <stdbool.h>

#include <linux/types.h>

/* The offset of a field that this version of CPython does not have. */
#define NO_FIELD 0xffff

/*
 * Byte offsets, unless a comment says otherwise. The first word of a name is the structure: _PyRuntimeState,
 * PyInterpreterState, PyThreadState, the frame, PyCodeObject and so on.
 */
struct frame_layout {
    __u16 runtime_finalizing;
    __u16 runtime_thread_key; /* autoTSSkey, a struct thread_key; up to 3.14 */
    __u16 runtime_interpreters;

    __u16 interpreter_next;
    __u16 interpreter_threads;

    __u16 thread_previous;
    __u16 thread_next;
    __u16 thread_interpreter;
    __u16 thread_id; /* must come after the other thread fields, and end within the first 255 bytes */
    __u16 thread_frame;
    __u16 cframe_frame; /* 3.11 and 3.12 reach the frame through a _PyCFrame */

    __u16 frame_caller;
    __u16 frame_code;
    __u16 frame_position; /* an int up to 3.10, and a pointer into the bytecode from 3.11 */
    __u16 position_shift; /* not an offset: the right shift that turns a position into code units */
    __u16 frame_owner;
    __u16 frame_locals;

    /* From 3.14, each thread of a free-threaded build runs its own copy of the bytecode. */
    __u16 frame_bytecode_copy;
    __u16 code_bytecode_copies;
    __u16 copies_entries;

    __u16 code_first_line;
    __u16 code_file;
    __u16 code_name; /* co_qualname from 3.11 */
    __u16 code_line_table;
    __u16 code_first_traceable;
    __u16 code_bytecode;
    __u16 code_bytes; /* not an offset: PyCode_Type's tp_basicsize */

    __u16 object_type;    /* ob_type, the last word of an object's header */
    __u16 str_kind_shift; /* not an offset: the bit at which `kind` starts in a str's state */
    __u16 str_ascii_data;
    __u16 str_compact_data;
    __u16 bytes_data;

    __u16 pool_bytes; /* the size of a pymalloc pool; 0 in a free-threaded build, which has none */
};

/* Returns the object's address. From 3.14 a frame keeps flags in the low bits of its references. */
static inline __u64 untagged(__u64 reference)
{
    return reference & ~3ULL;
}

/* CPython's Py_tss_t, which wraps a pthread key. */
struct thread_key {
    __u32 is_created;
    __u32 key;
};

/*
 * Values of a frame's `owner`. FRAME_OWNER_C_STACK and higher values mark the frames that CPython pushes when
 * C calls into the interpreter. Those run no Python code.
 */
enum {
    FRAME_OWNER_GENERATOR = 1,
    FRAME_OWNER_C_STACK = 3
};

/* The header of a str or bytes object, starting at its ob_type. Only a str has `str_state`. */
struct text_header {
    __u64 type;
    __u64 length;
    __u64 hash;
    __u32 str_state;
};

/*
 * Returns a str's form, for the next three functions: bits 0 to 2 are the bytes per character, bit 3 is the
 * "compact" flag and bit 4 is the "ASCII" flag.
 */
static inline __u32 str_form(const struct frame_layout *layout, const struct text_header *header)
{
    return header->str_state >> layout->str_kind_shift;
}

static inline __u32 str_char_bytes(__u32 form)
{
    return form & 7;
}

/*
 * Returns whether the characters follow the header. Only instances of str subclasses are not compact: they
 * have a pointer where the characters would start.
 */
static inline bool str_is_compact(__u32 form)
{
    return form & 8;
}

/* Returns the offset of a compact str's characters, or of another str's pointer to them. */
static inline __u32 str_data_offset(const struct frame_layout *layout, __u32 form)
{
    return form & 16 && str_is_compact(form) ? layout->str_ascii_data : layout->str_compact_data;
}

/* Returns the offset of the length in a str or bytes object. */
static inline __u32 text_length_offset(const struct frame_layout *layout)
{
    return layout->object_type + __builtin_offsetof(struct text_header, length);
}

/*
 * glibc stores the values of pthread keys in blocks of 32 (sequence, value) pairs, and struct pthread has an
 * array of pointers to those blocks. This is glibc's PTHREAD_KEYS_MAX.
 */
#define THREAD_KEYS_MAX 1024

/* Returns the offset, in that array, of the pointer to the key's block. */
static inline __u64 thread_key_block_offset(__u32 key)
{
    return 8ULL * (key / 32);
}

/* Returns the offset of the key's value in its block. */
static inline __u64 thread_key_value_offset(__u32 key)
{
    return 16ULL * (key % 32) + 8;
}
