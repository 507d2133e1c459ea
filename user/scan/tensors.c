#include "scan/tensors.h"

#include <string.h>

/*
 * How many words are searched for a pointer: in the Python object, in a TensorImpl, in an AutogradMeta and in
 * the context of a storage's deleter.
 */
#define OBJECT_WORDS 2
#define TENSOR_WORDS 4
#define AUTOGRAD_WORDS 8
#define CONTEXT_WORDS 5

#define DEVICE_CPU 0

/* The sizes of malloc's chunks that a TensorImpl or a StorageImpl can plausibly have. */
#define IMPLEMENTATION_BYTES_MIN 64
#define IMPLEMENTATION_BYTES_MAX 1024

/* Class names as the Itanium C++ ABI mangles them. */
#define TENSOR_CLASS "N3c1010TensorImplE"
#define UNDEFINED_TENSOR_CLASS "N3c1019UndefinedTensorImplE"
#define STORAGE_CLASS "N3c1011StorageImplE"

/* The first fields of c10::StorageImpl, after the base class that it shares with TensorImpl. */
struct storage {
    uint64_t data, deleter, context;
    int8_t device;
    uint64_t bytes;
};

struct tensor {
    uint64_t implementation, storage_implementation; /* the addresses of the two C++ objects, or 0 */
    uint64_t storage;  /* the address of a struct storage; 0 if the layout is not known */
    uint64_t gradient; /* the address of the gradient's TensorImpl, or 0 */
    bool has_graph;    /* it has a grad_fn */
};

/*
 * Returns the mangled name of a C++ object's class, from the type_info pointer that precedes its vtable.
 * Returns NULL if the object has no vtable.
 */
static const char *class_of(struct scan_context *scan, uint64_t object)
{
    uint64_t table = object % WORD ? 0 : scan_word(scan, object);
    gpointer name;
    if (g_hash_table_lookup_extended(scan->classes, GSIZE_TO_POINTER(table), NULL, &name))
        return name;
    if (mem_reader_kind_of(scan->python.reader, table) != MEMORY_FILE)
        return NULL;
    name = (gpointer)scan_c_string(scan, scan_word(scan, scan_word(scan, table - WORD) + WORD));
    g_hash_table_insert(scan->classes, GSIZE_TO_POINTER(table), name);
    return name;
}

static bool is_of_class(struct scan_context *scan, uint64_t object, const char *name)
{
    return g_strcmp0(class_of(scan, object), name) == 0;
}

/* Returns the address of the first of these words that points to an object of this class, or 0. */
static uint64_t field_of_class(struct scan_context *scan, uint64_t start, unsigned words, const char *name)
{
    for (uint64_t field = start; field < start + words * WORD; field += WORD) {
        if (is_of_class(scan, scan_word(scan, field), name))
            return field;
    }
    return 0;
}

/*
 * Reads a TensorImpl. After its base class, it starts with pointers to its StorageImpl and its AutogradMeta.
 * The offset of the first gives the size of that base class. In the AutogradMeta, grad_ is followed by
 * grad_fn_, and points to an UndefinedTensorImpl if there is no gradient.
 */
static struct tensor read_implementation(struct scan_context *scan, uint64_t implementation)
{
    uint64_t field = field_of_class(scan, implementation, TENSOR_WORDS, STORAGE_CLASS);
    if (!field)
        return (struct tensor){0};
    struct tensor tensor = {implementation, scan_word(scan, field),
                            .storage = scan_word(scan, field) + field - implementation};
    uint64_t autograd = scan_word(scan, field + WORD);
    if (!class_of(scan, autograd))
        return tensor;
    uint64_t undefined = field_of_class(scan, autograd, AUTOGRAD_WORDS, UNDEFINED_TENSOR_CLASS);
    uint64_t gradient = undefined ? undefined : field_of_class(scan, autograd, AUTOGRAD_WORDS, TENSOR_CLASS);
    tensor.gradient = gradient && !undefined ? scan_word(scan, gradient) : 0;
    tensor.has_graph = gradient && class_of(scan, scan_word(scan, gradient + WORD));
    return tensor;
}

/* A storage is recognized by its deleter, which must point into a mapped file. */
static bool is_storage(struct scan_context *scan, uint64_t address)
{
    struct storage storage;
    return interpreter_read(&scan->python, address, &storage, sizeof(storage)) &&
           mem_reader_kind_of(scan->python.reader, storage.deleter) == MEMORY_FILE;
}

/* Reads a Python tensor or storage. Its pointer to the C++ object is its first field, or follows a flag. */
static struct tensor read_tensor(struct scan_context *scan, uint64_t object)
{
    uint64_t field = field_of_class(scan, object + scan->header_bytes, OBJECT_WORDS, TENSOR_CLASS);
    if (field)
        return read_implementation(scan, scan_word(scan, field));
    field = field_of_class(scan, object + scan->header_bytes, OBJECT_WORDS, STORAGE_CLASS);
    for (unsigned words = 2; field && words < TENSOR_WORDS; words++) {
        if (is_storage(scan, scan_word(scan, field) + words * WORD))
            return (struct tensor){.storage = scan_word(scan, field) + words * WORD};
    }
    return (struct tensor){0};
}

const char *tensor_label(struct scan_context *scan, struct instance instance)
{
    struct tensor tensor = read_tensor(scan, instance.address);
    bool is_on_device =
        tensor.storage && is_storage(scan, tensor.storage) &&
        (int8_t)scan_word(scan, tensor.storage + offsetof(struct storage, device)) != DEVICE_CPU;
    if (!is_on_device && !tensor.has_graph)
        return instance.type->name;
    return scan_intern(scan, "%s%s%s", instance.type->name, is_on_device ? " on a device" : "",
                       tensor.has_graph ? GRAPH_LABEL : "");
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

/* Passes a C++ object as overhead, if the word before it is the size of one of glibc's chunks. */
static void visit_implementation(struct visitor *visitor, uint64_t address)
{
    uint64_t bytes = address && visitor->overhead ? scan_word(visitor->scan, address - WORD) & ~7ULL : 0;
    if (bytes >= IMPLEMENTATION_BYTES_MIN && bytes <= IMPLEMENTATION_BYTES_MAX)
        visit_overhead(visitor, (struct range){address, address + bytes});
}

/* Returns false if the tensor has no storage that can be recognized. */
static bool visit_storage(struct visitor *visitor, struct tensor tensor, const char *name)
{
    struct scan_context *scan = visitor->scan;
    uint64_t address = tensor.storage;
    struct storage storage;
    if (!is_storage(scan, address) || !interpreter_read(&scan->python, address, &storage, sizeof(storage)))
        return false;
    visit_implementation(visitor, tensor.implementation);
    if (storage.device == DEVICE_CPU && storage.data && storage.bytes &&
        !visit_data_owner(visitor, &storage, name) &&
        scan_check_array(scan, storage.data, storage.bytes, 1) &&
        visitor->buffer(visitor, (struct range){storage.data, storage.data + storage.bytes}, name))
        visit_implementation(visitor, tensor.storage_implementation);
    return true;
}

void traverse_tensor(struct visitor *visitor, struct instance instance)
{
    struct scan_context *scan = visitor->scan;
    struct tensor tensor = read_tensor(scan, instance.address);
    if (!visit_storage(visitor, tensor, NULL) ||
        (tensor.gradient &&
         !visit_storage(visitor, read_implementation(scan, tensor.gradient), scan_intern(scan, "grad"))))
        count_malformed(scan, instance.address);
}
