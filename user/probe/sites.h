/*
 * Chooses the instructions in a program's ELF files on which uprobes go. It reads the files and attaches
 * nothing. Sites borrow their binaries, which must outlive them.
 *
 * One thread builds a struct sites. After that, any thread may read it.
 */
#pragma once

#include "malloc/allocators.h"
#include "probe/uprobe_links.h"
#include "python/interpreter.h"

/* The function that the dynamic loader calls when it loads or unloads a library. */
#define LOADER_HOOK "_dl_debug_state"

/*
 * The three arrays hold struct probe_site. Each cookie holds only a union site_info; the caller of
 * uprobe_links_attach() adds the bits that identify the process.
 */
struct sites {
    GArray *hot;    /* allocator functions; these probes are out while tracking is paused */
    GArray *cold;   /* functions that are called less often, such as munmap */
    GArray *loader; /* probed only if libraries must be tracked, because gdb puts a breakpoint there too */
    GPtrArray *caveats; /* of char *: warnings about what read-only tracking will miss or will cost */
    bool sees_pools;    /* pymalloc's allocate_from_new_pool was found, and has a site */
};

/* Returns an empty set of sites, which the caller owns. */
struct sites *sites_new(void);
void sites_free(struct sites *sites);
DEFINE_SCOPED(sites)

/*
 * The functions below cannot fail. They skip any function that the file lacks, and add a caveat where the
 * user should know.
 */

/* Adds malloc, free and the other allocator functions that the file exports. */
void sites_add_allocator(struct sites *sites, const struct binary *binary, bool is_libc, bool is_glibc);

/* Adds each of `functions` that the file exports. The list ends with an entry whose name is NULL. */
void sites_add_exports(struct sites *sites, const struct binary *binary,
                       const struct named_function *functions);

/* Adds LOADER_HOOK, if the file exports it. */
void sites_add_loader(struct sites *sites, const struct binary *loader);

/* Adds the C library's munmap, mremap, madvise and _exit. */
void sites_add_libc(struct sites *sites, const struct binary *libc);

/* Adds the functions that show a new pymalloc pool, a freed code object and the interpreter's shutdown. */
void sites_add_python(struct sites *sites, const struct interpreter *python);
