/*
 * Variables that release their resource when they go out of scope. To keep the resource, for example to
 * return it, take it out of the variable with g_steal_pointer() or g_steal_fd().
 */
#pragma once

#include <unistd.h>

#include <glib.h>

/*
 * After DEFINE_SCOPED(thing), `scoped(thing) name = ...` declares a `struct thing *` that is passed to
 * thing_free() when it goes out of scope, even if it is NULL.
 */
#define DEFINE_SCOPED(type)                                                                                  \
    static inline void type##_cleanup(struct type **pointer)                                                 \
    {                                                                                                        \
        type##_free(*pointer);                                                                               \
    }
#define scoped(type) __attribute__((cleanup(type##_cleanup))) struct type *

/* Closes `*fd` unless it is negative, and sets it to -1. */
static inline void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* `scoped_fd name = ...` declares a file descriptor that is closed when it goes out of scope. */
#define scoped_fd __attribute__((cleanup(close_fd))) int
