/* Gives each code object an id for as long as it lives and the epoch lasts, and sends its names and lines on
 * first sight. */
#pragma once

#include "state.h"

/* Both are lower than any instruction index. */
#define ALWAYS_TRACEABLE (-0x7fffffff - 1)
#define TRACEABLE_UNKNOWN (-0x7fffffff)

/* An evicted entry only means that the code is sent again, under a new id. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 65536);
    __type(key, struct map_key);
    __type(value, struct code_record);
} codes SEC(".maps");

/* Reads the fixed part of a thread state, frame or code object, for object_word and object_int. */
static __always_inline bool load_object(struct thread *thread, __u64 address, __u16 bytes)
{
    return read_user(thread->object, bytes & 0xff, address);
}

static __always_inline __u64 object_word(const struct thread *thread, __u16 offset)
{
    return *(const __u64 *)&thread->object[offset & 0xff];
}

static __always_inline __s32 object_int(const struct thread *thread, __u16 offset)
{
    return *(const __s32 *)&thread->object[offset & 0xff];
}

/* Its size is 0 if it cannot be copied in one piece. */
static __always_inline struct code_part measure_str(const struct frame_layout *layout,
                                                    struct text_header *header, __u64 address)
{
    /* A failed read leaves zeros. */
    read_user(header, sizeof(*header), address + layout->object_type);
    __u32 form = str_form(layout, header);
    if (!str_is_compact(form))
        return (struct code_part){address, 0};
    return (struct code_part){address, str_data_offset(layout, form) + header->length * str_char_bytes(form)};
}

static __always_inline struct code_part measure_bytes(const struct frame_layout *layout, __u64 address)
{
    return (struct code_part){address, layout->bytes_data + read_word(address + text_length_offset(layout))};
}

static __always_inline void copy_part(struct code_part *part, __u8 *copy, __u64 room)
{
    __u64 bytes = part->copied_bytes;
    /* Keeps the compiler from checking one register and passing another. */
    asm volatile("" : "+r"(bytes));
    if (bytes > room || bpf_probe_read_user(copy, bytes, (const void *)part->address) != 0)
        part->copied_bytes = 0;
}

static __always_inline bool send_code_with_room(const struct code_summary *summary, __u64 lines_room)
{
    struct code_event *event = bpf_ringbuf_reserve(&events, sizeof(*event) + lines_room, 0);
    if (!event) {
        count_loss(KERNEL_LOST_EVENT);
        return false;
    }
    event->code = *summary;
    copy_part(&event->code.name, event->name_copy, sizeof(event->name_copy));
    copy_part(&event->code.file, event->file_copy, sizeof(event->file_copy));
    copy_part(&event->code.lines, event->lines_copy, lines_room);
    /* What was not copied, the daemon must read while the code still lives. */
    bpf_ringbuf_submit(event, wakeup_flag(!code_is_copied(&event->code)));
    return true;
}

/* Sends the code object that load_object has just read. If that failed, it sends only the address. */
VERIFIED_ONCE int send_code(struct watched_process *process, struct thread *thread, __u64 address, __u32 id)
{
    if (!process || !thread)
        return false;
    const struct frame_layout *layout = &process->python.layout;
    struct code_summary *code = &thread->code;
    struct text_header header;
    code->head = (struct event){EVENT_CODE, process->image, id};
    code->address = address;
    code->first_line = object_int(thread, layout->code_first_line);
    code->name = measure_str(layout, &header, object_word(thread, layout->code_name));
    code->file = measure_str(layout, &header, object_word(thread, layout->code_file));
    code->lines = measure_bytes(layout, object_word(thread, layout->code_line_table));

    /* A reservation's size must be a constant. */
    __u64 bytes = code->lines.copied_bytes;
    if (bytes <= CODE_LINES_COPY_BYTES / 256 || bytes > CODE_LINES_COPY_BYTES)
        return send_code_with_room(code, CODE_LINES_COPY_BYTES / 256);
    if (bytes <= CODE_LINES_COPY_BYTES / 16)
        return send_code_with_room(code, CODE_LINES_COPY_BYTES / 16);
    return send_code_with_room(code, CODE_LINES_COPY_BYTES);
}

/* Of the code object that load_object has just read. */
static __always_inline __s32 first_traceable(const struct frame_layout *layout, const struct thread *thread)
{
    return layout->code_first_traceable == NO_FIELD ? ALWAYS_TRACEABLE
                                                    : object_int(thread, layout->code_first_traceable);
}

/*
 * The id is CODE_UNREADABLE on failure. An entry is never stale: on_code_freed runs before an address is
 * reused. BPF cannot read a page that is in swap, or that NUMA balancing has protected. The daemon can, so
 * such a code object gets an id too.
 */
static __always_inline struct code_record identify_code(struct watched_process *process,
                                                        struct thread *thread, __u64 address)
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
    /* Sent before it is entered, so that no other thread's stack can name it first. */
    __u32 id = __sync_fetch_and_add(&code_count, 1) | 1U << 31; /* never CODE_UNREADABLE */
    if (send_code(process, thread, address, id)) {
        code.id = id;
        bpf_map_update_elem(&codes, &key, &code, BPF_ANY);
    }
    return code;
}

static __always_inline void on_code_freed(__u64 cookie, __u64 address)
{
    struct map_key key = {address, cookie_image(cookie), 0};
    const struct code_record *known = bpf_map_lookup_elem(&codes, &key);
    if (!known)
        return;
    struct event event = {EVENT_CODE_FREED, key.image, known->id};
    if (bpf_map_delete_elem(&codes, &key) != 0 && bpf_map_lookup_elem(&codes, &key))
        count_loss(KERNEL_LOST_CALL);
    if (running_process(cookie))
        send(&event, sizeof(event), false);
}
