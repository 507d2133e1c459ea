/* Where the probes go in a program's files. */
#pragma once

#include "malloc/allocators.h"
#include "probe/uprobe_links.h"
#include "python/interpreter.h"

#define LOADER_HOOK "_dl_debug_state"

struct sites {
    GArray *hot;        /* of struct probe_site: the allocators, which the guard may take out */
    GArray *cold;       /* the rest. Cookies hold only a union site_info */
    GArray *loader;     /* only for those who follow libraries, as gdb has a breakpoint there */
    GPtrArray *caveats; /* sentences: what the hot ones will miss, or will cost */
    bool sees_pools;
};

struct sites *sites_new(void);
void sites_free(struct sites *sites);
DEFINE_SCOPED(sites)

void sites_add_allocator(struct sites *sites, const struct binary *binary, bool is_libc, bool is_glibc);
/* Those that it has of a list that ends with a NULL name. */
void sites_add_exports(struct sites *sites, const struct binary *binary,
                       const struct named_function *functions);
void sites_add_loader(struct sites *sites, const struct binary *loader);
void sites_add_libc(struct sites *sites, const struct binary *libc);
void sites_add_python(struct sites *sites, const struct interpreter *python);
