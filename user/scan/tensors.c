#include "scan/tensors.h"

#include "scan/native/classes.h"

/*
 * How many words are searched for a pointer: in the Python object, in a TensorImpl, in an AutogradMeta and in
 * the context of a storage's deleter.
 */
#define OBJECT_WORDS 2
#define TENSOR_WORDS 4
#define AUTOGRAD_WORDS 8
#define CONTEXT_WORDS 5

#define DEVICE_CPU 0
#define INLINE_RANK_MAX 5

/* The words of a TensorImpl, counted from its pointer to the storage. */
enum {
    TENSOR_AUTOGRAD = 1,
    TENSOR_EXTRA_METADATA,
    TENSOR_VERSION_COUNTER,
    TENSOR_PYTHON_SLOT, /* one word in newer versions, and two in older ones, which end with the object */
};

/* The fields of a TensorImpl after its Python slot. */
struct tensor_shape {
    uint64_t rank, sizes[INLINE_RANK_MAX], strides[INLINE_RANK_MAX];
    uint64_t storage_offset, elements;
    uint16_t scalar_type;
};

/* The first fields of c10::StorageImpl, after the base class that it shares with TensorImpl. */
struct storage {
    uint64_t data, deleter, context;
    int8_t device;
    uint64_t bytes;
};

/* Returns the address of the first of these words that points to an object of this kind, or 0. */
static uint64_t field_of_class(struct scan_context *scan, uint64_t start, unsigned words,
                               enum class_kind kind)
{
    for (uint64_t field = start; field < start + words * WORD; field += WORD) {
        if (has_class(scan, scan_word(scan, field), kind))
            return field;
    }
    return 0;
}

/*
 * After its base class, a TensorImpl starts with pointers to its StorageImpl and its AutogradMeta. The offset
 * of the first gives the size of that base class. In the AutogradMeta, grad_ is followed by grad_fn_, and
 * points to an UndefinedTensorImpl if there is no gradient.
 */
struct tensor tensor_of_implementation(struct scan_context *scan, uint64_t implementation)
{
    uint64_t field = field_of_class(scan, implementation, TENSOR_WORDS, CLASS_STORAGE);
    if (!field)
        return (struct tensor){.implementation = implementation};
    struct tensor tensor = {implementation, scan_word(scan, field), field,
                            .storage = scan_word(scan, field) + field - implementation};
    uint64_t autograd = scan_word(scan, field + TENSOR_AUTOGRAD * WORD);
    if (!class_of(scan, autograd))
        return tensor;
    uint64_t undefined = field_of_class(scan, autograd, AUTOGRAD_WORDS, CLASS_UNDEFINED_TENSOR);
    uint64_t gradient = undefined ? undefined : field_of_class(scan, autograd, AUTOGRAD_WORDS, CLASS_TENSOR);
    tensor.autograd = autograd;
    tensor.gradient = gradient && !undefined ? scan_word(scan, gradient) : 0;
    if (gradient && class_of(scan, scan_word(scan, gradient + WORD))) {
        tensor.graph_field = gradient + WORD;
        tensor.graph = scan_word(scan, tensor.graph_field);
    }
    return tensor;
}

/* A storage is recognized by its deleter, which must point into a mapped file. */
static bool read_storage(struct scan_context *scan, uint64_t address, struct storage *storage)
{
    return interpreter_read(&scan->python, address, storage, sizeof(*storage)) &&
           mem_reader_kind_of(scan->python.reader, storage->deleter) == MEMORY_FILE;
}

struct tensor tensor_of_storage(struct scan_context *scan, uint64_t storage_implementation)
{
    struct storage storage;
    for (unsigned words = 2; words < TENSOR_WORDS; words++) {
        if (read_storage(scan, storage_implementation + words * WORD, &storage))
            return (struct tensor){.storage_implementation = storage_implementation,
                                   .storage = storage_implementation + words * WORD};
    }
    return (struct tensor){0};
}

/* The Python object's pointer to the C++ object is its first field, or follows a flag. */
struct tensor tensor_of_object(struct scan_context *scan, uint64_t object)
{
    uint64_t field = field_of_class(scan, object + scan->header_bytes, OBJECT_WORDS, CLASS_TENSOR);
    if (field)
        return tensor_of_implementation(scan, scan_word(scan, field));
    field = field_of_class(scan, object + scan->header_bytes, OBJECT_WORDS, CLASS_STORAGE);
    return field ? tensor_of_storage(scan, scan_word(scan, field)) : (struct tensor){0};
}

/* Returns false unless a shape is at this address: its sizes must multiply to its number of elements. */
static bool read_viewed_bytes(struct scan_context *scan, uint64_t address, uint64_t *bytes)
{
    /* By c10::ScalarType, from uint8 to bfloat16. */
    static const uint8_t element_bytes[] = {1, 1, 2, 4, 8, 2, 4, 8, 4, 8, 16, 1, 1, 1, 4, 2};
    struct tensor_shape shape;
    if (!interpreter_read(&scan->python, address, &shape, sizeof(shape)) || shape.rank > INLINE_RANK_MAX ||
        shape.scalar_type >= G_N_ELEMENTS(element_bytes) || shape.elements >= USER_ADDRESS_END)
        return false;
    uint64_t elements = 1;
    for (uint64_t i = 0; i < shape.rank; i++)
        elements *= shape.sizes[i];
    if (elements == shape.elements)
        *bytes = elements * element_bytes[shape.scalar_type];
    return elements == shape.elements;
}

struct tensor_details tensor_details(struct scan_context *scan, const struct tensor *tensor)
{
    struct tensor_details details = {0};
    struct storage storage;
    if (!read_storage(scan, tensor->storage, &storage))
        return details;
    details.deleter_context = storage.context == storage.data ? 0 : storage.context;
    if (storage.device == DEVICE_CPU && storage.data && storage.bytes < USER_ADDRESS_END)
        details.data = (struct range){storage.data, storage.data + storage.bytes};
    details.viewed_bytes = details.data.end - details.data.start;
    if (!tensor->storage_field)
        return details;
    details.version_counter = scan_word(scan, tensor->storage_field + TENSOR_VERSION_COUNTER * WORD);
    details.extra_metadata = scan_word(scan, tensor->storage_field + TENSOR_EXTRA_METADATA * WORD);
    uint64_t slot = tensor->storage_field + TENSOR_PYTHON_SLOT * WORD, viewed_bytes = details.viewed_bytes;
    bool has_two_words = read_viewed_bytes(scan, slot + 2 * WORD, &viewed_bytes);
    if (!has_two_words)
        read_viewed_bytes(scan, slot + WORD, &viewed_bytes);
    details.viewed_bytes = MIN(details.viewed_bytes, viewed_bytes);
    /* The lowest bit of the pointer says which of the two keeps the other alive. */
    details.python_object = scan_word(scan, slot + has_two_words * WORD) & ~1ULL;
    return details;
}

const char *tensor_label(struct scan_context *scan, struct instance instance)
{
    struct tensor tensor = tensor_of_object(scan, instance.address);
    struct storage storage;
    bool is_on_device = read_storage(scan, tensor.storage, &storage) && storage.device != DEVICE_CPU;
    if (!is_on_device && !tensor.graph)
        return instance.type->name;
    return scan_intern(scan, "%s%s%s", instance.type->name, is_on_device ? " on a device" : "",
                       tensor.graph ? GRAPH_LABEL : "");
}

/*
 * Visits the Python object that owns the storage's data, and returns whether there is one. torch.from_numpy
 * and torch.frombuffer keep that object in the deleter's context, after a copy of the data's address.
 */
static bool visit_data_owner(struct visitor *visitor, const struct storage *storage, const char *name)
{
    struct scan_context *scan = visitor->scan;
    if (storage->context == storage->data || scan_word(scan, storage->context) != storage->data)
        return false;
    for (unsigned i = 1; i < CONTEXT_WORDS; i++) {
        uint64_t word = scan_word(scan, storage->context + i * WORD);
        if (type_if_object(scan, word)) {
            visit_reference(visitor, word, name, 0);
            return true;
        }
    }
    return false;
}

static bool visit_storage(struct visitor *visitor, const struct tensor *tensor, const char *name)
{
    struct scan_context *scan = visitor->scan;
    struct storage storage;
    if (!read_storage(scan, tensor->storage, &storage)) {
        /* A derived class, such as a sparse tensor, has other tensors in place of a storage. */
        const struct native_class *class = class_of(scan, tensor->implementation);
        if (class && class->is_derived)
            visit_pointer(visitor, tensor->implementation, false);
        return class && class->is_derived;
    }
    bool is_new = storage.device == DEVICE_CPU && storage.data && storage.bytes &&
                  !visit_data_owner(visitor, &storage, name) &&
                  scan_check_array(scan, storage.data, storage.bytes, 1) &&
                  visitor->buffer(visitor, (struct range){storage.data, storage.data + storage.bytes}, name);
    if (visitor->tensor)
        visitor->tensor(visitor, tensor, name, is_new);
    return true;
}

bool visit_tensor(struct visitor *visitor, const struct tensor *tensor)
{
    if (!visit_storage(visitor, tensor, NULL))
        return false;
    if (!tensor->gradient)
        return true;
    struct tensor gradient = tensor_of_implementation(visitor->scan, tensor->gradient);
    return visit_storage(visitor, &gradient, scan_intern(visitor->scan, "grad"));
}

void traverse_tensor(struct visitor *visitor, struct instance instance)
{
    struct tensor tensor = tensor_of_object(visitor->scan, instance.address);
    if (!visit_tensor(visitor, &tensor))
        count_malformed(visitor->scan, instance.address);
}
