#include "report/labels.h"

/* A missing label falls back to the kind's key, and a missing short label to the label. */
static const struct {
    const char *label, *short_label;
} kind_labels[KINDS] = {
    [KIND_MALLOC] = {"heap (malloc)", NULL},
    [KIND_POOLED_OBJECTS] = {"small Python objects", NULL},
    [KIND_COPY_ON_WRITE] = {"pages copied after fork", "copied after fork"},
    [KIND_SHARED_MEMORY] = {"shared memory", NULL},
    [KIND_MAPPED_FILE] = {"memory-mapped file", NULL},
    [KIND_OTHER_PAGES] = {"memory not traced to an allocation", "untraced memory"},
    [KIND_KEPT] = {"freed, but kept by the allocator", "kept by allocator"},
    [KIND_UNTRACKED_HEAP] = {"heap growth while tracking was off", "untracked heap"},
    [KIND_STEADY_HEAP] = {"other heap allocated between bursts", "between bursts"},
    [KIND_OBJECTS] = {"Python objects", NULL},
};

static const struct {
    const char *name, *label;
} placeholder_labels[] = {
    {NO_FAULT_SEEN, "pages that no line was seen to touch"},
    {FAULTS_NOT_TRACED, "pages added while faults were not traced"},
    {STACK_LOST, "unknown line (its stack was lost)"},
    {"[unreadable frame]", "unknown line (unreadable code)"},
    {RARE_STACKS, "many lines that rarely allocate"},
};

const char *kind_label(enum kind kind)
{
    return kind_labels[kind].label ? kind_labels[kind].label : kind_keys[kind];
}

const char *kind_short_label(enum kind kind)
{
    return kind_labels[kind].short_label ? kind_labels[kind].short_label : kind_label(kind);
}

const char *frame_label(const struct frame *frame)
{
    for (size_t i = 0; i < G_N_ELEMENTS(placeholder_labels) && !frame->path; i++) {
        if (g_str_equal(frame->name, placeholder_labels[i].name))
            return placeholder_labels[i].label;
    }
    return frame->name;
}

const char *placeholder_frame(size_t index)
{
    return index < G_N_ELEMENTS(placeholder_labels) ? placeholder_labels[index].name : NULL;
}

const char *doubt_label(enum doubt doubt)
{
    static const char *const labels[DOUBTS] = {
        [DOUBT_TOO_SHORT] = "watched too briefly",
        [DOUBT_FEW_SAMPLES] = "too few samples",
        [DOUBT_UNEVEN] = "rises unevenly",
        [DOUBT_REPLACES_OLDER] = "may be a cache replacing older entries",
    };
    return labels[doubt];
}
