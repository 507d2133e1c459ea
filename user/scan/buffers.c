#include "scan/buffers.h"

#include <string.h>

#include "scan/containers.h"

/* Indices for scan_field() of the fields of each type. */
enum {
    STR_LENGTH,
    STR_STATE = 2
};
enum {
    BYTEARRAY_CAPACITY = 1,
    BYTEARRAY_DATA
};
enum {
    ARRAY_DATA = 1,
    ARRAY_CAPACITY,
    ARRAY_DESCRIPTION
};
enum {
    STRING_IO_DATA,
    STRING_IO_CAPACITY = 3,
    STRING_IO_PENDING = 5
};

enum {
    CTYPES_DATA,
    CTYPES_OWNS_DATA,
    CTYPES_BYTES = 3
};
enum {
    MMAP_DATA,
    MMAP_BYTES
};

/* PyArrayObject_fields after the PyObject header. It is the same in numpy 1 and 2. */
struct ndarray {
    uint64_t data;
    int32_t rank;
    uint64_t shape, strides, base, dtype;
    int32_t flags;
};
#define NDARRAY_RANK_MAX 64
#define NDARRAY_OWNS_DATA 4 /* NPY_ARRAY_OWNDATA */
#define DTYPE_KIND 1        /* the index of the word of a dtype that starts with its `kind` letter */

#define ARRAY_ITEM_BYTES_MAX 16

static uint32_t form_of(struct scan_context *scan, uint64_t str)
{
    struct text_header header = {.str_state = scan_field(scan, str, STR_STATE)};
    return str_form(&scan->layout->frames, &header);
}

uint64_t str_bytes(struct scan_context *scan, struct instance str)
{
    uint32_t form = form_of(scan, str.address);
    if (!str_is_compact(form))
        return str.type->basic_bytes;
    return str_data_offset(&scan->layout->frames, form) +
           (scan_field(scan, str.address, STR_LENGTH) + 1) * str_char_bytes(form);
}

/*
 * A str that is not compact has its characters in a separate block. Any str but a compact ASCII one may also
 * cache a copy in UTF-8, whose length and address follow the PyASCIIObject header.
 */
void traverse_str(struct visitor *visitor, struct instance str)
{
    struct scan_context *scan = visitor->scan;
    const struct frame_layout *layout = &scan->layout->frames;
    uint32_t form = form_of(scan, str.address);
    if (str_data_offset(layout, form) == layout->str_ascii_data)
        return;
    uint64_t data = str_is_compact(form) ? 0 : scan_word(scan, str.address + layout->str_compact_data);
    uint64_t copy = scan_word(scan, str.address + layout->str_ascii_data + WORD);
    if (data)
        visit_memory(visitor, data, scan_field(scan, str.address, STR_LENGTH) + 1, str_char_bytes(form));
    if (copy && copy != data)
        visit_memory(visitor, copy, scan_word(scan, str.address + layout->str_ascii_data) + 1, 1);
}

void traverse_bytearray(struct visitor *visitor, struct instance bytearray)
{
    struct scan_context *scan = visitor->scan;
    if (scan->layout->bytearray_storage != NO_FIELD)
        visit_reference(visitor, scan_word(scan, bytearray.address + scan->layout->bytearray_storage), NULL,
                        REFERENCE_IS_INNER);
    else
        visit_memory(visitor, scan_field(scan, bytearray.address, BYTEARRAY_DATA),
                     scan_field(scan, bytearray.address, BYTEARRAY_CAPACITY), 1);
}

/*
 * In the array's descriptor, the size of an item follows the type code. That code is a char or, in newer
 * versions of the array module, a pointer.
 */
void traverse_array(struct visitor *visitor, struct instance array)
{
    struct scan_context *scan = visitor->scan;
    uint64_t description = scan_field(scan, array.address, ARRAY_DESCRIPTION);
    uint32_t item_bytes = scan_word(scan, description) >> 32;
    if (!item_bytes || item_bytes > ARRAY_ITEM_BYTES_MAX)
        item_bytes = scan_word(scan, description + WORD);
    if (!item_bytes || item_bytes > ARRAY_ITEM_BYTES_MAX)
        count_malformed(scan, array.address);
    else
        visit_memory(visitor, scan_field(scan, array.address, ARRAY_DATA),
                     scan_field(scan, array.address, ARRAY_CAPACITY), item_bytes);
}

void traverse_string_io(struct visitor *visitor, struct instance file)
{
    visit_memory(visitor, scan_field(visitor->scan, file.address, STRING_IO_DATA),
                 scan_field(visitor->scan, file.address, STRING_IO_CAPACITY), sizeof(gunichar));
    /*
     * While text is only added at the end, it is kept elsewhere: in two lists up to 3.11, and later in the
     * string of a writer. From 3.14 the writer is a separate block.
     */
    struct scan_context *scan = visitor->scan;
    uint64_t pending = scan_field(scan, file.address, STRING_IO_PENDING);
    visit_word(visitor, scan->layout->minor >= 14 ? scan_word(scan, pending) : pending, NULL,
               REFERENCE_IS_DETAIL);
    if (scan->layout->minor <= 11)
        visit_word(visitor, scan_field(scan, file.address, STRING_IO_PENDING + 1), NULL, REFERENCE_IS_DETAIL);
}

/* A small value is inside the object. */
void traverse_ctypes(struct visitor *visitor, struct instance data)
{
    struct scan_context *scan = visitor->scan;
    uint64_t start = scan_field(scan, data.address, CTYPES_DATA);
    if ((int32_t)scan_field(scan, data.address, CTYPES_OWNS_DATA) &&
        start - data.address >= data.type->basic_bytes)
        visit_memory(visitor, start, scan_field(scan, data.address, CTYPES_BYTES), 1);
}

void traverse_mmap(struct visitor *visitor, struct instance mapping)
{
    struct scan_context *scan = visitor->scan;
    struct mem_reader *reader = scan->python.reader;
    uint64_t start = scan_field(scan, mapping.address, MMAP_DATA),
             bytes = scan_field(scan, mapping.address, MMAP_BYTES);
    if (start && scan_check_array(scan, start, bytes, 1) &&
        (mem_reader_is_anonymous(reader, start) || mem_reader_is_shared_memory(reader, start)))
        visitor->memory(
            visitor, (struct range){
                         0, mem_reader_measure(reader, (struct range){start, start + bytes}).resident_bytes});
}

/*
 * Returns false unless the fields look like an ndarray's. numpy allocates the shape and the strides as one
 * block, which gives a strong check.
 */
static bool read_ndarray(struct scan_context *scan, uint64_t address, struct ndarray *array)
{
    if (!interpreter_read(&scan->python, address + scan->header_bytes, array, sizeof(*array)) ||
        (uint32_t)array->rank > NDARRAY_RANK_MAX || array->strides != array->shape + array->rank * WORD)
        return false;
    return type_of(scan, array->dtype) && g_ascii_isalpha(scan_field(scan, array->dtype, DTYPE_KIND)) &&
           (!array->base || type_of(scan, array->base));
}

/*
 * Returns the size of the data of a contiguous array, in any order of axes, or 0 if it is empty or has a
 * negative stride. It uses the strides because the dtype's item size is at different offsets in different
 * versions of numpy.
 */
static uint64_t extent_bytes(struct scan_context *scan, const struct ndarray *array)
{
    uint64_t extent = 0;
    for (int axis = 0; axis < array->rank; axis++) {
        uint64_t length = scan_word(scan, array->shape + axis * WORD);
        int64_t stride = (int64_t)scan_word(scan, array->strides + axis * WORD);
        if (!length || stride < 0)
            return 0;
        extent = MAX(extent, length * stride);
    }
    return extent;
}

void traverse_ndarray(struct visitor *visitor, struct instance instance)
{
    struct scan_context *scan = visitor->scan;
    struct ndarray array;
    if (!read_ndarray(scan, instance.address, &array)) {
        count_malformed(scan, instance.address);
        return;
    }
    visit_memory(visitor, array.shape, array.rank, 2 * WORD);
    visit_reference(visitor, array.dtype, NULL, REFERENCE_IS_SECONDARY);
    visit_reference(visitor, array.base, scan_intern(scan, "base"), 0);
    /*
     * C++ and Rust code passes its memory to numpy with a capsule as the base. A capsule does not record a
     * size, so the array is charged as if it owned the data.
     */
    if (!(array.flags & NDARRAY_OWNS_DATA) && !has_shape(scan, array.base, SHAPE_CAPSULE))
        return;
    uint64_t bytes = extent_bytes(scan, &array);
    if (!bytes || !scan_check_array(scan, array.data, bytes, 1))
        return;
    visitor->buffer(visitor, (struct range){array.data, array.data + bytes}, NULL);
    if ((char)scan_field(scan, array.dtype, DTYPE_KIND) == 'O')
        visit_items(visitor, array.data, bytes / WORD, WORD);
}
