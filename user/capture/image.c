#include "capture/image.h"

#include "python/pool_opener.h"
#include "target/machine.h"

#define GLIBC_MARKER "gnu_get_libc_version"
/* Before 2.32, glibc's dynamic loader exported a malloc of its own. */
#define LOADER_MARKER "_rtld_global"

#define FUNCTION_BYTES_MAX (64U << 10)
#define UNSIZED_FUNCTION_BYTES 2048

static const struct role_needs {
    unsigned arguments;
    unsigned when;
    bool is_hot; /* called often enough that single-stepping it would be felt */
} role_needs[] = {
    [PROBE_MALLOC] = {1, AT_CALL | AT_RETURN, true},
    [PROBE_CALLOC] = {2, AT_CALL | AT_RETURN, true},
    [PROBE_REALLOC] = {2, AT_CALL | AT_RETURN, true},
    [PROBE_MEMALIGN] = {2, AT_CALL | AT_RETURN, true},
    [PROBE_POSIX_MEMALIGN] = {3, AT_CALL | AT_RETURN, true},
    [PROBE_VALLOC] = {1, AT_CALL | AT_RETURN, false},
    [PROBE_FREE] = {1, AT_CALL, true},
    [PROBE_OPEN_POOL] = {0, AT_RETURN, true},
    [PROBE_MUNMAP] = {2, AT_CALL, false},
    [PROBE_FREE_CODE] = {1, AT_CALL, false},
    [PROBE_MAYBE_SHUTDOWN] = {0, AT_CALL, false},
    [PROBE_EXIT] = {0, AT_CALL, false},
};

/* None of those with a return probe can throw, or run code that switches stacks. */
static const struct {
    const char *name;
    enum probe_role role;
} libc_functions[] = {
    {"malloc", PROBE_MALLOC},
    {"calloc", PROBE_CALLOC},
    {"realloc", PROBE_REALLOC},
    {"free", PROBE_FREE},
    {"posix_memalign", PROBE_POSIX_MEMALIGN},
    {"memalign", PROBE_MEMALIGN},
    {"aligned_alloc", PROBE_MEMALIGN},
    {"valloc", PROBE_VALLOC},
    {"pvalloc", PROBE_VALLOC},
    {"munmap", PROBE_MUNMAP},
    {"_exit", PROBE_EXIT},
};

static bool has_site(const struct image *image, const struct probe_site *site)
{
    for (guint i = 0; i < image->sites->len; i++) {
        const struct probe_site *other = &g_array_index(image->sites, struct probe_site, i);
        if (other->binary == site->binary && other->file_offset == site->file_offset)
            return true;
    }
    return false;
}

static void add_site(struct image *image, const struct binary *binary, const char *name,
                     struct symbol function, enum probe_role role)
{
    const struct role_needs *needs = &role_needs[role];
    size_t bytes = function.bytes ? MIN(function.bytes, FUNCTION_BYTES_MAX) : UNSIZED_FUNCTION_BYTES;
    g_autofree uint8_t *code = g_malloc(bytes);
    bytes = function.address ? binary_read(binary, function.address, code, bytes) : 0;
    if (!bytes)
        return;
    struct probe_point point = machine_probe_point(
        code, bytes, (struct probe_needs){needs->arguments, needs->when & AT_RETURN, role == PROBE_FREE});
    struct probe_site site = {binary, binary_file_offset(binary, function.address + point.offset),
                              probe_cookie(image->number, image->process->pid, role), needs->when};
    /* One function can have two names. */
    if (has_site(image, &site))
        return;
    g_array_append_val(image->sites, site);
    if (!point.emulated && needs->is_hot)
        g_ptr_array_add(image->caveats,
                        g_strdup_printf("%s starts with no instruction that the kernel emulates, "
                                        "so each call of it will cost several times more",
                                        name));
}

static void choose_sites(struct image *image)
{
    const struct binary *libc = image->libc->binary;
    for (size_t i = 0; i < G_N_ELEMENTS(libc_functions); i++)
        add_site(image, libc, libc_functions[i].name, binary_export(libc, libc_functions[i].name),
                 libc_functions[i].role);

    const struct binary *python = image->python.module->binary;
    struct symbol opener = find_pool_opener(python, image->python.layout);
    add_site(image, python, "allocate_from_new_pool", opener, PROBE_OPEN_POOL);
    if (!opener.address)
        g_ptr_array_add(image->caveats,
                        g_strdup("this build's object allocator was not found, so objects of up to 512 "
                                 "bytes are left out; start Python with PYTHONMALLOC=malloc to see them"));
    add_site(image, python, "code_dealloc",
             (struct symbol){.address = interpreter_code_destructor(&image->python)}, PROBE_FREE_CODE);
    /* The shutdown collects garbage before it clears the modules. */
    add_site(image, python, "PyGC_Collect", binary_export(python, "PyGC_Collect"), PROBE_MAYBE_SHUTDOWN);
}

static bool find_libc(struct image *image, GError **error)
{
    for (guint i = 0; i < image->modules->len; i++) {
        const struct module *module = image->modules->pdata[i];
        if (module_export(module, GLIBC_MARKER))
            image->libc = module;
        else if (module_export(module, "malloc") && !module_export(module, LOADER_MARKER))
            g_ptr_array_add(image->caveats,
                            g_strdup_printf("%s has its own malloc, and what that allocates is left "
                                            "out; run the target without it",
                                            module->path));
    }
    return image->libc ||
           fail_as(error, ERROR_NOT_PYTHON,
                   "process %d has not loaded glibc; use a Python that is linked against it dynamically",
                   image->process->pid);
}

struct image *image_open(pid_t pid, GError **error)
{
    static const char *const markers[] = {PYTHON_MARKER, "malloc", NULL};
    static uint32_t last_number;
    scoped(image) image = g_new0(struct image, 1);
    image->sites = g_array_new(FALSE, FALSE, sizeof(struct probe_site));
    image->caveats = g_ptr_array_new_with_free_func(g_free);
    image->process = process_open(pid, error);
    image->modules = image->process ? modules_exporting(image->process, markers, error) : NULL;
    if (!image->modules || !interpreter_find(&image->python, image->process, image->modules, error) ||
        !find_libc(image, error))
        return NULL;
    image->number = ++last_number;
    choose_sites(image);
    return g_steal_pointer(&image);
}

void image_free(struct image *image)
{
    if (!image)
        return;
    g_ptr_array_unref(image->caveats);
    g_array_unref(image->sites);
    g_clear_pointer(&image->modules, g_ptr_array_unref);
    process_free(image->process);
    g_free(image);
}

bool image_is_current(const struct image *image)
{
    uint8_t byte;
    return process_read(image->process, module_export(image->libc, "malloc"), &byte, sizeof(byte));
}

struct watched_process image_description(const struct image *image)
{
    /* For debuggers, glibc describes a field of struct pthread as its bits, its count and its offset. */
    uint32_t field[3] = {0, 0, machine_pthread_key_blocks};
    uint64_t description = binary_export(image->libc->binary, "_thread_db_pthread_specific").address;
    if (description)
        binary_read(image->libc->binary, description, field, sizeof(field));
    return (struct watched_process){.image = image->number,
                                    .pthread_key_blocks = field[2],
                                    .runtime = image->python.runtime,
                                    .layout = image->python.layout->frames};
}
