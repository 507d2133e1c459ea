/* The objects of one process while it is scanned: what all parts of the scan share. */
#pragma once

#include "profile/holders.h"
#include "python/interpreter.h"

/* Longer names are cut, and longer keys name nothing. */
#define NAME_BYTES_MAX 120

/* Between a scan and the thread that waits for it. */
struct scan_progress {
    _Atomic uint64_t objects;
    _Atomic bool is_cancelled;
};

struct scan_context {
    struct interpreter python; /* with a reader */
    const struct python_layout *layout;
    uint64_t header_bytes; /* of an object, up to and with its type */
    uint64_t type_of_types;
    struct range statics; /* the interpreter's own variables, among which are None and the built-in types */
    GArray *libraries;
    char *const *source_roots;
    GStringChunk *texts;
    GHashTable *types, *names, *codes, *classes; /* what is known of each, by its address */
    struct scan_stats stats;
    struct scan_progress *progress;
    unsigned paces;
    gint64 refreshed_us;
    bool is_stopped;
};

/* Borrows all. `parent` is as for mem_reader_new. */
struct scan_context *scan_context_new(const struct interpreter *python, const struct process *parent,
                                      char *const *source_roots, struct scan_progress *progress);
void scan_context_free(struct scan_context *scan);
DEFINE_SCOPED(scan_context)

/* To be asked at each turn of any loop. It also keeps what is read from growing stale. */
bool scan_goes_on(struct scan_context *scan);
void scan_stop(struct scan_context *scan, enum gap reason);

/* 0 if unreadable. */
static inline uint64_t scan_word(struct scan_context *scan, uint64_t address)
{
    return mem_reader_word(scan->python.reader, address);
}

/* The words that follow an object's header, from 0. */
static inline uint64_t scan_field(struct scan_context *scan, uint64_t object, unsigned index)
{
    return scan_word(scan, object + scan->header_bytes + index * WORD);
}

static inline bool scan_is_static(const struct scan_context *scan, uint64_t address)
{
    return address >= scan->statics.start && address < scan->statics.end;
}

/* Printable, and equal texts are one pointer. It lives as long as the heap. */
const char *scan_text(struct scan_context *scan, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Of a C string; NULL if it is unreadable. */
const char *scan_c_text(struct scan_context *scan, uint64_t address);

enum reference_flag {
    REFERENCE_IS_MINOR = 1,   /* it says little about who holds the object, so any other comes first */
    REFERENCE_IS_GUESSED = 2, /* a word that points at an object */
    REFERENCE_IS_INNER = 4,   /* to a part of its referrer, whose type is not worth a frame */
    REFERENCE_HAS_NAMES = 8,  /* to a dict of attributes or variables */
    REFERENCE_IS_DETAIL =
        16, /* the object, and all that it leads to, is charged to the referrer's own frame */
    REFERENCE_IS_UNCHECKED =
        32, /* the word may be anything, and is to be passed over unless it is an object */
};

#define REFERENCE_GUESS (REFERENCE_IS_GUESSED | REFERENCE_IS_MINOR)
#define REFERENCE_NAMESPACE (REFERENCE_IS_INNER | REFERENCE_HAS_NAMES)

/* What is told of an object. Names are from scan_text, or NULL. */
struct visitor {
    struct scan_context *scan;
    void (*reference)(struct visitor *visitor, uint64_t object, const char *name, unsigned flags);
    /* Memory that is the object's alone, the object itself first. It starts at 0 if it is in many places. */
    void (*memory)(struct visitor *visitor, struct range range);
    /* Data that several arrays or tensors may have. */
    void (*buffer)(struct visitor *visitor, struct range range, const char *name);
};

static inline void visit_reference(struct visitor *visitor, uint64_t object, const char *name, unsigned flags)
{
    if (object && !scan_is_static(visitor->scan, object))
        visitor->reference(visitor, object, name, flags);
}

static inline void visit_word(struct visitor *visitor, uint64_t word, const char *name, unsigned flags)
{
    visit_reference(visitor, word, name, flags | REFERENCE_IS_UNCHECKED);
}

/* Whether so many items can be there. If not, the object counts as changed. */
bool scan_has_room(struct scan_context *scan, uint64_t start, uint64_t items, uint64_t item_bytes);

/* Checks the room first, and returns whether there was. */
bool visit_memory(struct visitor *visitor, uint64_t start, uint64_t items, uint64_t item_bytes);
