/*
 * Reads torch's tensors and storages. torch's C++ layouts change often, so there is no table of offsets.
 * Instead, each pointer is recognized by the class of the object that it points to. The functions follow the
 * rules of scan/instance.h.
 */
#pragma once

#include "scan/instance.h"

/* The suffix of the label of a tensor that has a grad_fn. */
#define GRAPH_LABEL " with autograd graph"

/* The addresses of the parts of a tensor. Each is 0 if the tensor has no such part, or if it is not known. */
struct tensor {
    uint64_t implementation, storage_implementation; /* the TensorImpl and the StorageImpl */
    uint64_t storage_field;                          /* where the first points to the second */
    uint64_t storage;                                /* the StorageImpl's fields, after its base class */
    uint64_t autograd;                               /* the AutogradMeta */
    uint64_t gradient;                               /* the TensorImpl of `grad` */
    uint64_t graph_field, graph;                     /* the pointer to the grad_fn, and that node */
};

/* These read a Python tensor or storage, a TensorImpl, and a StorageImpl. */
struct tensor tensor_of_object(struct scan_context *scan, uint64_t object);
struct tensor tensor_of_implementation(struct scan_context *scan, uint64_t implementation);
struct tensor tensor_of_storage(struct scan_context *scan, uint64_t storage_implementation);

struct tensor_details {
    uint64_t version_counter, extra_metadata, deleter_context; /* smaller blocks that it points to */
    uint64_t python_object;                                    /* that stands for it, or 0 */
    struct range data;     /* of its storage; empty unless that is on the CPU */
    uint64_t viewed_bytes; /* what its own elements take, or else the size of `data` */
};

/* Reads more about a tensor whose `storage` is known. */
struct tensor_details tensor_details(struct scan_context *scan, const struct tensor *tensor);

/*
 * Passes a tensor's CPU storage to the visitor as a buffer, and then the tensor itself, and does the same for
 * its gradient. If the data belongs to a Python object, such as a numpy array, it visits that object instead
 * of the buffer. Returns false if a storage cannot be recognized.
 */
bool visit_tensor(struct visitor *visitor, const struct tensor *tensor);

/*
 * Returns instance_label() for a tensor: the name of its type, then " on a device" if its storage is not on
 * the CPU, and then GRAPH_LABEL if it has a grad_fn.
 */
const char *tensor_label(struct scan_context *scan, struct instance tensor);

/* Calls visit_tensor() for a Python tensor or storage. An unknown layout is counted as a gap. */
void traverse_tensor(struct visitor *visitor, struct instance tensor);
