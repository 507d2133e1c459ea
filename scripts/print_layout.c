/* Prints one row of user/python/layouts.inc. scripts/layouts.sh builds it against each version's headers. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#endif

#define VALUE(name, value) printf("    ." #name " = %zu,\n", (size_t)(value))
#define FIELD(name, type, member) VALUE(name, offsetof(type, member))
#define ABSENT(name) printf("    ." #name " = NO_FIELD,\n")

static void print_runtime(void)
{
    FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
    FIELD(frames.runtime_finalizing, _PyRuntimeState, _finalizing);
#if PY_MINOR_VERSION >= 12
    FIELD(frames.runtime_thread_key, _PyRuntimeState, autoTSSkey);
    FIELD(runtime_object_allocator, _PyRuntimeState, allocators.standard.obj);
#else
    FIELD(frames.runtime_thread_key, _PyRuntimeState, gilstate.autoTSSkey);
    ABSENT(runtime_object_allocator);
#endif
}

static void print_thread(void)
{
    FIELD(frames.thread_id, PyThreadState, thread_id);
#if PY_MINOR_VERSION >= 13
    FIELD(frames.thread_frame, PyThreadState, current_frame);
    ABSENT(frames.cframe_frame);
#elif PY_MINOR_VERSION >= 11
    FIELD(frames.thread_frame, PyThreadState, cframe);
    FIELD(frames.cframe_frame, _PyCFrame, current_frame);
#else
    FIELD(frames.thread_frame, PyThreadState, frame);
    ABSENT(frames.cframe_frame);
#endif
}

static void print_frame(void)
{
#if PY_MINOR_VERSION >= 13
    FIELD(frames.frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frames.frame_position, _PyInterpreterFrame, instr_ptr);
#elif PY_MINOR_VERSION >= 11
    FIELD(frames.frame_code, _PyInterpreterFrame, f_code);
    FIELD(frames.frame_position, _PyInterpreterFrame, prev_instr);
#else
    FIELD(frames.frame_code, PyFrameObject, f_code);
    FIELD(frames.frame_position, PyFrameObject, f_lasti);
#endif
#if PY_MINOR_VERSION >= 11
    FIELD(frames.frame_caller, _PyInterpreterFrame, previous);
    FIELD(frames.frame_owner, _PyInterpreterFrame, owner);
    FIELD(frames.frame_locals, _PyInterpreterFrame, localsplus);
#else
    FIELD(frames.frame_caller, PyFrameObject, f_back);
    ABSENT(frames.frame_owner);
    FIELD(frames.frame_locals, PyFrameObject, f_localsplus);
#endif
}

static void print_code(void)
{
    FIELD(frames.code_first_line, PyCodeObject, co_firstlineno);
    FIELD(frames.code_file, PyCodeObject, co_filename);
    FIELD(frames.code_line_table, PyCodeObject, co_linetable);
#if PY_MINOR_VERSION >= 11
    FIELD(frames.code_name, PyCodeObject, co_qualname);
    FIELD(frames.code_first_traceable, PyCodeObject, _co_firsttraceable);
    FIELD(frames.code_bytecode, PyCodeObject, co_code_adaptive);
    FIELD(frames.code_bytes, PyCodeObject, co_code_adaptive);
#else
    FIELD(frames.code_name, PyCodeObject, co_name);
    ABSENT(frames.code_first_traceable);
    ABSENT(frames.code_bytecode);
    VALUE(frames.code_bytes, sizeof(PyCodeObject));
#endif
}

static void print_objects(void)
{
    VALUE(frames.str_ascii_data, sizeof(PyASCIIObject));
    VALUE(frames.str_compact_data, sizeof(PyCompactUnicodeObject));
    FIELD(frames.bytes_data, PyBytesObject, ob_sval);
    FIELD(type_basic_size, PyTypeObject, tp_basicsize);
    FIELD(type_dealloc, PyTypeObject, tp_dealloc);
    FIELD(type_flags, PyTypeObject, tp_flags);
    FIELD(type_dict_offset, PyTypeObject, tp_dictoffset);
    FIELD(type_shared_keys, PyHeapTypeObject, ht_cached_keys);
    FIELD(dict_keys, PyDictObject, ma_keys);
    FIELD(dict_values, PyDictObject, ma_values);
#if PY_MINOR_VERSION >= 11
    FIELD(values_items, PyDictValues, values);
#else
    VALUE(values_items, 0);
#endif
}

int main(void)
{
    printf("{\n");
    VALUE(minor, PY_MINOR_VERSION);
    print_runtime();
    print_thread();
    print_frame();
    print_code();
    print_objects();
    printf("},\n");
    return 0;
}
