/* What one object refers to, and the memory that it has, which is what sys.getsizeof counts. */
#pragma once

#include "scan/types.h"

struct instance {
    uint64_t address;
    const struct type *type;
    bool has_names; /* it is a dict of attributes or variables */
    bool is_named;  /* it is the value of a holder's own name, so all of that holder hangs on it */
};

/* Its frame in a chain: the name of its type, and for a few types more. */
const char *instance_label(struct scan_context *scan, struct instance instance);

void traverse_instance(struct visitor *visitor, struct instance instance);

/* From its header on, less what it points to. It is not checked. */
uint64_t instance_bytes(struct scan_context *scan, struct instance instance);
