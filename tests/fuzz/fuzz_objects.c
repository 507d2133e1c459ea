/*
 * Fuzzes the code that reads the target's memory: the symbolizer, the page poll and the scan. The input
 * selects a memory image of a real interpreter, and lists edits that corrupt it.
 */
#include "edited_process.h"
#include "fuzz.h"
#include "leaks/tracker.h"
#include "proc/pagemap.h"
#include "profile/holder_growth.h"
#include "python/pools.h"
#include "python/symbolizer.h"
#include "scan/sample_lookup.h"
#include "scan/scan.h"

#define CODE_ID 1
#define WORDS_PER_SAMPLED_BLOCK 64

/* Inputs select an image by its index, so changing this list changes the meaning of the saved inputs. */
static const char *const images[] = {"3.8",   "3.10", "3.11-torch",  "3.12",
                                     "3.14t", "3.15", "3.11-native", "3.11-tcmalloc"};
#define FIRST_NATIVE_IMAGE 6
static char *const roots[] = {"/srv", NULL};

static struct main_arena main_arena(const struct image *image)
{
    return (struct main_arena){image->parameters[PARAMETER_MAIN_ARENA],
                               image->parameters[PARAMETER_HAS_FAST_BINS]};
}

/*
 * BPF measures an object and copies it later, and the object can change in between. So the copy can have any
 * size that fits.
 */
static struct code_part copy_part(const struct edited_process *edited, unsigned field, size_t bytes,
                                  uint8_t *copy)
{
    uint64_t address = interpreter_word(&edited->python, edited->image->parameters[PARAMETER_CODE] + field);
    return (struct code_part){address, process_read(edited->process, address, copy, bytes) ? bytes : 0};
}

static void read_names(const struct edited_process *edited, const struct choices *choices)
{
    const struct frame_layout *layout = &edited->python.layout->frames;
    const uint8_t *words = choices->copied_words;
    g_autofree struct code_event *code = g_malloc0(sizeof(*code) + words[2] * WORD);
    code->code.head.value = CODE_ID;
    code->code.name =
        copy_part(edited, layout->code_name, MIN(words[0] * WORD, CODE_NAME_COPY_BYTES), code->name_copy);
    code->code.file =
        copy_part(edited, layout->code_file, MIN(words[1] * WORD, CODE_FILE_COPY_BYTES), code->file_copy);
    code->code.lines = copy_part(edited, layout->code_line_table, words[2] * WORD, code->lines_copy);
    struct stack_event event = {.depth = 2,
                                .tid = IMAGE_TID,
                                .inner_tid = IMAGE_TID,
                                .root_self = edited->image->parameters[PARAMETER_THREAD],
                                .frames = {{CODE_ID, choices->instruction}, {CODE_ID, 1}}};
    scoped(stack_table) stacks = stack_table_new(16);
    struct symbolizer *symbolizer = symbolizer_new(&edited->python, roots, stacks, true);
    symbolizer_learn_code(symbolizer, code);
    bool has_gaps;
    const struct stack *stack = symbolizer_resolve(symbolizer, &event, &has_gaps);
    require(stack && has_gaps == !stack->frame->path);
    for (; stack; stack = stack->caller)
        require(g_utf8_validate(stack->frame->name, -1, NULL));
    symbolizer_free(symbolizer);
}

static void follow_pools(const struct edited_process *edited, const struct residency *found)
{
    scoped(ledger) ledger = ledger_new();
    struct account *account = ledger_account(ledger_register(ledger, "zoo"), NULL, KIND_POOLED_OBJECTS);
    scoped(live_allocs) pools = live_allocs_new(ledger);
    for (guint i = 0; i < found->pages->len; i++) {
        const struct resident_page *page = &g_array_index(found->pages, struct resident_page, i);
        struct pool_header header;
        if (page->is_pool && process_read(edited->process, page->address, &header, sizeof(header)))
            live_allocs_add(pools, page->address, 1, account)->unit_bytes =
                pool_block_bytes(&header, found->pool_bytes);
    }
    for (uint32_t downsampling = 0; downsampling < 2; downsampling++) {
        g_autoptr(GArray) readings = pools_list(pools);
        pools_read(readings, &edited->python);
        pools_apply(pools, readings);
        require(ledger_total(ledger, VIEW_LIVE) <= (uint64_t)live_allocs_count(pools) * found->pool_bytes
                                                       << downsampling);
        pools_downsample(pools, downsampling + 1);
    }
}

static void page_poll(const struct edited_process *edited, const struct choices *choices)
{
    scoped(page_set) pages = page_set_new();
    scoped(residency) found =
        pagemap_poll(edited->process, (struct page_poll_request){0, edited->python.layout->frames.pool_bytes,
                                                                 0, pages, pages});
    require(found);
    found->has_swap = choices->has_swap;
    glibc_heap_poll(edited->process, main_arena(edited->image), found);
    pools_poll_pages(edited->process, found);
    for (guint i = 0; i < found->pages->len; i++)
        require(g_array_index(found->pages, struct resident_page, i).free_bytes <= PAGE_BYTES);
    follow_pools(edited, found);
}

static GArray *sampled_blocks(const GArray *words)
{
    GArray *blocks = g_array_new(FALSE, FALSE, sizeof(struct sampled_block));
    for (guint i = 0; i + WORDS_PER_SAMPLED_BLOCK < words->len; i += WORDS_PER_SAMPLED_BLOCK) {
        const struct word *first = &g_array_index(words, struct word, i);
        struct range range = {first->address, first[WORDS_PER_SAMPLED_BLOCK].address};
        struct sampled_block block = {range,
                                      {NULL, blocks->len % 2 ? KIND_MALLOC : KIND_POOLED_OBJECTS},
                                      range.end - range.start,
                                      PAGE_BYTES};
        g_array_append_val(blocks, block);
    }
    return blocks;
}

static bool is_one_line(const char *text)
{
    return is_plain_text(text, strlen(text)) && !strchr(text, '\n');
}

/* Every byte must be charged exactly once: to one holder, and to one reference path. */
static void check_holders(const struct holders *holders)
{
    int64_t holder_bytes = 0, path_bytes = 0;
    for (guint i = 0; i < holders->all->len; i++) {
        const struct holder *holder = holders->all->pdata[i];
        require(is_one_line(holder->name) && is_one_line(holder->contents) && is_one_line(holder->other));
        require(holder->shared_bytes <= holder->bytes && holder->guessed_bytes <= holder->bytes);
        require(holder->estimated_bytes <= holder->bytes && holder->graph_bytes <= holder->bytes &&
                is_one_line(holder->graph_kinds));
        holder_bytes += holder->bytes;
    }
    for (guint i = 0; i < holders->paths->len; i++) {
        const struct reference_path *path = holders->paths->pdata[i];
        require(is_one_line(path->text));
        path_bytes += (int64_t)path->bytes;
    }
    require(holder_bytes == holders->stats.bytes && path_bytes == holders->stats.bytes);
}

/* Scans again, while further edits are applied, and searches the scans for containers that have grown. */
static void compare_scans(struct scan_target target, struct process_sizes *first)
{
    scoped(tracker) tracker = tracker_new();
    tracker_add_scan(tracker, first, 0);
    scoped(process_sizes) quick = scan_users_variables(&target, &(struct scan_progress){0});
    if (quick)
        tracker_add_scan(tracker, quick, 1000);
    target.previous = first;
    g_autoptr(GPtrArray) sizes = g_ptr_array_new_with_free_func((GDestroyNotify)process_sizes_free);
    scoped(holders) holders = holders_new();
    scan_process(&target, &(struct scan_progress){0}, holders, sizes);
    if (sizes->len)
        tracker_add_scan(tracker, sizes->pdata[0], 2000);
    g_autoptr(GArray) candidates = tracker_search(tracker, 2000);
    for (guint i = 0; i < candidates->len; i++)
        require(is_one_line(g_array_index(candidates, struct candidate, i).point.expression));
}

static void scan(const struct edited_process *edited, const struct choices *choices, bool is_intact)
{
    g_autoptr(GArray) blocks = sampled_blocks(edited->image->words[SCENARIO_SCAN]);
    struct scan_target target = {&edited->python, choices->has_parent ? edited->parent : NULL,
                                 roots,           main_arena(edited->image),
                                 "zoo.py",        "[process zoo.py]",
                                 blocks,          .rank = -1};
    g_autoptr(GPtrArray) sizes = g_ptr_array_new_with_free_func((GDestroyNotify)process_sizes_free);
    scoped(holders) holders = holders_new();
    scan_process(&target, &(struct scan_progress){0}, holders, sizes);
    holders_track_growth(holders, NULL, sizes, 0);
    check_holders(holders);
    /* A scan has no use for `has_swap`, so that bit chooses the inputs that take the time for more scans. */
    if (choices->has_swap && sizes->len)
        compare_scans(target, sizes->pdata[0]);
    /*
     * An unedited image must give these holders. Otherwise the image has stopped matching the code, and the
     * fuzzer would pass without reaching anything.
     */
    if (!is_intact || target.parent)
        return;
    require(holders_find(holders, &(struct holder){"zoo.py", .name = "zoo.nested"}));
    if (choices->image % G_N_ELEMENTS(images) < FIRST_NATIVE_IMAGE)
        return;
    require(holders_find(holders, &(struct holder){"zoo.py", .name = "zoo.total"})->graph_nodes >= 4);
    static const char *const native_holders[] = {"zoo.column", "zoo.series", "zoo.packer"};
    for (size_t i = 0; i < G_N_ELEMENTS(native_holders); i++)
        require(
            holders_find(holders, &(struct holder){"zoo.py", .name = native_holders[i]})->estimated_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static struct edited_process *processes[G_N_ELEMENTS(images)];
    struct choices choices;
    if (!take_header(&data, &bytes, &choices, sizeof(choices)))
        return 0;
    size_t index = choices.image % G_N_ELEMENTS(images), count = bytes / sizeof(struct edit);
    if (!processes[index]) {
        g_autofree char *path = g_strdup_printf("tests/fuzz/images/%s.gz", images[index]);
        processes[index] = edited_process_new(path);
    }
    enum scenario scenario = choices.scenario % SCENARIOS;
    edited_process_begin(processes[index], scenario, (const struct edit *)data, count);
    if (scenario == SCENARIO_NAMES)
        read_names(processes[index], &choices);
    else if (scenario == SCENARIO_PAGE_POLL)
        page_poll(processes[index], &choices);
    else
        scan(processes[index], &choices, !count);
    edited_process_end();
    return 0;
}
