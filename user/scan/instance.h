/*
 * The object that a traversal function works on. Each such function passes the object's memory and referents
 * to a visitor. It runs on the scan's thread, and counts an object that changes while it is read in the
 * scan's gaps.
 */
#pragma once

#include "scan/types.h"

/* An object in the target whose type is known. */
struct instance {
    uint64_t address;
    const struct type *type;
    bool has_names; /* it is a dict of attributes or variables, whose keys name its values */
    /*
     * It is the direct value of a holder's name. If it is misread, that whole holder is wrong, so such a
     * container is read with extra care.
     */
    bool is_named;
};
