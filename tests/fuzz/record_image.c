/*
 * Records a memory image for fuzz_objects.c. It starts zoo.py, reads it with the profiler's real code, and
 * saves each word that is read.
 *
 * A whole interpreter would be too large and too slow to fuzz, so each stage of the reading may record only a
 * limited number of words. The scan is breadth first and starts at the user's modules, so the objects of
 * zoo.py come within that limit.
 */
#include <inttypes.h>

#include "elf/data_segments.h"
#include "fuzz.h"
#include "image.h"
#include "malloc/jemalloc_blocks.h"
#include "malloc/mimalloc_arenas.h"
#include "malloc/tcmalloc_blocks.h"
#include "page_sampler.h"
#include "proc/pagemap.h"
#include "pymalloc.h"
#include "python/objects.h"
#include "python/pools.h"
#include "python/thread_name.h"
#include "scan/native/autograd.h"
#include "scan/native/native_scan.h"
#include "scan/roots.h"
#include "scan/unreachable.h"

#define ELF_HEADERS_BYTES 1024
#define ZOO_WORDS 3000
#define LATER_WORDS 300
#define NATIVE_WORDS 5000
#define WORDS_PER_POOL 250

/* The limits on what one stage records. */
struct stage {
    unsigned words_left, words_per_mapping;
    enum {
        KEEP_ALL,
        KEEP_NONZERO,
        KEEP_CHANGES, /* no word that is 0 or equals the one before it, as in an array that has been filled */
        KEEP_NUMBERS  /* no text, which outside objects could be private data of the recording host */
    } keeps;
};

static struct {
    const struct process *process;
    GArray *mappings, *words;
    GHashTable *recorded; /* the addresses that this scenario has recorded */
    GHashTable *counts;   /* the words that this stage has recorded, by mapping */
    struct stage stage;
    uint64_t last_value;
    bool is_native; /* read_native_memory() has begun */
} recorder;

bool __real_process_read(const struct process *process, uint64_t address, void *out, size_t bytes);

static void record_words(uint64_t start, size_t bytes)
{
    const struct mapping *mapping = recorder.stage.words_left ? ranges_find(recorder.mappings, start) : NULL;
    unsigned count = mapping ? GPOINTER_TO_UINT(g_hash_table_lookup(recorder.counts, mapping)) : 0;
    if (!mapping || count >= recorder.stage.words_per_mapping)
        return;
    for (struct word word = {start & -WORD, 0}; word.address < start + bytes; word.address += WORD) {
        if (!__real_process_read(recorder.process, word.address, &word.value, WORD) ||
            (!word.value && recorder.stage.keeps != KEEP_ALL) ||
            (recorder.stage.keeps == KEEP_CHANGES && word.value == recorder.last_value) ||
            (word.value >> 48 && recorder.stage.keeps == KEEP_NUMBERS) ||
            !g_hash_table_add(recorder.recorded, (gpointer)word.address))
            continue;
        g_array_append_val(recorder.words, word);
        recorder.last_value = word.value;
        recorder.stage.words_left -= recorder.stage.words_left > 0;
        g_hash_table_insert(recorder.counts, (gpointer)mapping, GUINT_TO_POINTER(++count));
    }
}

/*
 * A read of a whole page only fills a reader's cache, so it is not recorded. The reads from that cache are.
 */
bool __wrap_process_read(const struct process *process, uint64_t address, void *out, size_t bytes)
{
    record_words(address, bytes == PAGE_BYTES ? 0 : bytes);
    return __real_process_read(process, address, out, bytes);
}

#define RECORD_READ(function)                                                                                \
    bool __real_##function(struct mem_reader *reader, uint64_t address, void *out, size_t bytes);            \
    bool __wrap_##function(struct mem_reader *reader, uint64_t address, void *out, size_t bytes)             \
    {                                                                                                        \
        record_words(address, bytes);                                                                        \
        return __real_##function(reader, address, out, bytes);                                               \
    }
#define RECORD_WORD(function)                                                                                \
    uint64_t __real_##function(void *source, uint64_t address);                                              \
    uint64_t __wrap_##function(void *source, uint64_t address)                                               \
    {                                                                                                        \
        record_words(address, WORD);                                                                         \
        return __real_##function(source, address);                                                           \
    }
RECORD_READ(mem_reader_read)
RECORD_WORD(mem_reader_word)
RECORD_WORD(process_read_word)

/*
 * The groups of roots are walked one after another. Each gets a new allowance, so that the threads' frames
 * are recorded however many words the modules have used.
 */
void __real_walk_drain(struct walk *walk);

void __wrap_walk_drain(struct walk *walk)
{
    __real_walk_drain(walk);
    recorder.stage.words_left = recorder.is_native ? recorder.stage.words_left : LATER_WORDS;
}

static void start_stage(GArray *words, struct stage stage)
{
    if (words != recorder.words)
        g_hash_table_remove_all(recorder.recorded);
    g_hash_table_remove_all(recorder.counts);
    recorder.words = words;
    recorder.stage = stage;
}

static void read_names(struct image *image, const struct interpreter *python)
{
    const struct frame_layout *layout = &python->layout->frames;
    uint64_t code = image->parameters[PARAMETER_CODE];
    start_stage(image->words[SCENARIO_NAMES], (struct stage){UINT_MAX, UINT_MAX, KEEP_ALL});
    g_free(read_str(python, (struct object){.address = interpreter_word(python, code + layout->code_name)}));
    g_free(read_str(python, (struct object){.address = interpreter_word(python, code + layout->code_file)}));
    g_bytes_unref(read_bytes(
        python, (struct object){.address = interpreter_word(python, code + layout->code_line_table)}));
    g_autofree char *name = read_thread_name(python, image->parameters[PARAMETER_THREAD], IMAGE_TID);
    require(name);
}

static void read_page_poll(struct image *image, const struct interpreter *python, struct main_arena arena)
{
    scoped(page_set) all_pages = page_set_new();
    scoped(residency) found =
        pagemap_poll(python->process, (struct page_poll_request){0, python->layout->frames.pool_bytes, 0,
                                                                 all_pages, all_pages});
    start_stage(image->words[SCENARIO_PAGE_POLL], (struct stage){1000, 400, KEEP_NUMBERS});
    glibc_heap_poll(python->process, arena, found);
    start_stage(image->words[SCENARIO_PAGE_POLL], (struct stage){100, 24, KEEP_NUMBERS});
    pools_poll_pages(python->process, found);
}

/*
 * Records the headers of some pools, so that their objects are found as unreachable when an edit removes the
 * references to them.
 */
static void record_pool_headers(const GArray *words, uint32_t pool_bytes)
{
    for (guint i = 0, count = words->len; pool_bytes && i < count; i += WORDS_PER_POOL)
        record_words(pool_of_block(g_array_index(words, struct word, i).address, pool_bytes),
                     sizeof(struct pool_header));
}

static bool has_allocator(const char *path)
{
    return strstr(path, "_polars_runtime") || strstr(path, "libjemalloc") || strstr(path, "libtcmalloc");
}

static bool ignore_block(struct block_visitor *visitor G_GNUC_UNUSED, struct range range G_GNUC_UNUSED,
                         bool is_free G_GNUC_UNUSED)
{
    return true;
}

/* Records how the allocators are found, and the native memory behind the variables of zoo.py. */
static void read_native_memory(GArray *words, struct scan_context *scan, struct sample_lookup *lookup)
{
    struct mem_reader *reader = scan->python.reader;
    g_autoptr(GArray) allocators = g_array_new(FALSE, FALSE, sizeof(struct data_segment));
    for (guint i = 0; i < scan->libraries->len; i++) {
        if (has_allocator(g_array_index(scan->libraries, struct data_segment, i).name))
            g_array_append_vals(allocators, &g_array_index(scan->libraries, struct data_segment, i), 1);
    }
    start_stage(words, (struct stage){UINT_MAX, UINT_MAX, KEEP_CHANGES});
    page_map_free(jemalloc_find(reader, allocators));
    tcmalloc_free(tcmalloc_find(reader, allocators));
    start_stage(words, (struct stage){300, 100, KEEP_NUMBERS});
    mimalloc_visit_free_slices(reader, &(struct block_visitor){.visit = ignore_block});

    start_stage(words, (struct stage){0});
    scoped(walk) walk = walk_new(scan, lookup, UINT32_MAX);
    scoped(native_walk) native = native_walk_new(walk, NULL, false, false);
    scoped(roots) roots = roots_find(walk);
    g_hash_table_remove_all(scan->classes);
    recorder.is_native = true;
    start_stage(words, (struct stage){UINT_MAX, UINT_MAX, KEEP_NONZERO});
    roots_walk_users(roots);
    autograd_drain(native);
    start_stage(words, (struct stage){NATIVE_WORDS, UINT_MAX, KEEP_NONZERO});
    native_finish(native);
}

static void read_scan(struct image *image, const struct interpreter *python, struct main_arena arena)
{
    GArray *words = image->words[SCENARIO_SCAN];
    start_stage(words, (struct stage){0});
    struct scan_progress progress = {0};
    scoped(scan_context) scan = scan_context_new(python, NULL, arena, (char *[]){NULL}, &progress);
    g_autoptr(GArray) blocks = g_array_new(FALSE, FALSE, sizeof(struct sampled_block));
    scoped(sample_lookup) lookup = sample_lookup_new(blocks);
    scoped(walk) walk = walk_new(scan, lookup, UINT32_MAX);
    start_stage(words, (struct stage){UINT_MAX, UINT_MAX, KEEP_NONZERO});
    for (guint i = 0; i < recorder.mappings->len; i++) {
        const struct mapping *mapping = &g_array_index(recorder.mappings, struct mapping, i);
        if (!mapping->file_offset &&
            (g_str_equal(mapping->path, python->module->path) || has_allocator(mapping->path)))
            record_words(mapping->range.start, ELF_HEADERS_BYTES);
    }
    scoped(roots) roots = roots_find(walk);
    require(roots);
    start_stage(words, (struct stage){ZOO_WORDS, UINT_MAX, KEEP_ALL});
    roots_walk_named(roots);
    start_stage(words, (struct stage){UINT_MAX, UINT_MAX, KEEP_NUMBERS});
    record_pool_headers(words, python->layout->frames.pool_bytes);
    start_stage(words, (struct stage){400, 50, KEEP_NUMBERS});
    scoped(unreachable) unreachable = unreachable_new(walk);
    block_index_free(block_index_new(scan, UINT32_MAX, unreachable_add_block, unreachable));
    start_stage(words, (struct stage){200, 100, KEEP_NUMBERS});
    unreachable_count(unreachable);
    read_native_memory(words, scan, lookup);
}

/*
 * Returns the text of a maps file with the interpreter's and the allocators' mappings, and those that contain
 * a recorded address or value. Paths are reduced to file names.
 */
static char *describe_mappings(const struct image *image, const char *python_path)
{
    g_autoptr(GHashTable) used = g_hash_table_new(NULL, NULL);
    for (enum scenario scenario = 0; scenario < SCENARIOS; scenario++) {
        const uint64_t *numbers = (const uint64_t *)image->words[scenario]->data;
        for (guint i = 0; i < 2 * image->words[scenario]->len; i++)
            g_hash_table_add(used, (gpointer)ranges_find(recorder.mappings, numbers[i]));
    }
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < recorder.mappings->len; i++) {
        const struct mapping *mapping = &g_array_index(recorder.mappings, struct mapping, i);
        const char *name = strrchr(mapping->path, '/');
        if (mapping->is_accessible &&
            (g_hash_table_contains(used, mapping) || g_str_equal(mapping->path, python_path) ||
             has_allocator(mapping->path)))
            g_string_append_printf(
                text, "%" PRIx64 "-%" PRIx64 " r-%c%c %" PRIx64 " 00:%02x %" PRIu64 " %s\n",
                mapping->range.start, mapping->range.end, mapping->is_executable ? 'x' : '-',
                mapping->is_shared ? 's' : 'p', mapping->file_offset, mapping->inode ? 0xff : 0,
                mapping->inode, name ? name : mapping->path);
    }
    return g_string_free(text, FALSE);
}

static void record(struct image *image, const struct process *process)
{
    scoped(module_finder) finder = module_finder_new((const char *[]){PYTHON_MARKER, "__libc_malloc", NULL});
    g_autoptr(GError) unreadable = NULL;
    g_autoptr(GPtrArray) modules = modules_find(finder, process, &unreadable, NULL);
    struct interpreter python;
    require(modules && interpreter_find(&python, process, modules, NULL));
    struct main_arena arena = {0};
    for (guint i = 0; i < modules->len; i++) {
        if (module_export(modules->pdata[i], "__libc_malloc") && !g_getenv("ZOO_PRELOAD"))
            arena = glibc_main_arena(modules->pdata[i]);
    }
    image->python = g_strdup(python.layout->name);
    image->parameters[PARAMETER_RUNTIME] = python.runtime;
    image->parameters[PARAMETER_TYPE_OF_TYPES] = module_export(python.module, "PyType_Type");
    image->parameters[PARAMETER_MAIN_ARENA] = arena.address;
    image->parameters[PARAMETER_HAS_FAST_BINS] = arena.has_fast_bins;

    g_autoptr(GString) maps = process_entry(process, "maps");
    recorder.process = process;
    recorder.mappings = g_array_new(FALSE, FALSE, sizeof(struct mapping));
    recorder.recorded = g_hash_table_new(NULL, NULL);
    recorder.counts = g_hash_table_new(NULL, NULL);
    char *rest = maps->str;
    for (struct mapping mapping; mappings_next(&rest, &mapping);)
        g_array_append_val(recorder.mappings, mapping);
    read_names(image, &python);
    read_page_poll(image, &python, arena);
    read_scan(image, &python, arena);
    image->maps = describe_mappings(image, python.module->path);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s PYTHON IMAGE\n", argv[0]);
        return 2;
    }
    /* zoo.py exits when its stdin is closed. */
    pid_t pid;
    scoped_fd input = -1;
    scoped_fd output = -1;
    g_auto(GStrv) environment =
        g_environ_setenv(NULL, "LD_PRELOAD", g_getenv("ZOO_PRELOAD") ? g_getenv("ZOO_PRELOAD") : "", TRUE);
    require(g_spawn_async_with_pipes(NULL, (char *[]){argv[1], "-IB", "tests/fuzz/zoo.py", NULL}, environment,
                                     G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL, &pid, &input, &output, NULL,
                                     NULL));
    scoped(image) image = image_new();
    require(read(output, &image->parameters[PARAMETER_CODE], 2 * WORD) == 2 * WORD);
    scoped(process) process = process_open(pid, NULL);
    require(process);
    record(image, process);
    image_save(image, argv[2]);
    for (enum scenario scenario = 0; scenario < SCENARIOS; scenario++)
        printf("%u%s", image->words[scenario]->len, scenario + 1 < SCENARIOS ? " + " : " words\n");
    return 0;
}
