#include "collect/native/native_frame.h"

struct native_frame *native_frame_new(struct frame text)
{
    struct native_frame *frame = g_atomic_rc_box_new0(struct native_frame);
    frame->text = text;
    frame->text.name = g_strdup(text.name);
    frame->text.path = g_strdup(text.path);
    frame->text.short_path = g_strdup(text.short_path);
    return frame;
}

struct native_frame *native_frame_ref(struct native_frame *frame)
{
    return g_atomic_rc_box_acquire(frame);
}

static void native_frame_clear(gpointer pointer)
{
    struct native_frame *frame = pointer;
    g_free((char *)frame->text.name);
    g_free((char *)frame->text.path);
    g_free((char *)frame->text.short_path);
}

void native_frame_free(struct native_frame *frame)
{
    if (frame)
        g_atomic_rc_box_release_full(frame, native_frame_clear);
}
