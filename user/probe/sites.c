#include "probe/sites.h"

#include <assert.h>

#include "arch/machine.h"
#include "processor.h"
#include "python/new_pool_symbol.h"

/* How much of a function is read to find its probe point: at most, and if its symbol has no size. */
#define FUNCTION_BYTES_MAX (64U << 10)
#define UNSIZED_FUNCTION_BYTES 2048

/* What the BPF program for each kind of function needs from its probe. */
static const struct role_needs {
    unsigned arguments; /* how many it reads, from the first */
    unsigned when;      /* AT_CALL, AT_RETURN or both */
    bool is_hot;        /* see struct sites */
} role_needs[] = {
    [PROBE_MALLOC] = {1, AT_CALL | AT_RETURN, true},
    [PROBE_CALLOC] = {2, AT_CALL | AT_RETURN, true},
    [PROBE_CALLOC_BY_MALLOC] = {2, AT_CALL | AT_RETURN, true},
    [PROBE_REALLOC] = {2, AT_CALL | AT_RETURN, true},
    [PROBE_MEMALIGN] = {2, AT_CALL | AT_RETURN, true},
    [PROBE_POSIX_MEMALIGN] = {3, AT_CALL | AT_RETURN, true},
    [PROBE_VALLOC] = {1, AT_CALL | AT_RETURN, true},
    [PROBE_NEW] = {1, AT_CALL, true},
    [PROBE_NEW_EXIT] = {0, AT_CALL, true},
    [PROBE_FREE] = {1, AT_CALL, true},
    [PROBE_OPEN_POOL] = {0, AT_RETURN, true},
    [PROBE_MUNMAP] = {2, AT_CALL, false},
    [PROBE_MREMAP] = {3, AT_CALL, false},
    [PROBE_MADVISE] = {3, AT_CALL, false},
    [PROBE_FREE_CODE] = {1, AT_CALL, false},
    [PROBE_MAYBE_SHUTDOWN] = {0, AT_CALL, false},
    [PROBE_EXIT] = {0, AT_CALL, false},
    [PROBE_LOADER] = {0, AT_CALL, false},
    [PROBE_GPU_REPORT] = {5, AT_CALL, false},
    [PROBE_GPU_FAILURE] = {4, AT_CALL, false},
};

static const struct named_function system_functions[] = {
    {"munmap", PROBE_MUNMAP, false},
    {"madvise", PROBE_MADVISE, false},
    {"_exit", PROBE_EXIT, false},
    {0},
};

struct sites *sites_new(void)
{
    struct sites *sites = g_new(struct sites, 1);
    *sites = (struct sites){g_array_new(FALSE, FALSE, sizeof(struct probe_site)),
                            g_array_new(FALSE, FALSE, sizeof(struct probe_site)),
                            g_array_new(FALSE, FALSE, sizeof(struct probe_site)),
                            .caveats = g_ptr_array_new_with_free_func(g_free)};
    return sites;
}

void sites_free(struct sites *sites)
{
    if (!sites)
        return;
    g_array_unref(sites->hot);
    g_array_unref(sites->cold);
    g_array_unref(sites->loader);
    g_ptr_array_unref(sites->caveats);
    g_free(sites);
}

/*
 * Adds a site, and returns true. Returns false if the site is already there, since one function can have two
 * names.
 */
static bool add_site(struct sites *sites, const struct binary *binary, uint64_t address,
                     union site_info site_info)
{
    GArray *group = role_needs[site_info.role].is_hot ? sites->hot
                    : site_info.role == PROBE_LOADER  ? sites->loader
                                                      : sites->cold;
    struct probe_site site = {binary, binary_file_offset(binary, address), site_info.bits,
                              role_needs[site_info.role].when};
    for (guint i = 0; i < group->len; i++) {
        const struct probe_site *other = &g_array_index(group, struct probe_site, i);
        if (other->binary == site.binary && other->file_offset == site.file_offset)
            return false;
    }
    g_array_append_val(group, site);
    return true;
}

/* Adds the cheapest probe point of a function. Returns whether it added a site. */
static bool add_function(struct sites *sites, const struct binary *binary, struct named_function function,
                         struct symbol symbol)
{
    assert(function.role < G_N_ELEMENTS(role_needs) && role_needs[function.role].when);
    const struct role_needs *needs = &role_needs[function.role];
    size_t bytes = symbol.bytes ? MIN(symbol.bytes, FUNCTION_BYTES_MAX) : UNSIZED_FUNCTION_BYTES;
    g_autofree uint8_t *code = g_malloc(bytes);
    bytes = symbol.address ? binary_read(binary, symbol.address, code, bytes) : 0;
    if (!bytes)
        return false;
    struct probe_needs at_entry = {needs->arguments, needs->when & AT_RETURN || function.role == PROBE_NEW,
                                   function.role == PROBE_FREE};
    struct probe_point point = function.role == PROBE_MREMAP ? machine_point_after_syscall(code, bytes)
                                                             : machine_probe_point(code, bytes, at_entry);
    if ((function.role == PROBE_MREMAP && !point.offset) ||
        !add_site(sites, binary, symbol.address + point.offset,
                  (union site_info){{.role = function.role, .is_stepped = !point.emulated}}))
        return false;
    if (!point.emulated && function.is_common && !STEPPING_IS_USUAL)
        g_ptr_array_add(
            sites->caveats,
            g_strdup_printf("the kernel has to single-step the probe on %s, so tracking each call of it will "
                            "cost several times more than usual; use --inject to avoid this cost",
                            function.name));
    return true;
}

/*
 * Adds a site at each exit of operator new. A C++ exception that unwinds through a uretprobe aborts the
 * process, so a function that can throw gets ordinary uprobes on its exits instead.
 */
static void add_exits(struct sites *sites, const struct binary *binary, uint64_t function,
                      const GArray *entries)
{
    g_autoptr(GArray) exits = machine_exits(binary, function, entries);
    for (guint i = 0; i < exits->len; i++) {
        const struct function_exit *exit = &g_array_index(exits, struct function_exit, i);
        add_site(sites, binary, exit->address,
                 (union site_info){{PROBE_NEW_EXIT, !exit->emulated, exit->result_register,
                                    exit->is_conditional, exit->condition,
                                    MIN(exit->frame_bytes / sizeof(uint64_t), FRAME_WORDS_UNKNOWN)}});
    }
}

void sites_add_allocator(struct sites *sites, const struct binary *binary, bool is_libc, bool is_glibc)
{
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_autoptr(GArray) throwing_functions = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    for (size_t i = 0; allocator_functions[i].name; i++) {
        struct named_function function = allocator_functions[i];
        if (is_glibc && glibc_forwards_to_free(function.name))
            continue;
        if (is_libc && !is_glibc && function.role == PROBE_CALLOC)
            function.role = PROBE_CALLOC_BY_MALLOC;
        struct symbol symbol = binary_export(binary, function.name);
        if (!add_function(sites, binary, function, symbol))
            continue;
        g_array_append_val(entries, symbol.address);
        if (function.role == PROBE_NEW)
            g_array_append_val(throwing_functions, symbol.address);
    }
    for (guint i = 0; i < throwing_functions->len; i++)
        add_exits(sites, binary, g_array_index(throwing_functions, uint64_t, i), entries);
}

void sites_add_exports(struct sites *sites, const struct binary *binary,
                       const struct named_function *functions)
{
    for (; functions->name; functions++)
        add_function(sites, binary, *functions, binary_export(binary, functions->name));
}

void sites_add_loader(struct sites *sites, const struct binary *loader)
{
    sites_add_exports(sites, loader, (struct named_function[]){{LOADER_HOOK, PROBE_LOADER, false}, {0}});
}

void sites_add_libc(struct sites *sites, const struct binary *libc)
{
    sites_add_exports(sites, libc, system_functions);
    if (!add_function(sites, libc, (struct named_function){"mremap", PROBE_MREMAP, false},
                      binary_export(libc, "mremap")))
        g_ptr_array_add(sites->caveats,
                        g_strdup("this C library's mremap cannot be probed, so memory that mremap moves will "
                                 "not be attributed to the line that allocated it"));
}

void sites_add_python(struct sites *sites, const struct interpreter *python)
{
    const struct binary *binary = python->module->binary;
    sites->sees_pools =
        add_function(sites, binary, (struct named_function){"allocate_from_new_pool", PROBE_OPEN_POOL, true},
                     find_new_pool_function(binary, python->layout));
    if (!sites->sees_pools)
        g_ptr_array_add(
            sites->caveats,
            g_strdup_printf(
                "the %sobjects of this Python build cannot be tracked read-only, so their memory is shown as "
                "[other pages] (memory not traced to an allocation) and attributed to the line that first "
                "touched each page, which may not be the line that leaks; use --inject to track each object",
                python->layout->is_free_threaded ? "" : "small "));
    add_function(sites, binary, (struct named_function){"code_dealloc", PROBE_FREE_CODE, false},
                 (struct symbol){.address = interpreter_code_destructor(python)});
    /*
     * Py_FinalizeEx calls PyGC_Collect before it clears the modules, so this probe sees the shutdown begin.
     */
    add_function(sites, binary, (struct named_function){"PyGC_Collect", PROBE_MAYBE_SHUTDOWN, false},
                 binary_export(binary, "PyGC_Collect"));
}
