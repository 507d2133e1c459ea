/*
 * The byte offsets of the fields that the profiler reads, for each supported version of CPython.
 * scripts/layouts.sh generates the values, in python_layouts.inc, from each version's headers. The tables are
 * constant, so any thread may use them.
 */
#pragma once

#include "frame_layout.h"

#define PUBLISHED_MAX 40

/*
 * From 3.13, _PyRuntime starts with a _Py_DebugOffsets, in which CPython publishes its own offsets. A build
 * is supported only if each of these entries has the value that the headers gave.
 */
struct published_offset {
    const char *name; /* the member of _Py_DebugOffsets */
    __u16 offset;     /* of that member */
    __u16 value;      /* that it must have */
};

/*
 * A member is an offset in bytes unless its comment says otherwise. It is NO_FIELD in a version that lacks
 * the field. A member that is used only together with such a field is left at 0.
 */
struct python_layout {
    const char *name; /* such as "3.14", or "3.14t" for the free-threaded build */
    struct published_offset published[PUBLISHED_MAX]; /* ends at the first entry without a name */
    __u16 minor;                                      /* the 14 of 3.14 */
    bool is_free_threaded;
    struct frame_layout frames; /* the part that BPF needs too */

    /* The object allocator's table in _PyRuntime. Up to 3.11, the table is a separate static variable. */
    __u16 runtime_object_allocator;

    /* The size of a PyInterpreterState. It is 0 from 3.11, where the main one is part of _PyRuntime. */
    __u32 interpreter_bytes;
    /* The size of a PyThreadState, as far as the scan searches it for references. */
    __u16 thread_bytes;

    /* PyTypeObject */
    __u16 type_name;
    __u16 type_basic_size;
    __u16 type_item_size;
    __u16 type_dealloc;
    __u16 type_flags;
    __u16 type_weak_list_offset;
    __u16 type_members;
    __u16 type_base;
    __u16 type_dict;
    __u16 type_dict_offset;
    __u16 type_shared_keys; /* ht_cached_keys of PyHeapTypeObject */

    /* PyDictObject */
    __u16 dict_keys;
    __u16 dict_values;
    __u16 values_items; /* the first value in the block that ma_values points to */

    /* PyFunctionObject */
    __u16 function_code;
    __u16 function_globals;
    __u16 function_closure;
    __u16 function_defaults;
    __u16 function_keyword_defaults;

    /* PyBaseExceptionObject */
    __u16 exception_arguments;
    __u16 exception_traceback;
    __u16 exception_context;
    __u16 exception_cause;

    __u16 bytearray_storage; /* from 3.15, the bytes object that holds a bytearray's data */

    /* PyModuleObject */
    __u16 module_state;
    __u16 module_definition;  /* md_def, which is needed only up to 3.14 */
    __u16 module_state_bytes; /* the state's size: in the PyModuleDef up to 3.14, then in the module */

    /* PyCodeObject */
    __u16 code_stack_size;
    __u16 code_variable_names; /* co_varnames; from 3.11 co_localsplusnames, which includes the next two */
    __u16 code_cell_names;
    __u16 code_free_names;

    /* PyFrameObject up to 3.10, and _PyInterpreterFrame from 3.11 */
    __u16 frame_snapshot;  /* f_locals */
    __u16 frame_stack_top; /* the field is a count from 3.10 to 3.13, and otherwise a pointer */

    /*
     * From 3.11, a frame is not an object. It is embedded in a thread's data stack, a generator or a frame
     * object.
     */
    __u16 frame_object_frame; /* f_frame, which points to the frame */
    __u16 frame_object_data;  /* _f_frame_data, where a frame object embeds the frame that it owns */
    __u16 generator_frame;    /* the embedded frame; up to 3.10, a pointer to a frame object */
    __u16 generator_state;    /* gi_frame_state */
    __u16 generator_running;  /* the value FRAME_EXECUTING; a suspended generator's state is lower */
};

#define SUPPORTED_PYTHONS "CPython 3.8 to 3.15, 3.13t or 3.14t"

/* Returns the static layout with this name, or NULL if the version is not supported. */
const struct python_layout *python_layout(const char *name);
