#include "scan/native/classes.h"

#include <string.h>

#include "elf/demangle.h"

#define BASES_MAX 16
#define CLASSES_CACHED_MAX (1 << 18)
/* The words of a std::type_info: its own vtable, the name, and then what describes the bases. */
#define INFO_NAME WORD
#define INFO_ONLY_BASE (2 * WORD)
#define INFO_FIRST_BASE (3 * WORD)

/* The starts of class names, as the Itanium C++ ABI mangles them. */
static const struct {
    const char *prefix;
    enum class_kind kind;
} known_classes[] = {
    {"St23_Sp_counted_ptr_inplaceI", CLASS_SHARED_COUNT},
    {"NSt3__120__shared_ptr_emplaceI", CLASS_SHARED_COUNT},
    {"N3c1010TensorImplE", CLASS_TENSOR},
    {"N3c1019UndefinedTensorImplE", CLASS_UNDEFINED_TENSOR},
    {"N3c1011StorageImplE", CLASS_STORAGE},
    {"N5torch8autograd4NodeE", CLASS_GRAPH_NODE},
    {"N5torch8autograd14AccumulateGradE", CLASS_GRAPH_LEAF},
    {"N5arrow6BufferE", CLASS_ARROW_BUFFER},
    {"N5arrow10PoolBufferE", CLASS_ARROW_POOL_BUFFER},
};

bool is_in_file(struct scan_context *scan, uint64_t address)
{
    return address % WORD == 0 && mem_reader_kind_of(scan->python.reader, address) == MEMORY_FILE;
}

/* Returns the mangled name in a type_info, or "". The name of a class that is local to a file follows a "*".
 */
static const char *name_in(struct scan_context *scan, uint64_t info)
{
    uint64_t address = is_in_file(scan, info) ? scan_word(scan, info + INFO_NAME) : 0;
    const char *name = is_in_file(scan, address & -WORD) ? scan_c_string(scan, address) : NULL;
    return name ? name + (*name == '*') : "";
}

/* A type_info is a C++ object too, whose own class says how many bases it describes. */
static const char *class_of_info(struct scan_context *scan, uint64_t info)
{
    uint64_t table = is_in_file(scan, info) ? scan_word(scan, info) : 0;
    return is_in_file(scan, table) ? name_in(scan, scan_word(scan, table - WORD)) : "";
}

static uint64_t first_base(struct scan_context *scan, uint64_t info)
{
    const char *class = class_of_info(scan, info);
    return strstr(class, "__si_class_type_info")    ? scan_word(scan, info + INFO_ONLY_BASE)
           : strstr(class, "__vmi_class_type_info") ? scan_word(scan, info + INFO_FIRST_BASE)
                                                    : 0;
}

static struct native_class *read_class(struct scan_context *scan, uint64_t info)
{
    struct native_class class = {CLASS_OTHER, .name = NULL};
    const char *mangled = name_in(scan, info);
    for (uint64_t base = info, depth = 0; *mangled && base && depth < BASES_MAX && !class.kind; depth++) {
        const char *name = name_in(scan, base);
        for (size_t i = 0; i < G_N_ELEMENTS(known_classes); i++) {
            if (g_str_has_prefix(name, known_classes[i].prefix))
                class = (struct native_class){known_classes[i].kind, .is_derived = depth > 0};
        }
        base = first_base(scan, base);
    }
    /* Any other text that a word happens to lead to is data, which must not be shown. */
    if (!class.kind && (!*mangled || !g_str_has_prefix(class_of_info(scan, info), "N10__cxxabiv1")))
        return NULL;
    g_autofree char *symbol = g_strconcat("_Z", mangled, NULL), *name = demangle(symbol);
    const char *last = is_graph_class(&class) ? strrchr(name, ':') : NULL;
    class.name = scan_intern(scan, "%s", last && last[1] ? last + 1 : name);
    return g_memdup2(&class, sizeof(class));
}

const struct native_class *class_of(struct scan_context *scan, uint64_t object)
{
    uint64_t table = object % WORD ? 0 : scan_word(scan, object);
    gpointer class;
    if (!table || table >= USER_ADDRESS_END)
        return NULL;
    if (g_hash_table_lookup_extended(scan->classes, GSIZE_TO_POINTER(table), NULL, &class))
        return class;
    if (!is_in_file(scan, table) || g_hash_table_size(scan->classes) == CLASSES_CACHED_MAX)
        return NULL;
    class = read_class(scan, scan_word(scan, table - WORD));
    g_hash_table_insert(scan->classes, GSIZE_TO_POINTER(table), class);
    return class;
}
