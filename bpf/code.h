/*
 * Assigns ids to CPython code objects. An id is valid until the object is freed or `id_epoch` changes. When
 * an id is assigned, the object's name, file name and line table are sent to user space.
 */
#pragma once

#include "state.h"

/*
 * Special values of code_record.first_traceable, for a CPython without that field and for an object that
 * could not be read. Both are lower than any instruction index, so neither hides a frame.
 */
#define ALWAYS_TRACEABLE (-0x7fffffff - 1)
#define TRACEABLE_UNKNOWN (-0x7fffffff)

/* The code objects that have an id. If an entry is evicted, the object is sent again under a new id. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 65536);
    __type(key, struct map_key);
    __type(value, struct code_record);
} codes SEC(".maps");

/*
 * Copies the first `bytes` (at most 255) of a thread state, frame or code object into thread->object, where
 * object_word() and object_int() read its fields. If the read fails, it returns false and the fields read as
 * 0.
 */
static __always_inline bool load_object(struct thread_data *thread, __u64 address, __u16 bytes)
{
    return read_user(thread->object, bytes & 0xff, address);
}

static __always_inline __u64 object_word(const struct thread_data *thread, __u16 offset)
{
    return *(const __u64 *)&thread->object[offset & 0xff];
}

static __always_inline __s32 object_int(const struct thread_data *thread, __u16 offset)
{
    return *(const __s32 *)&thread->object[offset & 0xff];
}

/*
 * Returns the address and total size of a str. The size is 0 if the str is not compact, and so cannot be
 * copied in one piece. `header` is scratch space.
 */
static __always_inline struct code_part measure_str(const struct frame_layout *layout,
                                                    struct text_header *header, __u64 address)
{
    /* A failed read leaves zeros, which look like a str that is not compact. */
    read_user(header, sizeof(*header), address + layout->object_type);
    __u32 form = str_form(layout, header);
    if (!str_is_compact(form))
        return (struct code_part){address, 0};
    return (struct code_part){address, str_data_offset(layout, form) + header->length * str_char_bytes(form)};
}

/* Returns the address and total size of a bytes object. */
static __always_inline struct code_part measure_bytes(const struct frame_layout *layout, __u64 address)
{
    return (struct code_part){address, layout->bytes_data + read_word(address + text_length_offset(layout))};
}

/* Copies the object from the target. If it is too large or unreadable, its `copied_bytes` becomes 0. */
static __always_inline void copy_part(struct code_part *part, __u8 *copy, __u64 capacity)
{
    __u64 bytes = part->copied_bytes;
    /*
     * Without this barrier the compiler may check one register and pass another, which the verifier rejects.
     */
    asm volatile("" : "+r"(bytes));
    if (bytes > capacity || bpf_probe_read_user(copy, bytes, (const void *)part->address) != 0)
        part->copied_bytes = 0;
}

/* Sends a code_event that has room for a line table of `lines_capacity` bytes, which must be a constant. */
static __always_inline bool reserve_and_send_code(const struct code_summary *summary, __u64 lines_capacity)
{
    struct code_event *event = bpf_ringbuf_reserve(&events, sizeof(*event) + lines_capacity, 0);
    if (!event) {
        count_loss(KERNEL_LOST_EVENT);
        return false;
    }
    event->code = *summary;
    copy_part(&event->code.name, event->name_copy, sizeof(event->name_copy));
    copy_part(&event->code.file, event->file_copy, sizeof(event->file_copy));
    copy_part(&event->code.lines, event->lines_copy, lines_capacity);
    /* If a part was not copied, wake user space at once: it must read that part before it is freed. */
    bpf_ringbuf_submit(event, wakeup_flag(!code_is_copied(&event->code)));
    return true;
}

/*
 * Sends the code object that load_object() has just read, or only its address if that read failed. Returns
 * false if the ring buffer is full.
 */
VERIFIED_ONCE int send_code(struct process_slot *process, struct thread_data *thread, __u64 address, __u32 id)
{
    if (!process || !thread)
        return false;
    const struct frame_layout *layout = &process->python.layout;
    struct code_summary *code = &thread->code;
    struct text_header header;
    code->head = (struct event_header){EVENT_CODE, process->image, id};
    code->address = address;
    code->first_line = object_int(thread, layout->code_first_line);
    code->name = measure_str(layout, &header, object_word(thread, layout->code_name));
    code->file = measure_str(layout, &header, object_word(thread, layout->code_file));
    code->lines = measure_bytes(layout, object_word(thread, layout->code_line_table));

    /* The size of a ring buffer reservation must be a constant, so choose among three. */
    __u64 bytes = code->lines.copied_bytes;
    if (bytes <= CODE_LINES_COPY_BYTES / 256 || bytes > CODE_LINES_COPY_BYTES)
        return reserve_and_send_code(code, CODE_LINES_COPY_BYTES / 256);
    if (bytes <= CODE_LINES_COPY_BYTES / 16)
        return reserve_and_send_code(code, CODE_LINES_COPY_BYTES / 16);
    return reserve_and_send_code(code, CODE_LINES_COPY_BYTES);
}

/* Returns _co_firsttraceable of the code object that load_object() has just read. */
static __always_inline __s32 first_traceable(const struct frame_layout *layout,
                                             const struct thread_data *thread)
{
    return layout->code_first_traceable == NO_FIELD ? ALWAYS_TRACEABLE
                                                    : object_int(thread, layout->code_first_traceable);
}

/*
 * Returns the record of the code object at `address`, and sends the object first if it has no valid id. The
 * id is CODE_UNREADABLE if the object is not a code object or could not be sent.
 *
 * A record cannot describe an earlier object at the same address, because on_code_freed() deletes it first.
 * Records made before that probe was attached have a provisional key, which is not looked up afterwards.
 *
 * BPF cannot read a page that is in swap, or that NUMA balancing has protected. User space can, so a code
 * object on such a page gets an id too.
 */
static __always_inline struct code_record identify_code(struct process_slot *process,
                                                        struct thread_data *thread, __u64 address)
{
    const struct frame_layout *layout = &process->python.layout;
    struct map_key key = {address, process->image, process->probed_image != process->image};
    struct code_record *known = bpf_map_lookup_elem(&codes, &key);
    __u32 epoch = id_epoch;
    if (known && known->epoch == epoch) {
        if (known->first_traceable == TRACEABLE_UNKNOWN && load_object(thread, address, layout->code_bytes))
            known->first_traceable = first_traceable(layout, thread);
        return *known;
    }

    struct code_record code = {CODE_UNREADABLE, TRACEABLE_UNKNOWN, epoch};
    if (load_object(thread, address, layout->code_bytes)) {
        if (object_word(thread, layout->object_type) != process->python.code_type)
            return code;
        code.first_traceable = first_traceable(layout, thread);
    }
    /*
     * Send the object before adding it to the map, so that no other thread's stack can use the id before it
     * is defined. The top bit keeps the id from being CODE_UNREADABLE.
     */
    __u32 id = __sync_fetch_and_add(&code_count, 1) | 1U << 31;
    if (send_code(process, thread, address, id)) {
        code.id = id;
        bpf_map_update_elem(&codes, &key, &code, BPF_ANY);
    }
    return code;
}

/* Handles code_dealloc: retires the object's id, so that a new object at its address gets a new one. */
static __always_inline void on_code_freed(__u64 cookie, __u64 address)
{
    struct map_key key = {address, cookie_image(cookie), 0};
    const struct code_record *known = bpf_map_lookup_elem(&codes, &key);
    if (!known)
        return;
    struct event_header event = {EVENT_CODE_FREED, key.image, known->id};
    if (bpf_map_delete_elem(&codes, &key) != 0 && bpf_map_lookup_elem(&codes, &key))
        count_loss(KERNEL_LOST_CALL);
    if (running_process(cookie))
        send(&event, sizeof(event), false);
}
