/* Where each supported CPython keeps what is read from it. */
#pragma once

#include "frame_layout.h"

struct python_layout {
    __u16 minor;
    struct frame_layout frames;

    __u16 runtime_interpreters;
    __u16 runtime_object_allocator; /* a static of its own up to 3.11 */

    __u16 type_basic_size;
    __u16 type_dealloc;
    __u16 type_flags;
    __u16 type_dict_offset;
    __u16 type_shared_keys;

    __u16 dict_keys;
    __u16 dict_values;
    __u16 values_items;
};

#define SUPPORTED_PYTHONS "CPython 3.10 to 3.13"

/* NULL unless this version is supported. */
const struct python_layout *python_layout(unsigned major, unsigned minor);
