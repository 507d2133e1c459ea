/*
 * Finds the calling thread's PyThreadState and innermost Python frame.
 *
 * CPython's own pointer to the current thread state is of no use here, because it is cleared when the GIL is
 * released. This code uses the interpreter's pthread key where it can, and otherwise searches each
 * interpreter's list of thread states.
 */
#pragma once

#include "bpf_regs.h"
#include "code.h"

/* A search is two nested loops of this many steps. Each step visits one interpreter or thread state. */
#define SEARCH_STEPS 64

/* Reads a thread state with load_object(), and returns whether it belongs to the calling thread. */
static __always_inline bool load_own_state(const struct frame_layout *layout, struct thread_data *thread,
                                           __u64 state)
{
    return state && load_object(thread, state, layout->thread_id + sizeof(__u64)) &&
           is_calling_thread(object_word(thread, layout->thread_id));
}

/*
 * Returns the address at which glibc stores the calling thread's value of the interpreter's pthread key, or 0
 * if there is none.
 */
static __always_inline __u64 find_key_slot(const struct python_description *python)
{
    struct thread_key key;
    read_user(&key, sizeof(key), python->runtime + python->layout.runtime_thread_key);
    if (!key.is_created || key.key >= THREAD_KEYS_MAX)
        return 0;
    __u64 block = read_word(thread_pointer() + python->pthread_key_blocks + thread_key_block_offset(key.key));
    return block ? block + thread_key_value_offset(key.key) : 0;
}

/*
 * Finds the calling thread's state by the pthread key, and reads it with load_object(). Returns false if the
 * thread has none. Reads of the target are most of a stack walk's cost, so the key's address is cached for as
 * long as it leads to the right state.
 */
static __always_inline bool load_state_by_key(const struct python_description *python,
                                              struct thread_data *thread)
{
    if (thread->key_slot && load_own_state(&python->layout, thread, read_word(thread->key_slot)))
        return true;
    thread->key_slot = find_key_slot(python);
    return thread->key_slot && load_own_state(&python->layout, thread, read_word(thread->key_slot));
}

/* Advances a search to the first thread state of the next interpreter. Returns false after the last one. */
static __always_inline bool enter_next_interpreter(const struct frame_layout *layout,
                                                   struct thread_data *thread)
{
    if (!thread->next_interpreter)
        return false;
    thread->listed_state = read_word(thread->next_interpreter + layout->interpreter_threads);
    thread->next_interpreter = read_word(thread->next_interpreter + layout->interpreter_next);
    return true;
}

enum state_search_result {
    SEARCH_UNFINISHED,
    SEARCH_FOUND,
    SEARCH_ENDED,
};

/*
 * Continues the search for the calling thread's state by up to SEARCH_STEPS steps. Returns an enum
 * state_search_result.
 */
VERIFIED_ONCE int search_thread_states(struct process_slot *process, struct thread_data *thread)
{
    if (!process || !thread)
        return SEARCH_ENDED;
    const struct frame_layout *layout = &process->python.layout;
    for (int step = 0; step < SEARCH_STEPS; step++) {
        if (load_own_state(layout, thread, thread->listed_state))
            return SEARCH_FOUND;
        if (thread->listed_state)
            thread->listed_state = object_word(thread, layout->thread_next);
        else if (!enter_next_interpreter(layout, thread))
            return SEARCH_ENDED;
    }
    return SEARCH_UNFINISHED;
}

/*
 * Returns whether the thread state that load_object() has just read is still in its interpreter's list. A
 * freed state can still hold its thread's id, so a matching id does not prove that a cached state is valid.
 */
static __always_inline bool is_still_listed(const struct frame_layout *layout,
                                            const struct thread_data *thread)
{
    __u64 previous = object_word(thread, layout->thread_previous);
    __u64 link = previous ? previous + layout->thread_next
                          : object_word(thread, layout->thread_interpreter) + layout->interpreter_threads;
    return read_word(link) == thread->listed_state;
}

/*
 * Finds the calling thread's state in the interpreters' lists, newest interpreter first, and reads it with
 * load_object(). Returns false if the thread has none, or if the search runs out of steps. This does not
 * depend on the C library's layout or on thread-local storage. The result is cached for the next call.
 */
static __always_inline bool load_state_by_search(struct process_slot *process, struct thread_data *thread)
{
    const struct frame_layout *layout = &process->python.layout;
    if (load_own_state(layout, thread, thread->listed_state) && is_still_listed(layout, thread))
        return true;
    thread->listed_state = 0;
    thread->next_interpreter = read_word(process->python.runtime + layout->runtime_interpreters);
    for (int step = 0; step < SEARCH_STEPS; step++) {
        enum state_search_result result = search_thread_states(process, thread);
        if (result != SEARCH_UNFINISHED)
            return result == SEARCH_FOUND;
    }
    count_loss(KERNEL_LOST_CALL);
    return false;
}

/*
 * Stores a _PyCFrame's address in thread->interpreter_frame if it is on the calling thread's stack, and
 * nearer to the stack pointer than the one stored so far.
 */
VERIFIED_ONCE int keep_cframe_if_nearer(struct thread_data *thread, __u64 cframe)
{
    if (!thread)
        return 0;
    __u64 stack_pointer = user_stack_pointer();
    /* The C library puts a thread's control block above its stack, except for the main thread. */
    __u64 end = thread_pointer() - stack_pointer < THREAD_STACK_BYTES_MAX
                    ? thread_pointer()
                    : stack_pointer + THREAD_STACK_BYTES_MAX;
    if (cframe >= stack_pointer && cframe < (thread->interpreter_frame ? thread->interpreter_frame : end))
        thread->interpreter_frame = cframe;
    return 0;
}

/*
 * Checks the _PyCFrame of up to SEARCH_STEPS more thread states, and leaves the innermost so far in
 * thread->interpreter_frame. Returns whether more states remain.
 */
VERIFIED_ONCE int search_cframes(struct process_slot *process, struct thread_data *thread)
{
    if (!process || !thread)
        return false;
    const struct frame_layout *layout = &process->python.layout;
    for (int step = 0; step < SEARCH_STEPS; step++) {
        if (!thread->listed_state) {
            if (!enter_next_interpreter(layout, thread))
                return false;
            continue;
        }
        load_object(thread, thread->listed_state, layout->thread_id + sizeof(__u64));
        keep_cframe_if_nearer(thread, object_word(thread, layout->thread_frame));
        thread->listed_state = object_word(thread, layout->thread_next);
    }
    return true;
}

/*
 * Finds the calling thread's innermost _PyCFrame in a process that has subinterpreters.
 *
 * In 3.11 and 3.12, a thread can run a subinterpreter with a thread state that another thread created, so
 * neither the state's thread id nor the pthread key can be trusted. But a running state points to a _PyCFrame
 * on the C stack of the thread that runs it.
 */
static __always_inline void find_cframe_by_stack(struct process_slot *process, struct thread_data *thread,
                                                 __u64 newest_interpreter)
{
    thread->listed_state = 0;
    thread->next_interpreter = newest_interpreter;
    for (int step = 0; step < SEARCH_STEPS; step++) {
        if (!search_cframes(process, thread))
            return;
    }
    count_loss(KERNEL_LOST_CALL);
}

/*
 * Sets thread->next_frame to the calling thread's innermost Python frame, or to 0 if the thread is running no
 * Python. In 3.11 and 3.12 it also sets thread->interpreter_frame.
 */
VERIFIED_ONCE int find_innermost_frame(struct process_slot *process, struct thread_data *thread)
{
    if (!process || !thread)
        return 0;
    const struct frame_layout *layout = &process->python.layout;
    thread->next_frame = 0;
    thread->interpreter_frame = 0;
    if (process->described_image != process->image)
        return 0;
    bool has_cframes = layout->cframe_frame != NO_FIELD;
    __u64 newest = has_cframes ? read_word(process->python.runtime + layout->runtime_interpreters) : 0;
    if (newest && read_word(newest + layout->interpreter_next)) {
        find_cframe_by_stack(process, thread, newest);
    } else if (process->python.pthread_key_blocks && thread_pointer_is_current()
                   ? load_state_by_key(&process->python, thread)
                   : load_state_by_search(process, thread)) {
        thread->next_frame = object_word(thread, layout->thread_frame);
        thread->interpreter_frame = has_cframes ? thread->next_frame : 0;
    }
    if (thread->interpreter_frame)
        thread->next_frame = read_word(thread->interpreter_frame + layout->cframe_frame);
    return 0;
}
