/* Prints one row of python_layouts.inc. scripts/layouts.sh builds it against each version's headers. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#if PY_MINOR_VERSION >= 9
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#else
#include <internal/pycore_pystate.h>
#endif
#if PY_MINOR_VERSION >= 10
#include <internal/pycore_moduleobject.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 12
#include <internal/pycore_obmalloc.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#endif

#ifdef Py_GIL_DISABLED
#define IS_FREE_THREADED 1
#else
#define IS_FREE_THREADED 0
#endif

#define VALUE(name, value) printf("    ." #name " = %zu,\n", (size_t)(value))
#define FIELD(name, type, member) VALUE(name, offsetof(type, member))
#define ABSENT(name) printf("    ." #name " = NO_FIELD,\n")

#if PY_MINOR_VERSION >= 13
static int published;
#define PUBLISHED(entry, value)                                                                              \
    printf("    .published[%d] = {\"" #entry "\", %zu, %zu},\n", published++,                                \
           offsetof(_Py_DebugOffsets, entry), (size_t)(value))
#else
#define PUBLISHED(entry, value) (void)0
#endif

/*
 * Prints a field's offset, and where _Py_DebugOffsets publishes it, so that the two can be compared at run
 * time.
 */
#define CHECKED(name, type, member, entry)                                                                   \
    (FIELD(name, type, member), PUBLISHED(entry, offsetof(type, member)))

static void print_runtime(void)
{
    CHECKED(frames.runtime_interpreters, _PyRuntimeState, interpreters.head, runtime_state.interpreters_head);
#if PY_MINOR_VERSION >= 9
    CHECKED(frames.runtime_finalizing, _PyRuntimeState, _finalizing, runtime_state.finalizing);
#else
    FIELD(frames.runtime_finalizing, _PyRuntimeState, finalizing);
#endif
#if PY_MINOR_VERSION >= 15
    ABSENT(frames.runtime_thread_key);
#elif PY_MINOR_VERSION >= 12
    FIELD(frames.runtime_thread_key, _PyRuntimeState, autoTSSkey);
#else
    FIELD(frames.runtime_thread_key, _PyRuntimeState, gilstate.autoTSSkey);
#endif
    CHECKED(frames.interpreter_next, PyInterpreterState, next, interpreter_state.next);
#if PY_MINOR_VERSION >= 11
    CHECKED(frames.interpreter_threads, PyInterpreterState, threads.head, interpreter_state.threads_head);
#else
    FIELD(frames.interpreter_threads, PyInterpreterState, tstate_head);
#endif
}

static void print_allocator(void)
{
#if PY_MINOR_VERSION >= 12
    FIELD(runtime_object_allocator, _PyRuntimeState, allocators.standard.obj);
    VALUE(frames.pool_bytes, IS_FREE_THREADED ? 0 : POOL_SIZE);
#else
    ABSENT(runtime_object_allocator);
    /* These sizes come from Objects/obmalloc.c, because no header of these versions has them. */
    VALUE(frames.pool_bytes, PY_MINOR_VERSION >= 10 ? 16384 : 4096);
#endif
}

static void print_thread(void)
{
    CHECKED(frames.thread_previous, PyThreadState, prev, thread_state.prev);
    CHECKED(frames.thread_next, PyThreadState, next, thread_state.next);
    CHECKED(frames.thread_interpreter, PyThreadState, interp, thread_state.interp);
    CHECKED(frames.thread_id, PyThreadState, thread_id, thread_state.thread_id);
#if PY_MINOR_VERSION >= 13
    CHECKED(frames.thread_frame, PyThreadState, current_frame, thread_state.current_frame);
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
    CHECKED(frames.frame_code, _PyInterpreterFrame, f_executable, interpreter_frame.executable);
    CHECKED(frames.frame_position, _PyInterpreterFrame, instr_ptr, interpreter_frame.instr_ptr);
#elif PY_MINOR_VERSION >= 11
    FIELD(frames.frame_code, _PyInterpreterFrame, f_code);
    FIELD(frames.frame_position, _PyInterpreterFrame, prev_instr);
#else
    FIELD(frames.frame_code, PyFrameObject, f_code);
    FIELD(frames.frame_position, PyFrameObject, f_lasti);
#endif
    VALUE(frames.position_shift, PY_MINOR_VERSION != 10);
#if PY_MINOR_VERSION >= 11
    CHECKED(frames.frame_caller, _PyInterpreterFrame, previous, interpreter_frame.previous);
    CHECKED(frames.frame_owner, _PyInterpreterFrame, owner, interpreter_frame.owner);
    CHECKED(frames.frame_locals, _PyInterpreterFrame, localsplus, interpreter_frame.localsplus);
#else
    FIELD(frames.frame_caller, PyFrameObject, f_back);
    ABSENT(frames.frame_owner);
    FIELD(frames.frame_locals, PyFrameObject, f_localsplus);
#endif
#if PY_MINOR_VERSION >= 14 && IS_FREE_THREADED
    CHECKED(frames.frame_bytecode_copy, _PyInterpreterFrame, tlbc_index, interpreter_frame.tlbc_index);
    CHECKED(frames.code_bytecode_copies, PyCodeObject, co_tlbc, code_object.co_tlbc);
    FIELD(frames.copies_entries, _PyCodeArray, entries);
#else
    ABSENT(frames.frame_bytecode_copy);
#endif
}

static void print_code(void)
{
    CHECKED(frames.code_first_line, PyCodeObject, co_firstlineno, code_object.firstlineno);
    CHECKED(frames.code_file, PyCodeObject, co_filename, code_object.filename);
#if PY_MINOR_VERSION >= 10
    CHECKED(frames.code_line_table, PyCodeObject, co_linetable, code_object.linetable);
#else
    FIELD(frames.code_line_table, PyCodeObject, co_lnotab);
#endif
#if PY_MINOR_VERSION >= 11
    CHECKED(frames.code_name, PyCodeObject, co_qualname, code_object.qualname);
    FIELD(frames.code_first_traceable, PyCodeObject, _co_firsttraceable);
    CHECKED(frames.code_bytecode, PyCodeObject, co_code_adaptive, code_object.co_code_adaptive);
    FIELD(frames.code_bytes, PyCodeObject, co_code_adaptive);
#else
    FIELD(frames.code_name, PyCodeObject, co_name);
    ABSENT(frames.code_first_traceable);
    ABSENT(frames.code_bytecode);
    VALUE(frames.code_bytes, sizeof(PyCodeObject));
#endif
}

/*
 * Returns the bit position of a str's `kind`. Aborts unless `kind`, `compact` and `ascii` are five adjacent
 * bits.
 */
static int str_kind_shift(void)
{
    PyASCIIObject str = {.state = {.kind = 1, .compact = 1, .ascii = 1}};
    unsigned state;
    memcpy(&state, &str.state, sizeof(state));
    int shift = __builtin_ctz(state);
    if (state >> shift != 0x19)
        abort();
    return shift;
}

static void print_objects(void)
{
    CHECKED(frames.object_type, PyObject, ob_type, pyobject.ob_type);
    PUBLISHED(unicode_object.length, offsetof(PyASCIIObject, length));
    PUBLISHED(unicode_object.state, offsetof(PyASCIIObject, state));
    PUBLISHED(unicode_object.asciiobject_size, sizeof(PyASCIIObject));
    VALUE(frames.str_kind_shift, str_kind_shift());
    VALUE(frames.str_ascii_data, sizeof(PyASCIIObject));
    VALUE(frames.str_compact_data, sizeof(PyCompactUnicodeObject));
    CHECKED(frames.bytes_data, PyBytesObject, ob_sval, bytes_object.ob_sval);
    CHECKED(dict_keys, PyDictObject, ma_keys, dict_object.ma_keys);
    CHECKED(dict_values, PyDictObject, ma_values, dict_object.ma_values);
#if PY_MINOR_VERSION >= 11
    FIELD(values_items, PyDictValues, values);
#else
    VALUE(values_items, 0);
#endif
}

static void print_type(void)
{
    FIELD(type_name, PyTypeObject, tp_name);
    FIELD(type_basic_size, PyTypeObject, tp_basicsize);
    FIELD(type_item_size, PyTypeObject, tp_itemsize);
    FIELD(type_dealloc, PyTypeObject, tp_dealloc);
    CHECKED(type_flags, PyTypeObject, tp_flags, type_object.tp_flags);
    FIELD(type_weak_list_offset, PyTypeObject, tp_weaklistoffset);
    FIELD(type_members, PyTypeObject, tp_members);
    FIELD(type_base, PyTypeObject, tp_base);
    FIELD(type_dict, PyTypeObject, tp_dict);
    FIELD(type_dict_offset, PyTypeObject, tp_dictoffset);
    FIELD(type_shared_keys, PyHeapTypeObject, ht_cached_keys);
}

static void print_references(void)
{
#if PY_MINOR_VERSION >= 11
    VALUE(interpreter_bytes, 0);
    VALUE(thread_bytes, offsetof(PyThreadState, exc_state) + sizeof(_PyErr_StackItem));
#else
    VALUE(interpreter_bytes, sizeof(PyInterpreterState));
    VALUE(thread_bytes, sizeof(PyThreadState));
#endif
    FIELD(function_code, PyFunctionObject, func_code);
    FIELD(function_globals, PyFunctionObject, func_globals);
    FIELD(function_closure, PyFunctionObject, func_closure);
    FIELD(function_defaults, PyFunctionObject, func_defaults);
    FIELD(function_keyword_defaults, PyFunctionObject, func_kwdefaults);
    FIELD(exception_arguments, PyBaseExceptionObject, args);
    FIELD(exception_traceback, PyBaseExceptionObject, traceback);
    FIELD(exception_context, PyBaseExceptionObject, context);
    FIELD(exception_cause, PyBaseExceptionObject, cause);
#if PY_MINOR_VERSION >= 15
    FIELD(bytearray_storage, PyByteArrayObject, ob_bytes_object);
    FIELD(module_state, PyModuleObject, md_state);
    ABSENT(module_definition);
    FIELD(module_state_bytes, PyModuleObject, md_state_size);
#else
    ABSENT(bytearray_storage);
#if PY_MINOR_VERSION >= 10
    FIELD(module_state, PyModuleObject, md_state);
    FIELD(module_definition, PyModuleObject, md_def);
#else
    /* These offsets come from Objects/moduleobject.c, because no header of these versions has them. */
    VALUE(module_state, sizeof(PyObject) + 2 * sizeof(void *));
    VALUE(module_definition, sizeof(PyObject) + sizeof(void *));
#endif
    FIELD(module_state_bytes, PyModuleDef, m_size);
#endif
}

static void print_variables(void)
{
    FIELD(code_stack_size, PyCodeObject, co_stacksize);
#if PY_MINOR_VERSION >= 11
    FIELD(code_variable_names, PyCodeObject, co_localsplusnames);
    ABSENT(code_cell_names);
    ABSENT(code_free_names);
    FIELD(frame_snapshot, _PyInterpreterFrame, f_locals);
    FIELD(frame_object_frame, PyFrameObject, f_frame);
    FIELD(frame_object_data, PyFrameObject, _f_frame_data);
    FIELD(generator_frame, PyGenObject, gi_iframe);
    FIELD(generator_state, PyGenObject, gi_frame_state);
    VALUE(generator_running, FRAME_EXECUTING);
#else
    FIELD(code_variable_names, PyCodeObject, co_varnames);
    FIELD(code_cell_names, PyCodeObject, co_cellvars);
    FIELD(code_free_names, PyCodeObject, co_freevars);
    FIELD(frame_snapshot, PyFrameObject, f_locals);
    ABSENT(frame_object_frame);
    FIELD(generator_frame, PyGenObject, gi_frame);
    ABSENT(generator_state);
#endif
#if PY_MINOR_VERSION >= 14
    FIELD(frame_stack_top, _PyInterpreterFrame, stackpointer);
#elif PY_MINOR_VERSION >= 11
    FIELD(frame_stack_top, _PyInterpreterFrame, stacktop);
#elif PY_MINOR_VERSION == 10
    FIELD(frame_stack_top, PyFrameObject, f_stackdepth);
#else
    FIELD(frame_stack_top, PyFrameObject, f_stacktop);
#endif
}

int main(void)
{
    printf("{\n    .name = \"3.%d%s\",\n", PY_MINOR_VERSION, IS_FREE_THREADED ? "t" : "");
    VALUE(minor, PY_MINOR_VERSION);
    VALUE(is_free_threaded, IS_FREE_THREADED);
    PUBLISHED(free_threaded, IS_FREE_THREADED);
    print_runtime();
    print_allocator();
    print_thread();
    print_frame();
    print_code();
    print_objects();
    print_type();
    print_references();
    print_variables();
    printf("},\n");
    return 0;
}
