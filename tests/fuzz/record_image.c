/*
 * Starts zoo.py and reads it with the real code, noting each word. A whole interpreter would be too large and
 * too slow, so each stage may note only so many. The walk is breadth first, and meets the zoo before all
 * else.
 */
#include <inttypes.h>

#include "fuzz.h"
#include "image.h"
#include "page_sampler.h"
#include "proc/pagemap.h"
#include "pymalloc.h"
#include "python/objects.h"
#include "python/pools.h"
#include "python/thread_name.h"
#include "scan/roots.h"
#include "scan/unreachable.h"

#define ELF_HEADERS_BYTES 1024
#define ZOO_WORDS 3000
#define LATER_WORDS 300
#define WORDS_PER_POOL 250

struct stage {
    unsigned words_left, words_per_mapping;
    enum {
        KEEP_ALL,
        KEEP_NONZERO,
        KEEP_NUMBERS /* and no text, which in a block that is no object may be any of the machine's */
    } keeps;
};

static struct {
    const struct process *process;
    GArray *mappings, *words;
    GHashTable *noted; /* addresses, in this reading */
    GHashTable *spent; /* words, by mapping, in this stage */
    struct stage stage;
} notes;

bool __real_process_read(const struct process *process, uint64_t address, void *out, size_t bytes);

static void note(uint64_t start, size_t bytes)
{
    const struct mapping *mapping = notes.stage.words_left ? ranges_find(notes.mappings, start) : NULL;
    unsigned spent = mapping ? GPOINTER_TO_UINT(g_hash_table_lookup(notes.spent, mapping)) : 0;
    if (!mapping || spent >= notes.stage.words_per_mapping)
        return;
    for (struct word word = {start & -WORD, 0}; word.address < start + bytes; word.address += WORD) {
        if (!__real_process_read(notes.process, word.address, &word.value, WORD) ||
            (!word.value && notes.stage.keeps != KEEP_ALL) ||
            (word.value >> 48 && notes.stage.keeps == KEEP_NUMBERS) ||
            !g_hash_table_add(notes.noted, (gpointer)word.address))
            continue;
        g_array_append_val(notes.words, word);
        notes.stage.words_left -= notes.stage.words_left > 0;
        g_hash_table_insert(notes.spent, (gpointer)mapping, GUINT_TO_POINTER(++spent));
    }
}

/* A whole page is for a reader's cache. */
bool __wrap_process_read(const struct process *process, uint64_t address, void *out, size_t bytes)
{
    note(address, bytes == PAGE_BYTES ? 0 : bytes);
    return __real_process_read(process, address, out, bytes);
}

#define NOTE_READ(function)                                                                                  \
    bool __real_##function(struct mem_reader *reader, uint64_t address, void *out, size_t bytes);            \
    bool __wrap_##function(struct mem_reader *reader, uint64_t address, void *out, size_t bytes)             \
    {                                                                                                        \
        note(address, bytes);                                                                                \
        return __real_##function(reader, address, out, bytes);                                               \
    }
#define NOTE_WORD(function)                                                                                  \
    uint64_t __real_##function(void *source, uint64_t address);                                              \
    uint64_t __wrap_##function(void *source, uint64_t address)                                               \
    {                                                                                                        \
        note(address, WORD);                                                                                 \
        return __real_##function(source, address);                                                           \
    }
NOTE_READ(mem_reader_read)
NOTE_WORD(mem_reader_word)
NOTE_WORD(process_read_word)

/* The roots are walked in turns, and the threads' must get some words whatever the first has taken. */
void __real_walk_drain(struct walk *walk);

void __wrap_walk_drain(struct walk *walk)
{
    __real_walk_drain(walk);
    notes.stage.words_left = LATER_WORDS;
}

static void start_stage(GArray *words, struct stage stage)
{
    if (words != notes.words)
        g_hash_table_remove_all(notes.noted);
    g_hash_table_remove_all(notes.spent);
    notes.words = words;
    notes.stage = stage;
}

static void read_names(struct image *image, const struct interpreter *python)
{
    const struct frame_layout *layout = &python->layout->frames;
    uint64_t code = image->landmarks[LANDMARK_CODE];
    start_stage(image->words[READING_NAMES], (struct stage){UINT_MAX, UINT_MAX, KEEP_ALL});
    g_free(read_str(python, (struct object){.address = interpreter_word(python, code + layout->code_name)}));
    g_free(read_str(python, (struct object){.address = interpreter_word(python, code + layout->code_file)}));
    g_bytes_unref(read_bytes(
        python, (struct object){.address = interpreter_word(python, code + layout->code_line_table)}));
    g_autofree char *name = read_thread_name(python, image->landmarks[LANDMARK_THREAD], IMAGE_TID);
    require(name);
}

static void read_page_poll(struct image *image, const struct interpreter *python, struct main_arena arena)
{
    scoped(page_set) all_pages = page_set_new();
    scoped(residency) found =
        pagemap_poll(python->process, (struct page_poll_request){0, python->layout->frames.pool_bytes, 0,
                                                                 all_pages, all_pages});
    start_stage(image->words[READING_PAGE_POLL], (struct stage){1000, 400, KEEP_NUMBERS});
    glibc_heap_poll(python->process, arena, found);
    start_stage(image->words[READING_PAGE_POLL], (struct stage){100, 24, KEEP_NUMBERS});
    pools_poll_pages(python->process, found);
}

/* An object in one of these becomes a stray when an edit cuts it off. */
static void note_pools(const GArray *words, uint32_t pool_bytes)
{
    for (guint i = 0, count = words->len; pool_bytes && i < count; i += WORDS_PER_POOL)
        note(pool_of_block(g_array_index(words, struct word, i).address, pool_bytes),
             sizeof(struct pool_header));
}

static void read_scan(struct image *image, const struct interpreter *python, struct main_arena arena)
{
    GArray *words = image->words[READING_SCAN];
    start_stage(words, (struct stage){0});
    struct scan_progress progress = {0};
    scoped(scan_context) scan = scan_context_new(python, NULL, (char *[]){NULL}, &progress);
    g_autoptr(GArray) blocks = g_array_new(FALSE, FALSE, sizeof(struct sampled_block));
    scoped(sample_lookup) lookup = sample_lookup_new(blocks);
    scoped(walk) walk = walk_new(scan, lookup, UINT32_MAX);
    start_stage(words, (struct stage){UINT_MAX, UINT_MAX, KEEP_NONZERO});
    for (guint i = 0; i < notes.mappings->len; i++) {
        const struct mapping *mapping = &g_array_index(notes.mappings, struct mapping, i);
        if (!mapping->file_offset && g_str_equal(mapping->path, python->module->path))
            note(mapping->range.start, ELF_HEADERS_BYTES);
    }
    scoped(roots) roots = roots_find(walk);
    require(roots);
    start_stage(words, (struct stage){ZOO_WORDS, UINT_MAX, KEEP_ALL});
    roots_walk_named(roots);
    start_stage(words, (struct stage){UINT_MAX, UINT_MAX, KEEP_NUMBERS});
    note_pools(words, python->layout->frames.pool_bytes);
    start_stage(words, (struct stage){400, 50, KEEP_NUMBERS});
    scoped(unreachable) unreachable = unreachable_new(walk, arena);
    start_stage(words, (struct stage){200, 100, KEEP_NUMBERS});
    unreachable_count(unreachable);
}

/* The mappings that hold or are pointed at by a word, and the interpreter's. Directories are left out. */
static char *describe_mappings(const struct image *image, const char *python_path)
{
    g_autoptr(GHashTable) used = g_hash_table_new(NULL, NULL);
    for (enum reading reading = 0; reading < READINGS; reading++) {
        const uint64_t *numbers = (const uint64_t *)image->words[reading]->data;
        for (guint i = 0; i < 2 * image->words[reading]->len; i++)
            g_hash_table_add(used, (gpointer)ranges_find(notes.mappings, numbers[i]));
    }
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < notes.mappings->len; i++) {
        const struct mapping *mapping = &g_array_index(notes.mappings, struct mapping, i);
        const char *name = strrchr(mapping->path, '/');
        if (mapping->is_accessible &&
            (g_hash_table_contains(used, mapping) || g_str_equal(mapping->path, python_path)))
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
        if (module_export(modules->pdata[i], "__libc_malloc"))
            arena = glibc_main_arena(modules->pdata[i]);
    }
    image->python = g_strdup(python.layout->name);
    image->landmarks[LANDMARK_RUNTIME] = python.runtime;
    image->landmarks[LANDMARK_TYPE_OF_TYPES] = module_export(python.module, "PyType_Type");
    image->landmarks[LANDMARK_MAIN_ARENA] = arena.address;
    image->landmarks[LANDMARK_HAS_FAST_BINS] = arena.has_fast_bins;

    g_autoptr(GString) maps = process_entry(process, "maps");
    notes.process = process;
    notes.mappings = g_array_new(FALSE, FALSE, sizeof(struct mapping));
    notes.noted = g_hash_table_new(NULL, NULL);
    notes.spent = g_hash_table_new(NULL, NULL);
    char *rest = maps->str;
    for (struct mapping mapping; mappings_next(&rest, &mapping);)
        g_array_append_val(notes.mappings, mapping);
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
    /* The zoo ends when its input is closed. */
    pid_t pid;
    scoped_fd input = -1;
    scoped_fd output = -1;
    require(g_spawn_async_with_pipes(NULL, (char *[]){argv[1], "-IB", "tests/fuzz/zoo.py", NULL}, NULL,
                                     G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL, &pid, &input, &output, NULL,
                                     NULL));
    scoped(image) image = image_new();
    require(read(output, &image->landmarks[LANDMARK_CODE], 2 * WORD) == 2 * WORD);
    scoped(process) process = process_open(pid, NULL);
    require(process);
    record(image, process);
    image_save(image, argv[2]);
    for (enum reading reading = 0; reading < READINGS; reading++)
        printf("%u%s", image->words[reading]->len, reading + 1 < READINGS ? " + " : " words\n");
    return 0;
}
