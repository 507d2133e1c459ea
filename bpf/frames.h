/*
 * Walks the calling thread's Python frames. A stack's id is a hash of its frames, and the frames are sent to
 * user space only the first time that the id is seen.
 */
#pragma once

#include "tasks.h"
#include "thread_state.h"

/* The set of stack ids that have been sent. If an entry is evicted, the stack is sent again. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 65536);
    __type(key, __u64);
    __type(value, __u8);
} sent_stacks SEC(".maps");

/* From 3.13 a call of a class can put two hidden frames under each visible one. */
#define WALK_STEPS_MAX (3 * STACK_FRAMES_MAX + 3)

/* Appends a frame to the stack and mixes it into the stack's id. Returns false if the stack is full. */
static __always_inline bool add_frame(struct stack_event *stack, __u32 code, __s32 instruction)
{
    __u64 depth = stack->depth;
    if (depth >= STACK_FRAMES_MAX)
        return false;
    stack->frames[depth] = (struct code_position){code, instruction};
    stack->depth = depth + 1;
    stack->head.value = hash_mix(stack->head.value, (__u64)code << 32 | (__u32)instruction);
    return true;
}

/*
 * Returns the address of the bytecode that is run by the frame that load_object() has just read. In a
 * free-threaded build that can be the thread's own copy.
 */
static __always_inline __u64 bytecode_address(const struct frame_layout *layout,
                                              const struct thread_data *thread, __u64 code)
{
    __u32 copy =
        layout->frame_bytecode_copy == NO_FIELD ? 0 : object_int(thread, layout->frame_bytecode_copy);
    if (!copy)
        return code + layout->code_bytecode;
    return read_word(read_word(code + layout->code_bytecode_copies) + layout->copies_entries +
                     copy * sizeof(__u64));
}

/*
 * Adds thread->next_frame to the stack, unless CPython would hide it, and advances to its caller. Returns
 * whether the walk can continue.
 */
VERIFIED_ONCE int walk_one_frame(struct process_slot *process, struct thread_data *thread)
{
    if (!process || !thread || !thread->next_frame)
        return false;
    const struct frame_layout *layout = &process->python.layout;
    __u64 frame = thread->next_frame;
    bool is_frame_object = layout->frame_owner == NO_FIELD;
    __u16 frame_bytes = is_frame_object ? layout->frame_position + sizeof(__u64) : layout->frame_locals;
    if (!load_object(thread, frame, frame_bytes)) {
        add_frame(&thread->stack, CODE_UNREADABLE, 0);
        return false;
    }
    __u64 caller = object_word(thread, layout->frame_caller);
    __u64 code = untagged(object_word(thread, layout->frame_code));
    __u64 position = object_word(thread, layout->frame_position);
    __u8 owner = is_frame_object ? 0 : object_int(thread, layout->frame_owner);
    if (!is_frame_object)
        position -= bytecode_address(layout, thread, code);
    __s32 instruction = (__s32)position >> layout->position_shift;

    struct code_record record = {0};
    if (owner < FRAME_OWNER_C_STACK)
        record = identify_code(process, thread, code);
    else if (!thread->interpreter_frame)
        thread->interpreter_frame = frame;
    /* Hide the frames that mark an entry from C, and those that _PyFrame_IsIncomplete() would hide. */
    bool hidden = owner >= FRAME_OWNER_C_STACK ||
                  (owner != FRAME_OWNER_GENERATOR && instruction < record.first_traceable);
    if (!hidden) {
        if (!add_frame(&thread->stack, record.id, instruction))
            return false;
        thread->stack.root_self = frame + layout->frame_locals;
    }
    thread->next_frame = caller;
    return true;
}

/* The verifier follows every step of a loop, so two short loops load much faster than one long one. */
#define FRAMES_PER_CALL 33
_Static_assert(WALK_STEPS_MAX % FRAMES_PER_CALL == 0, "the walk takes exactly WALK_STEPS_MAX steps");

VERIFIED_ONCE int walk_some_frames(struct process_slot *process, struct thread_data *thread)
{
    for (int step = 0; step < FRAMES_PER_CALL; step++) {
        if (!walk_one_frame(process, thread))
            return false;
    }
    return true;
}

/* Adds the thread's name to the stack, and its ids if stacks are split by thread. Updates the stack's id. */
static __always_inline void describe_thread(struct stack_event *stack)
{
    __u64 name[THREAD_NAME_BYTES / sizeof(__u64)] = {0};
    bpf_get_current_comm(name, sizeof(name));
    __builtin_memcpy(stack->thread_name, name, sizeof(name));
    stack->head.value = hash_mix(hash_mix(stack->head.value, name[0]), name[1]);
    if (split_threads) {
        stack->tid = id_seen_by_profiler(bpf_get_current_task());
        stack->inner_tid = tid_seen_by_target();
        stack->root_self = stack->is_cut ? 0 : untagged(read_word(stack->root_self));
        stack->head.value = hash_mix(stack->head.value, stack->tid);
    }
}

/*
 * Walks the calling thread's frames, sends the stack if it is new, and leaves its id in
 * thread->stack.head.value.
 */
VERIFIED_ONCE int record_stack(struct process_slot *process, struct thread_data *thread)
{
    if (!process || !thread)
        return 0;
    struct stack_event *stack = &thread->stack;
    stack->head =
        (struct event_header){EVENT_STACK, process->image, hash_mix((__u64)process->image << 32, id_epoch)};
    stack->depth = 0;
    stack->root_self = 0;
    find_innermost_frame(process, thread);
    for (int step = 0; step < WALK_STEPS_MAX; step += FRAMES_PER_CALL) {
        if (!walk_some_frames(process, thread))
            break;
    }
    stack->is_cut = thread->next_frame != 0;
    stack->head.value = hash_mix(stack->head.value, stack->is_cut);
    if (split_threads || !stack->depth)
        describe_thread(stack);

    __u64 id = stack->head.value;
    __u64 depth = stack->depth;
    __u8 sent = true;
    if (bpf_map_lookup_elem(&sent_stacks, &id) || depth > STACK_FRAMES_MAX)
        return 0;
    /*
     * The event is urgent with split threads: user space must read the Thread object's name before it is
     * freed.
     */
    if (send_definition(stack, offsetof(struct stack_event, frames) + depth * sizeof(stack->frames[0]),
                        split_threads))
        bpf_map_update_elem(&sent_stacks, &id, &sent, BPF_ANY);
    return 0;
}

/* Returns the id of the calling thread's Python stack, and counts the time of the walk as overhead. */
static __always_inline __u64 current_stack(struct process_slot *process, struct thread_data *thread)
{
    __u64 start_ns = bpf_ktime_get_ns();
    record_stack(process, thread);
    add_to_counter(process, COUNTER_WALK_NS, bpf_ktime_get_ns() - start_ns);
    return thread->stack.head.value;
}
