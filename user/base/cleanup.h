/* Cleanup by scope. g_steal_pointer and g_steal_fd hand ownership on. */
#pragma once

#include <unistd.h>

#include <glib.h>

/* After DEFINE_SCOPED(thing), a `scoped(thing) name = ...` is passed to thing_free as it goes out of scope.
 */
#define DEFINE_SCOPED(type)                                                                                  \
    static inline void type##_cleanup(struct type **pointer)                                                 \
    {                                                                                                        \
        type##_free(*pointer);                                                                               \
    }
#define scoped(type) __attribute__((cleanup(type##_cleanup))) struct type *

static inline void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

#define scoped_fd __attribute__((cleanup(close_fd))) int
