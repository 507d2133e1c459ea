#include "edited_process.h"

#include "elf_file.h"
#include "fake_process.h"
#include "fuzz.h"
#include "page_sampler.h"

#define CLOCK_STEP_US 2000

/* Bits of an entry in /proc/PID/pagemap. */
#define PRESENT (1ULL << 63)
#define SWAPPED (1ULL << 62)
#define OF_FILE (1ULL << 61)
#define EXCLUSIVE (1ULL << 56)

struct undo {
    int fd;
    struct word word;
};

/* The state between edited_process_begin() and edited_process_end(). */
static struct edit_run {
    const struct edited_process *edited;
    const GArray *words;
    const struct edit *edits;
    size_t count;
    unsigned reads, reads_per_moment;
    gint64 clock_us;
    GArray *undos;
} run;

static uint64_t load(int fd, uint64_t offset)
{
    uint64_t value;
    return pread(fd, &value, WORD, (off_t)offset) == WORD ? value : 0;
}

static void store(int fd, struct word word)
{
    require(pwrite(fd, &word.value, WORD, (off_t)word.address) == WORD);
}

static uint64_t entry_offset(uint64_t address)
{
    return address / PAGE_BYTES * WORD;
}

struct edited_process *edited_process_new(const char *image_path)
{
    struct edited_process *edited = g_new(struct edited_process, 1);
    struct image *image = image_load(image_path);
    *edited = (struct edited_process){
        image,
        fake_process_new(),
        fake_process_new(),
        .module.binary = elf_file_new("PyType_Type", image->parameters[PARAMETER_TYPE_OF_TYPES]),
    };
    edited->python = (struct interpreter){edited->process, &edited->module, python_layout(image->python),
                                          .runtime = image->parameters[PARAMETER_RUNTIME]};
    int maps_fd = scratch_file_new();
    scratch_file_set(maps_fd, image->maps, strlen(image->maps));
    fake_process_link(edited->process, "maps", maps_fd);
    for (enum scenario scenario = 0; scenario < SCENARIOS; scenario++) {
        for (guint i = 0; i < image->words[scenario]->len; i++) {
            struct word word = g_array_index(image->words[scenario], struct word, i);
            struct word entry = {entry_offset(word.address), PRESENT};
            store(edited->process->memory_fd, word);
            store(edited->process->pagemap_fd, entry);
            if (word.address / PAGE_BYTES % 3 == 0)
                store(edited->parent->pagemap_fd, entry);
        }
    }
    return edited;
}

static void change(int fd, struct word word)
{
    g_array_append_vals(run.undos, &(struct undo){fd, {word.address, load(fd, word.address)}}, 1);
    store(fd, word);
}

static void apply(const struct edit *edit)
{
    static const uint64_t page_states[] = {0, SWAPPED, PRESENT | OF_FILE, PRESENT | EXCLUSIVE};
    const struct process *process = run.edited->process;
    const struct word *words = (const struct word *)run.words->data;
    const struct word *other = &words[edit->other % run.words->len];
    uint64_t address = words[edit->word % run.words->len].address + edit->shift * WORD;
    if (edit->operation % OPERATIONS == SET_PAGE_STATE) {
        change(process->pagemap_fd,
               (struct word){entry_offset(address), page_states[edit->amount % G_N_ELEMENTS(page_states)]});
        return;
    }
    int fd = process->memory_fd;
    uint64_t neighbour = load(fd, address + (edit->amount % 16 - 8) * WORD);
    change(fd, (struct word){address,
                             edited_value(edit, load(fd, address), other->address, other->value, neighbour)});
}

static void apply_due(unsigned moment)
{
    for (size_t i = 0; i < run.count; i++) {
        if (run.edits[i].moment == moment)
            apply(&run.edits[i]);
    }
}

void edited_process_begin(struct edited_process *edited, enum scenario scenario, const struct edit *edits,
                          size_t count)
{
    run = (struct edit_run){edited,
                            edited->image->words[scenario],
                            edits,
                            count,
                            .reads_per_moment = scenario == SCENARIO_NAMES ? 1 : 4,
                            .undos = g_array_new(FALSE, FALSE, sizeof(struct undo))};
    apply_due(0);
}

void edited_process_end(void)
{
    for (guint i = run.undos->len; i > 0; i--) {
        const struct undo *undo = &g_array_index(run.undos, struct undo, i - 1);
        store(undo->fd, undo->word);
    }
    g_array_unref(run.undos);
    run = (struct edit_run){0};
}

/* fuzz.mk links with --wrap, which sends the profiler's calls of these two functions here. */
bool __real_process_read(const struct process *process, uint64_t address, void *out, size_t bytes);

bool __wrap_process_read(const struct process *process, uint64_t address, void *out, size_t bytes)
{
    unsigned moment = ++run.reads / run.reads_per_moment;
    if (run.reads % run.reads_per_moment == 0 && moment <= UINT8_MAX)
        apply_due(moment);
    return __real_process_read(process, address, out, bytes);
}

gint64 __wrap_g_get_monotonic_time(void)
{
    return run.clock_us += CLOCK_STEP_US;
}
