/* Walks the calling thread's Python frames. A stack's id is its hash, and it is sent on first sight. */
#pragma once

#include "code.h"
#include "tasks.h"
#include "x86.h"

/* An evicted entry only means that the stack is sent again. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 65536);
    __type(key, __u64);
    __type(value, __u8);
} sent_stacks SEC(".maps");

/* From 3.13 a call of a class can put two hidden frames under each visible one. */
#define WALK_STEPS_MAX (3 * STACK_FRAMES_MAX + 3)

/* Goes by the pthread key, which unlike the interpreter's "current thread" stays set when the GIL is
 * released. */
static __always_inline __u64 find_state_slot(const struct watched_process *process, __u64 self)
{
    struct thread_key key;
    read_user(&key, sizeof(key), process->python.runtime + process->python.layout.runtime_thread_key);
    if (!key.is_created || key.key >= THREAD_KEYS_MAX)
        return 0;
    __u64 block = read_word(self + process->python.pthread_key_blocks + thread_key_block_offset(key.key));
    return block ? block + thread_key_value_offset(key.key) : 0;
}

/* Loads the thread's own PyThreadState, if its slot leads there. */
static __always_inline bool load_state(const struct frame_layout *layout, struct thread *thread, __u64 self)
{
    __u64 state = thread->state_slot ? read_word(thread->state_slot) : 0;
    return state && load_object(thread, state, layout->thread_id + sizeof(__u64)) &&
           object_word(thread, layout->thread_id) == self;
}

/* Reads of the target are most of a walk's cost, so the slot is remembered while it serves. */
static __always_inline __u64 innermost_frame(const struct watched_process *process, struct thread *thread)
{
    if (process->described_image != process->image)
        return 0;
    const struct frame_layout *layout = &process->python.layout;
    __u64 self = thread_pointer();
    if (!load_state(layout, thread, self)) {
        thread->state_slot = find_state_slot(process, self);
        if (!load_state(layout, thread, self))
            return 0;
    }
    __u64 frame = object_word(thread, layout->thread_frame);
    return layout->cframe_frame == NO_FIELD ? frame : read_word(frame + layout->cframe_frame);
}

static __always_inline bool add_frame(struct stack_event *stack, __u32 code, __s32 instruction)
{
    __u64 depth = stack->depth;
    if (depth >= STACK_FRAMES_MAX)
        return false;
    stack->frames[depth] = (struct code_position){code, instruction};
    stack->depth = depth + 1;
    stack->head.subject = hash_mix(stack->head.subject, (__u64)code << 32 | (__u32)instruction);
    return true;
}

/* Takes in thread->next_frame and moves on to its caller. Returns whether the walk can go on. */
VERIFIED_ONCE int walk_one_frame(struct watched_process *process, struct thread *thread)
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
    __u64 code = object_word(thread, layout->frame_code);
    __u64 position = object_word(thread, layout->frame_position);
    __u8 owner = is_frame_object ? 0 : object_int(thread, layout->frame_owner);
    __s32 instruction = (__s32)(is_frame_object ? position : (position - code - layout->code_bytecode) >> 1);

    struct code_record record = {0};
    if (owner < FRAME_OWNER_C_STACK)
        record = identify_code(process, thread, code);
    /* CPython's own rule, _PyFrame_IsIncomplete. */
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

static __always_inline void describe_thread(struct stack_event *stack)
{
    __u64 name[THREAD_NAME_BYTES / sizeof(__u64)] = {0};
    bpf_get_current_comm(name, sizeof(name));
    __builtin_memcpy(stack->thread_name, name, sizeof(name));
    stack->head.subject = hash_mix(hash_mix(stack->head.subject, name[0]), name[1]);
    if (split_threads) {
        stack->tid = id_seen_by_daemon(bpf_get_current_task());
        stack->inner_tid = tid_seen_by_target();
        stack->root_self = stack->is_cut ? 0 : read_word(stack->root_self);
        stack->head.subject = hash_mix(stack->head.subject, stack->tid);
    }
}

/* Leaves the stack's id in thread->stack.head.subject. */
VERIFIED_ONCE int record_stack(struct watched_process *process, struct thread *thread)
{
    if (!process || !thread)
        return 0;
    struct stack_event *stack = &thread->stack;
    stack->head =
        (struct event){EVENT_STACK, process->image, hash_mix((__u64)process->image << 32, stack_epoch)};
    stack->depth = 0;
    stack->root_self = 0;
    thread->next_frame = innermost_frame(process, thread);
    for (int step = 0; step < WALK_STEPS_MAX; step++) {
        if (!walk_one_frame(process, thread))
            break;
    }
    stack->is_cut = thread->next_frame != 0;
    stack->head.subject = hash_mix(stack->head.subject, stack->is_cut);
    if (split_threads || !stack->depth)
        describe_thread(stack);

    __u64 id = stack->head.subject;
    __u64 depth = stack->depth;
    __u8 sent = true;
    if (bpf_map_lookup_elem(&sent_stacks, &id) || depth > STACK_FRAMES_MAX)
        return 0;
    /* A thread's Python name can only be read while its object lives. */
    if (send(stack, offsetof(struct stack_event, frames) + depth * sizeof(stack->frames[0]), split_threads))
        bpf_map_update_elem(&sent_stacks, &id, &sent, BPF_ANY);
    return 0;
}

static __always_inline __u64 current_stack(struct watched_process *process, struct thread *thread)
{
    __u64 start_ns = bpf_ktime_get_ns();
    record_stack(process, thread);
    pay(process, TOLL_WALK_NS, bpf_ktime_get_ns() - start_ns);
    return thread->stack.head.subject;
}
