#include "scan/tensors.h"

#include <string.h>

/* How far into each C++ object the next is looked for. */
#define OBJECT_WORDS 2
#define TENSOR_WORDS 4
#define AUTOGRAD_WORDS 8
#define CONTEXT_WORDS 5

#define DEVICE_CPU 0

/* As the Itanium C++ ABI mangles them. */
#define TENSOR_CLASS "N3c1010TensorImplE"
#define UNDEFINED_TENSOR_CLASS "N3c1019UndefinedTensorImplE"
#define STORAGE_CLASS "N3c1011StorageImplE"

/* c10::StorageImpl, after a base that it shares with TensorImpl. */
struct storage {
    uint64_t data, deleter, context;
    int8_t device;
    uint64_t bytes;
};

struct tensor {
    uint64_t storage;  /* of a struct storage; 0 if the layout is not known */
    uint64_t gradient; /* a TensorImpl, or 0 */
    bool has_graph;
};

/* From the type_info before its virtual table. NULL if it is no object of a polymorphic class. */
static const char *class_of(struct heap *heap, uint64_t object)
{
    uint64_t table = object % WORD ? 0 : heap_word(heap, object);
    gpointer name;
    if (g_hash_table_lookup_extended(heap->classes, GSIZE_TO_POINTER(table), NULL, &name))
        return name;
    if (reader_sort_of(heap->python.reader, table) != MEMORY_FILE)
        return NULL;
    name = (gpointer)heap_c_text(heap, heap_word(heap, heap_word(heap, table - WORD) + WORD));
    g_hash_table_insert(heap->classes, GSIZE_TO_POINTER(table), name);
    return name;
}

static bool is_of_class(struct heap *heap, uint64_t object, const char *name)
{
    return g_strcmp0(class_of(heap, object), name) == 0;
}

/* Where among these words the first pointer to such an object is; 0 if there is none. */
static uint64_t field_of_class(struct heap *heap, uint64_t start, unsigned words, const char *name)
{
    for (uint64_t field = start; field < start + words * WORD; field += WORD) {
        if (is_of_class(heap, heap_word(heap, field), name))
            return field;
    }
    return 0;
}

/* A TensorImpl starts with its storage and its AutogradMeta, in which grad_ is followed by grad_fn_. */
static struct tensor read_implementation(struct heap *heap, uint64_t implementation)
{
    uint64_t field = field_of_class(heap, implementation, TENSOR_WORDS, STORAGE_CLASS);
    if (!field)
        return (struct tensor){0};
    struct tensor tensor = {.storage = heap_word(heap, field) + field - implementation};
    uint64_t autograd = heap_word(heap, field + WORD);
    if (!class_of(heap, autograd))
        return tensor;
    uint64_t none = field_of_class(heap, autograd, AUTOGRAD_WORDS, UNDEFINED_TENSOR_CLASS);
    uint64_t gradient = none ? none : field_of_class(heap, autograd, AUTOGRAD_WORDS, TENSOR_CLASS);
    tensor.gradient = gradient && !none ? heap_word(heap, gradient) : 0;
    tensor.has_graph = gradient && class_of(heap, heap_word(heap, gradient + WORD));
    return tensor;
}

static bool is_storage(struct heap *heap, uint64_t address)
{
    struct storage storage;
    return interpreter_read(&heap->python, address, &storage, sizeof(storage)) &&
           reader_sort_of(heap->python.reader, storage.deleter) == MEMORY_FILE;
}

/* The Python object has the C++ one first, or after a flag. */
static struct tensor read_tensor(struct heap *heap, uint64_t object)
{
    uint64_t field = field_of_class(heap, object + heap->header_bytes, OBJECT_WORDS, TENSOR_CLASS);
    if (field)
        return read_implementation(heap, heap_word(heap, field));
    field = field_of_class(heap, object + heap->header_bytes, OBJECT_WORDS, STORAGE_CLASS);
    for (unsigned words = 2; field && words < TENSOR_WORDS; words++) {
        if (is_storage(heap, heap_word(heap, field) + words * WORD))
            return (struct tensor){.storage = heap_word(heap, field) + words * WORD};
    }
    return (struct tensor){0};
}

const char *tensor_label(struct heap *heap, struct instance instance)
{
    struct tensor tensor = read_tensor(heap, instance.address);
    bool is_elsewhere =
        tensor.storage && is_storage(heap, tensor.storage) &&
        (int8_t)heap_word(heap, tensor.storage + offsetof(struct storage, device)) != DEVICE_CPU;
    if (!is_elsewhere && !tensor.has_graph)
        return instance.type->name;
    return heap_text(heap, "%s%s%s", instance.type->name, is_elsewhere ? " on a device" : "",
                     tensor.has_graph ? GRAPH_LABEL : "");
}

/* from_numpy and frombuffer keep the data's owner in their deleter, which comes after a copy of its address.
 */
static bool visit_lender(struct visitor *visitor, const struct storage *storage, const char *name)
{
    struct heap *heap = visitor->heap;
    if (storage->context == storage->data || heap_word(heap, storage->context) != storage->data)
        return false;
    for (unsigned i = 1; i < CONTEXT_WORDS; i++) {
        uint64_t word = heap_word(heap, storage->context + i * WORD);
        if (type_if_object(heap, word)) {
            visit_reference(visitor, word, name, 0);
            return true;
        }
    }
    return false;
}

/* Returns whether there is one. */
static bool visit_storage(struct visitor *visitor, uint64_t address, const char *name)
{
    struct heap *heap = visitor->heap;
    struct storage storage;
    if (!is_storage(heap, address) || !interpreter_read(&heap->python, address, &storage, sizeof(storage)))
        return false;
    if (storage.device == DEVICE_CPU && storage.data && storage.bytes &&
        !visit_lender(visitor, &storage, name) && heap_has_room(heap, storage.data, storage.bytes, 1))
        visitor->buffer(visitor, (struct range){storage.data, storage.data + storage.bytes}, name);
    return true;
}

void explore_tensor(struct visitor *visitor, struct instance instance)
{
    struct heap *heap = visitor->heap;
    struct tensor tensor = read_tensor(heap, instance.address);
    if (!visit_storage(visitor, tensor.storage, NULL) ||
        (tensor.gradient && !visit_storage(visitor, read_implementation(heap, tensor.gradient).storage,
                                           heap_text(heap, "grad"))))
        note_strange(heap, instance.address);
}
