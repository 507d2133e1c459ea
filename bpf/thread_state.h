/*
 * Finds the calling thread's PyThreadState. The interpreter's own "current thread" will not do, since it is
 * cleared when the GIL is released.
 */
#pragma once

#include "arch/x86/bpf_regs.h"
#include "code.h"

/* A search goes through this number squared of interpreters and threads. */
#define SEARCH_STEPS 64

/* Loads the state for object_word, and returns whether it is the calling thread's. */
static __always_inline bool load_own_state(const struct frame_layout *layout, struct thread *thread,
                                           __u64 state)
{
    return state && load_object(thread, state, layout->thread_id + sizeof(__u64)) &&
           object_word(thread, layout->thread_id) == thread_pointer();
}

static __always_inline __u64 find_key_slot(const struct python_description *python)
{
    struct thread_key key;
    read_user(&key, sizeof(key), python->runtime + python->layout.runtime_thread_key);
    if (!key.is_created || key.key >= THREAD_KEYS_MAX)
        return 0;
    __u64 block = read_word(thread_pointer() + python->pthread_key_blocks + thread_key_block_offset(key.key));
    return block ? block + thread_key_value_offset(key.key) : 0;
}

/* Reads of the target are most of a walk's cost, so the slot is remembered while it serves. */
static __always_inline bool load_state_by_key(const struct python_description *python, struct thread *thread)
{
    if (thread->key_slot && load_own_state(&python->layout, thread, read_word(thread->key_slot)))
        return true;
    thread->key_slot = find_key_slot(python);
    return thread->key_slot && load_own_state(&python->layout, thread, read_word(thread->key_slot));
}

/* Moves a search on to the first state of the next interpreter. Returns false after the last. */
static __always_inline bool enter_next_interpreter(const struct frame_layout *layout, struct thread *thread)
{
    if (!thread->next_interpreter)
        return false;
    thread->listed_state = read_word(thread->next_interpreter + layout->interpreter_threads);
    thread->next_interpreter = read_word(thread->next_interpreter + layout->interpreter_next);
    return true;
}

enum search_result {
    SEARCH_GOES_ON,
    SEARCH_FOUND,
    SEARCH_ENDED,
};

VERIFIED_ONCE int search_further(struct watched_process *process, struct thread *thread)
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
    return SEARCH_GOES_ON;
}

/* A state that has been freed can still name its thread, but no list leads to it. */
static __always_inline bool is_still_listed(const struct frame_layout *layout, const struct thread *thread)
{
    __u64 previous = object_word(thread, layout->thread_previous);
    __u64 link = previous ? previous + layout->thread_next
                          : object_word(thread, layout->thread_interpreter) + layout->interpreter_threads;
    return read_word(link) == thread->listed_state;
}

/* This needs nothing of the C library's, nor of thread-local storage. The newest interpreter comes first. */
static __always_inline bool load_state_by_search(struct watched_process *process, struct thread *thread)
{
    const struct frame_layout *layout = &process->python.layout;
    if (load_own_state(layout, thread, thread->listed_state) && is_still_listed(layout, thread))
        return true;
    thread->listed_state = 0;
    thread->next_interpreter = read_word(process->python.runtime + layout->runtime_interpreters);
    for (int step = 0; step < SEARCH_STEPS; step++) {
        enum search_result result = search_further(process, thread);
        if (result != SEARCH_GOES_ON)
            return result == SEARCH_FOUND;
    }
    count_loss(KERNEL_LOST_CALL);
    return false;
}

/* Keeps it if it is on the calling thread's stack, and nearer to the stack pointer than the one kept so far.
 */
VERIFIED_ONCE int keep_cframe_if_nearer(struct thread *thread, __u64 cframe)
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

/* Leaves the best _PyCFrame so far in thread->interpreter_frame. Returns whether there are more states. */
VERIFIED_ONCE int search_cframes(struct watched_process *process, struct thread *thread)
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
 * In 3.11 and 3.12, a thread can run a subinterpreter with a state that another thread has made, so neither
 * the state's thread id nor the thread's key can be trusted. But a state that runs points into its thread's
 * stack.
 */
static __always_inline void find_cframe_by_stack(struct watched_process *process, struct thread *thread,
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

/* Leaves it in thread->next_frame; 0 for a thread that runs no Python. */
VERIFIED_ONCE int find_innermost_frame(struct watched_process *process, struct thread *thread)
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
    } else if (process->python.pthread_key_blocks ? load_state_by_key(&process->python, thread)
                                                  : load_state_by_search(process, thread)) {
        thread->next_frame = object_word(thread, layout->thread_frame);
        thread->interpreter_frame = has_cframes ? thread->next_frame : 0;
    }
    if (thread->interpreter_frame)
        thread->next_frame = read_word(thread->interpreter_frame + layout->cframe_frame);
    return 0;
}
