#include "scan/types.h"

#include <string.h>

#include "python/dicts.h"
#include "python/objects.h"

/* Bits of tp_flags: Py_TPFLAGS_READY and Py_TPFLAGS_TYPE_SUBCLASS. */
#define TYPE_IS_READY (1UL << 12)
#define TYPE_IS_METATYPE (1UL << 31)

/* These limits bound the work that a corrupt type can cause. */
#define BASES_MAX 256
#define METATYPES_MAX 8
#define MEMBERS_MAX 4096
#define BASIC_BYTES_MAX (1 << 24)
#define FIELD_WORDS_MAX 4096
/* The layers of a torch.nn.Sequential are attributes whose names are numbers. */
#define LAYER_DIGITS_MAX 4
/*
 * The load address of an executable that is not position-independent. No object lies below it, and a
 * reference count above it may really be a pointer.
 */
#define LOWEST_ADDRESS (1U << 22)
/*
 * Up to 3.11, statically allocated objects can start with this reference count. From 3.12, an immortal object
 * has a count whose low 32 bits are negative.
 */
#define STATIC_REFCOUNT 999999999
/* _Py_REF_DEFERRED, which a free-threaded build adds to the count of an object that only the GC frees. */
#define DEFERRED_REFCOUNT (INT64_MAX / 8)
/* The bits of ob_flags and ob_mutex that are 0 in every object of a free-threaded build. */
#define UNUSED_HEADER_BITS 0xfcff00

/* PyMemberDef, and T_OBJECT and T_OBJECT_EX of structmember.h. */
struct type_member {
    uint64_t name;
    int32_t type;
    uint64_t offset;
    int32_t flags;
    uint64_t doc;
};
#define MEMBER_OBJECT 6
#define MEMBER_OBJECT_OR_ERROR 16

/* How the scan treats the words of a known type, apart from those that the code for its shape reads. */
enum word_policy {
    WORDS_NONE,      /* only the words that tp_members declares are references */
    WORDS_OWNED,     /* those are, and so is any other word that points to an object */
    WORDS_SECONDARY, /* every such word, declared or not, is an unnamed secondary reference */
    WORDS_DETAIL,    /* the same, with REFERENCE_IS_DETAIL */
    WORDS_UNNAMED,   /* like WORDS_OWNED, but without members' names, which would only lengthen the path */
};

static const unsigned flags_of_words[] = {
    [WORDS_SECONDARY] = REFERENCE_IS_SECONDARY,
    [WORDS_DETAIL] = REFERENCE_IS_SECONDARY | REFERENCE_IS_DETAIL,
    [WORDS_UNNAMED] = 0,
};

/* The types whose layouts the scan knows. Undeclared words of any other type can only be guessed at. */
static const struct known_type {
    const char *names; /* values of tp_name, separated by spaces */
    enum shape shape;
    enum word_policy words;
    unsigned skipped_words; /* words after the header that are not references */
} known_types[] = {
    {"object float complex bytes", SHAPE_PLAIN, WORDS_NONE, 0},
    {"weakref weakproxy weakcallableproxy", SHAPE_PLAIN, WORDS_NONE, 0},
    {"weakref.ReferenceType weakref.ProxyType weakref.CallableProxyType", SHAPE_PLAIN, WORDS_NONE, 0},
    {"method builtin_function_or_method method-wrapper functools.partial", SHAPE_PLAIN, WORDS_OWNED, 0},
    {"property classmethod staticmethod mappingproxy slice range BaseException", SHAPE_PLAIN, WORDS_OWNED, 0},
    {"memoryview managedbuffer _io.BytesIO _thread._local", SHAPE_PLAIN, WORDS_OWNED, 0},
    {"dict_keys dict_values dict_items list_iterator tuple_iterator", SHAPE_PLAIN, WORDS_OWNED, 0},
    {"hamt hamt_array_node hamt_bitmap_node hamt_collision_node", SHAPE_PLAIN, WORDS_OWNED, 0},
    {"traceback", SHAPE_PLAIN, WORDS_UNNAMED, 0},
    {"int", SHAPE_INT, WORDS_NONE, 0},
    {"str", SHAPE_STR, WORDS_NONE, 0},
    {"bytearray", SHAPE_BYTEARRAY, WORDS_NONE, 0},
    {"array.array", SHAPE_ARRAY, WORDS_NONE, 0},
    {"_io.StringIO", SHAPE_STRING_IO, WORDS_OWNED, 1},
    {"tuple", SHAPE_TUPLE, WORDS_NONE, 0},
    {"list", SHAPE_LIST, WORDS_NONE, 0},
    {"dict frozendict", SHAPE_DICT, WORDS_NONE, 0},
    {"collections.OrderedDict", SHAPE_ORDERED_DICT, WORDS_NONE, 0},
    {"set frozenset", SHAPE_SET, WORDS_NONE, 0},
    {"collections.deque", SHAPE_DEQUE, WORDS_NONE, 0},
    {"_queue.SimpleQueue", SHAPE_QUEUE, WORDS_OWNED, 0},
    /* Both start with the two links of a list, which are borrowed references. */
    {"functools._lru_list_elem", SHAPE_PLAIN, WORDS_OWNED, 2},
    {"functools._lru_cache_wrapper", SHAPE_LRU_CACHE, WORDS_SECONDARY, 2},
    {"module", SHAPE_MODULE, WORDS_SECONDARY, 0},
    {"type", SHAPE_TYPE, WORDS_DETAIL, 0},
    {"cell", SHAPE_CELL, WORDS_OWNED, 0},
    {"function", SHAPE_FUNCTION, WORDS_DETAIL, 0},
    {"code", SHAPE_CODE, WORDS_DETAIL, 0},
    {"frame", SHAPE_FRAME, WORDS_SECONDARY, 0},
    {"generator coroutine async_generator", SHAPE_GENERATOR, WORDS_SECONDARY, 0},
    {"numpy.ndarray", SHAPE_NDARRAY, WORDS_NONE, 0},
    {"torch._C.TensorBase torch._C._TensorBase torch._C.StorageBase", SHAPE_TENSOR, WORDS_OWNED, 0},
    {"PyCapsule", SHAPE_CAPSULE, WORDS_NONE, 0},
    {"_ctypes._CData", SHAPE_CTYPES, WORDS_NONE, 0},
    {"mmap.mmap", SHAPE_MMAP, WORDS_NONE, 0},
};

static const char *const polars_types[] = {"builtins.PyDataFrame", "builtins.PySeries", NULL};
static const char *const descriptor_types[] = {"_socket.socket", "_io.FileIO", "select.epoll", NULL};

#define OF_LAYOUT(type, name, member)                                                                        \
    {                                                                                                        \
        type, name, offsetof(struct python_layout, member)                                                   \
    }
/* Attributes that tp_members does not declare, but that deserve a name in a path. */
static const struct {
    const char *type, *name;
    size_t layout_offset; /* where struct python_layout has the attribute's offset */
} undeclared_fields[] = {
    OF_LAYOUT("function", "__defaults__", function_defaults),
    OF_LAYOUT("function", "__kwdefaults__", function_keyword_defaults),
    OF_LAYOUT("BaseException", "args", exception_arguments),
    OF_LAYOUT("BaseException", "__traceback__", exception_traceback),
    OF_LAYOUT("BaseException", "__context__", exception_context),
    OF_LAYOUT("BaseException", "__cause__", exception_cause),
};

/*
 * In a free-threaded build, an object starts with three words:
 * 1. ob_tid, the id of the thread that owns it.
 * 2. ob_flags (two bytes), ob_mutex, ob_gc_bits and ob_ref_local (four bytes).
 * 3. ob_ref_shared, whose low two bits are flags.
 */
static uint32_t free_threaded_count(struct scan_context *scan, uint64_t object)
{
    uint64_t second = scan_word(scan, object + WORD), local = second >> 32;
    if (scan_word(scan, object) >> USER_ADDRESS_BITS || second & UNUSED_HEADER_BITS)
        return 0;
    int64_t sum = (int64_t)local + ((int64_t)scan_word(scan, object + 2 * WORD) >> 2);
    if (local == UINT32_MAX || llabs(sum - DEFERRED_REFCOUNT) < REFERENCES_IMMORTAL)
        return REFERENCES_IMMORTAL;
    return sum > 0 && sum < REFERENCES_IMMORTAL ? sum : 0;
}

uint32_t reference_count(struct scan_context *scan, uint64_t object)
{
    if (scan->layout->is_free_threaded)
        return free_threaded_count(scan, object);
    uint64_t count = scan_word(scan, object);
    /*
     * A free block starts with a pointer, which has bits set above bit 31. A count has none, except that from
     * 3.14 the top 16 bits of its word are flags.
     */
    if (count >> 32 & 0xffff || count >> 48 > (scan->layout->minor >= 14 ? UINT8_MAX : 0))
        return 0;
    /*
     * A large count is not enough to mean immortal: if a string has overwritten a freed object, four bytes of
     * its text read as a large count too.
     */
    bool is_immortal = scan->layout->minor >= 12 ? (int32_t)count < 0
                                                 : llabs((int64_t)count - STATIC_REFCOUNT) < LOWEST_ADDRESS;
    return is_immortal ? REFERENCES_IMMORTAL : MIN((uint32_t)count, REFERENCES_IMMORTAL - 1);
}

/* Returns whether a type object is at this address: its chain of metatypes must lead to PyType_Type. */
static bool is_type(struct scan_context *scan, uint64_t address)
{
    const struct python_layout *layout = scan->layout;
    if (address % WORD || !reference_count(scan, address))
        return false;
    /* C code can use a static type without calling PyType_Ready, as lru_cache does up to 3.9. */
    if (!(scan_word(scan, address + layout->type_flags) & TYPE_IS_READY))
        return scan_word(scan, address + layout->frames.object_type) == scan->type_of_types &&
               mem_reader_kind_of(scan->python.reader, address) == MEMORY_FILE;
    for (int depth = 0; depth < METATYPES_MAX; depth++) {
        address = scan_word(scan, address + layout->frames.object_type);
        if (address == scan->type_of_types)
            return true;
        if (!(scan_word(scan, address + layout->type_flags) & TYPE_IS_METATYPE))
            return false;
    }
    return false;
}

/*
 * Returns the row of known_types for this type, or NULL. A Python class can have the same name as a known
 * type, such as "frame". So a type matches only if it is static or has a dot in its tp_name, which marks a
 * type that is written in C.
 */
static const struct known_type *find_known_type(struct scan_context *scan, uint64_t type, const char *name)
{
    if (!name || (scan_word(scan, type + scan->layout->type_flags) & TYPE_IS_HEAP_TYPE && !strchr(name, '.')))
        return NULL;
    g_autofree char *word = g_strconcat(" ", name, " ", NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(known_types); i++) {
        g_autofree char *words = g_strconcat(" ", known_types[i].names, " ", NULL);
        if (strstr(words, word))
            return &known_types[i];
    }
    return NULL;
}

/* A struct type under construction. */
struct type_builder {
    struct scan_context *scan;
    struct type type;
    GArray *fields;                   /* of struct type_field */
    bool is_claimed[FIELD_WORDS_MAX]; /* for each word of an instance, whether its meaning is decided */
};

/* Marks a word as decided. Returns false if it already is, or if the offset is not that of a valid field. */
static bool claim_word(struct type_builder *builder, uint64_t offset)
{
    bool is_free = offset >= builder->scan->header_bytes && offset % WORD == 0 &&
                   offset / WORD < FIELD_WORDS_MAX && !builder->is_claimed[offset / WORD];
    if (is_free)
        builder->is_claimed[offset / WORD] = true;
    return is_free;
}

/* The first description of a word wins, so callers add the most specific ones first. */
static void add_field(struct type_builder *builder, uint64_t offset, struct type_field field)
{
    field.offset = offset;
    if (claim_word(builder, offset))
        g_array_append_val(builder->fields, field);
}

static void add_words(struct type_builder *builder, uint64_t start, uint64_t end, unsigned flags)
{
    for (uint64_t offset = start; offset + WORD <= MIN(end, FIELD_WORDS_MAX * WORD); offset += WORD)
        add_field(builder, offset, (struct type_field){.flags = flags});
}

/* Adds the object members of the type's tp_members, which include the __slots__ of a Python class. */
static void add_members(struct type_builder *builder, uint64_t type)
{
    struct scan_context *scan = builder->scan;
    uint64_t table = scan_word(scan, type + scan->layout->type_members);
    struct type_member member;
    for (unsigned i = 0; i < MEMBERS_MAX; i++) {
        if (!interpreter_read(&scan->python, table + i * sizeof(member), &member, sizeof(member)) ||
            !member.name)
            return;
        if (member.type == MEMBER_OBJECT || member.type == MEMBER_OBJECT_OR_ERROR)
            add_field(builder, member.offset,
                      (struct type_field){scan_c_string(scan, member.name), .is_declared = true});
    }
}

/*
 * Returns the offset at which the fields of the known base end. A frame is left out, even where it is
 * embedded in the object, because scan/frames reads it.
 */
static uint64_t fields_end(const struct python_layout *layout, const struct type *type)
{
    if (type->shape == SHAPE_FRAME)
        return layout->frame_object_frame == NO_FIELD ? 0 : layout->frame_object_data;
    return type->shape == SHAPE_GENERATOR && layout->generator_state != NO_FIELD ? layout->generator_frame
                                                                                 : type->shape_bytes;
}

static void add_known_base(struct type_builder *builder, uint64_t base, const char *name,
                           const struct known_type *known)
{
    struct scan_context *scan = builder->scan;
    struct type *type = &builder->type;
    type->shape = known->shape;
    type->shape_bytes = MIN(scan_word(scan, base + scan->layout->type_basic_size), type->basic_bytes);
    for (size_t i = 0; i < G_N_ELEMENTS(undeclared_fields); i++) {
        if (g_str_equal(undeclared_fields[i].type, name))
            add_field(
                builder, *(const __u16 *)((const char *)scan->layout + undeclared_fields[i].layout_offset),
                (struct type_field){scan_intern(scan, "%s", undeclared_fields[i].name), .is_declared = true});
    }
    if (known->words <= WORDS_OWNED)
        add_members(builder, base);
    if (known->words != WORDS_NONE)
        add_words(builder, scan->header_bytes + known->skipped_words * WORD, fields_end(scan->layout, type),
                  flags_of_words[known->words]);
    bool base_has_items = scan_word(scan, base + scan->layout->type_item_size);
    /* The words after the base's belong to subclasses, whose layouts are not known. */
    if (!base_has_items)
        add_words(builder, type->shape_bytes, type->basic_bytes, REFERENCE_GUESS);
    type->has_word_items = type->shape == SHAPE_PLAIN && type->item_bytes == WORD;
    type->item_flags = base_has_items ? 0 : REFERENCE_GUESS;
}

/* Follows tp_base from the type itself to the first known type, and adds the fields of each. */
static void add_bases(struct type_builder *builder)
{
    struct scan_context *scan = builder->scan;
    uint64_t base = builder->type.address;
    for (int depth = 0; base && depth < BASES_MAX; depth++) {
        const char *name = scan_c_string(scan, scan_word(scan, base + scan->layout->type_name));
        const struct known_type *known = find_known_type(scan, base, name);
        if (known) {
            add_known_base(builder, base, name, known);
            return;
        }
        builder->type.has_descriptor |= name && g_strv_contains(descriptor_types, name);
        builder->type.is_polars_table |= name && g_strv_contains(polars_types, name);
        add_members(builder, base);
        base = scan_word(scan, base + scan->layout->type_base);
    }
}

/*
 * Returns the bytes that precede an instance: two words for the GC header, which a free-threaded build does
 * not have, and two for the managed dict and weak reference list.
 */
static uint32_t preheader_bytes(const struct python_layout *layout, uint64_t flags)
{
    uint64_t managed = layout->minor >= 12   ? TYPE_HAS_MANAGED_DICT | TYPE_HAS_MANAGED_WEAK_LIST
                       : layout->minor == 11 ? TYPE_HAS_MANAGED_DICT
                                             : 0;
    return 2 * WORD * ((flags & TYPE_HAS_GC && !layout->is_free_threaded) + ((flags & managed) != 0));
}

/* Reads a type and adds it to the context's cache. Returns NULL if its sizes are implausible. */
static struct type *read_type(struct scan_context *scan, uint64_t address)
{
    const struct python_layout *layout = scan->layout;
    g_autoptr(GArray) fields = g_array_new(FALSE, FALSE, sizeof(struct type_field));
    struct type_builder builder = {scan, .fields = fields};
    struct type *type = &builder.type;
    *type = (struct type){
        .address = address,
        .name = scan_c_string(scan, scan_word(scan, address + layout->type_name)),
        .flags = scan_word(scan, address + layout->type_flags),
        .basic_bytes = scan_word(scan, address + layout->type_basic_size),
        .item_bytes = scan_word(scan, address + layout->type_item_size),
        .dict_offset = (int64_t)scan_word(scan, address + layout->type_dict_offset),
    };
    if (type->basic_bytes < scan->header_bytes || MAX(type->basic_bytes, type->item_bytes) > BASIC_BYTES_MAX)
        return NULL;
    type->name = type->name && *type->name ? type->name : scan_intern(scan, "[unnamed type]");
    type->flags &= layout->minor <= 10 ? ~TYPE_HAS_MANAGED_DICT : ~0UL;
    type->preheader_bytes = preheader_bytes(layout, type->flags);
    /* The list of weak references keeps nothing alive, so it is not a field. */
    claim_word(&builder, scan_word(scan, address + layout->type_weak_list_offset));
    if (type->dict_offset > 0)
        add_field(&builder, type->dict_offset,
                  (struct type_field){.flags = REFERENCE_NAMESPACE, .is_declared = true});
    add_bases(&builder);

    type->field_count = fields->len;
    struct type *kept = g_malloc(sizeof(*type) + fields->len * sizeof(struct type_field));
    *kept = *type;
    kept->fields = (struct type_field *)(kept + 1);
    for (guint i = 0; i < fields->len; i++)
        kept->fields[i] = g_array_index(fields, struct type_field, i);
    g_hash_table_insert(scan->types, GSIZE_TO_POINTER(address), kept);
    return kept;
}

const struct type *type_of(struct scan_context *scan, uint64_t object)
{
    if (object % WORD || object >> USER_ADDRESS_BITS || !reference_count(scan, object))
        return NULL;
    uint64_t address = scan_word(scan, object + scan->layout->frames.object_type);
    if (address < LOWEST_ADDRESS || address >> USER_ADDRESS_BITS)
        return NULL;
    const struct type **recent = &scan->recent_types[address % RECENT_ENTRIES];
    if (*recent && (*recent)->address == address)
        return *recent;
    const struct type *type = g_hash_table_lookup(scan->types, GSIZE_TO_POINTER(address));
    if (type)
        return *recent = type;
    return is_type(scan, address) ? read_type(scan, address) : NULL;
}

const struct type *type_if_object(struct scan_context *scan, uint64_t word)
{
    const struct type *type = word >= LOWEST_ADDRESS ? type_of(scan, word) : NULL;
    uint32_t count = type ? reference_count(scan, word) : 0;
    return count < LOWEST_ADDRESS || count == REFERENCES_IMMORTAL ? type : NULL;
}

struct entries entries_if_dict(struct scan_context *scan, uint64_t dict)
{
    return has_shape(scan, dict, SHAPE_DICT) ? dict_entries(&scan->python, dict) : (struct entries){0};
}

char *text_if_str(struct scan_context *scan, uint64_t str)
{
    return has_shape(scan, str, SHAPE_STR) ? read_str(&scan->python, (struct object){.address = str}) : NULL;
}

void count_malformed(struct scan_context *scan, uint64_t object)
{
    mem_reader_forget(scan->python.reader, object);
    scan->stats.gaps[type_of(scan, object) ? GAP_LAYOUT : GAP_CHANGED]++;
}

static bool is_identifier(const char *text)
{
    if (*text && strlen(text) <= LAYER_DIGITS_MAX && !text[strspn(text, "0123456789")])
        return true;
    size_t length = 0;
    while (g_ascii_isalnum(text[length]) || text[length] == '_' || text[length] & 0x80)
        length++;
    return length && !text[length] && !g_ascii_isdigit(*text);
}

const char *identifier_of(struct scan_context *scan, uint64_t str)
{
    gpointer name;
    struct recent_name *recent = &scan->recent_names[str % RECENT_ENTRIES];
    if (recent->address == str)
        return recent->name;
    if (g_hash_table_lookup_extended(scan->names, GSIZE_TO_POINTER(str), NULL, &name))
        return (*recent = (struct recent_name){str, name}).name;
    const struct type *type = type_of(scan, str);
    if (!type || type->shape != SHAPE_STR || scan_field(scan, str, 0) > NAME_BYTES_MAX)
        return NULL;
    g_autofree char *text = read_str(&scan->python, (struct object){.address = str});
    name = text && is_identifier(text) ? (gpointer)scan_intern(scan, "%s", text) : NULL;
    g_hash_table_insert(scan->names, GSIZE_TO_POINTER(str), name);
    return name;
}
