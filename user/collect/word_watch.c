#include "collect/word_watch.h"

#include "collect/collector_state.h"
#include "collect/lock.h"
#include "proc/mem_reader.h"
#include "proc/pagemap.h"

struct word_watch {
    struct collector *collector;
    struct image *image;
    struct watched_word word;
    struct watch_state state; /* the image's accounts point to it for as long as they exist */
};

/* Returns NULL once the results of the process have been dropped. Their frames may then be gone too. */
static struct image_accounts *accounts_of_watch(const struct word_watch *watch)
{
    const struct job_process *proc = job_find_process(watch->collector->job, watch->image->number);
    return proc ? proc->accounts : NULL;
}

/* Returns a reference, or NULL unless the process runs and is probed. */
static struct image *find_image(struct collector *collector, pid_t pid)
{
    COLLECT_LOCKED();
    const struct job_process *proc = job_find_pid(collector->job, pid);
    return proc && proc->state == IMAGE_RUNNING && proc->probes.cold ? image_ref(proc->image) : NULL;
}

static bool read_if_resident(const struct process *process, uint64_t address, uint64_t *word)
{
    uint8_t flags = 0, wanted = PAGE_IS_RESIDENT | PAGE_IS_ANONYMOUS;
    pagemap_flags(process, NULL, address, 1, &flags);
    return (flags & wanted) == wanted && process_read(process, address, word, sizeof(*word));
}

static bool read_in_image(const struct image *image, struct watched_word word, int64_t *value)
{
    uint64_t guard = 0, contents = 0;
    bool is_valid = image && process_await_safe_reading(image->process, 0) &&
                    read_if_resident(image->process, word.address, &contents) &&
                    (!word.guard_address || read_if_resident(image->process, word.guard_address, &guard)) &&
                    guard == word.guard_value;
    *value = word.meaning == WORD_IS_SHORT_LENGTH ? (int64_t)(uint32_t)contents : (int64_t)contents;
    return is_valid && (word.meaning == WORD_IS_VARIABLE || (uint64_t)*value < USER_ADDRESS_END);
}

bool word_read(struct collector *collector, pid_t pid, struct watched_word word, int64_t *value)
{
    struct image *image = find_image(collector, pid);
    bool is_read = read_in_image(image, word, value);
    image_free(image);
    return is_read;
}

struct word_watch *word_watch_start(struct collector *collector, pid_t pid, struct watched_word word,
                                    GError **error)
{
    struct image *image = find_image(collector, pid);
    int64_t value;
    if (!read_in_image(image, word, &value)) {
        image_free(image);
        fail_as(error, ERROR_NO_PROCESS, "it has been freed or moved since the scan");
        return NULL;
    }
    struct word_watch *watch = g_new(struct word_watch, 1);
    *watch = (struct word_watch){
        collector, image, word, {word.address, .log = store_log_new(word.meaning, value)}};
    /* The accounts must know the address before the first event can come. */
    {
        COLLECT_LOCKED();
        event_thread_consume(collector->events);
        struct image_accounts *accounts = accounts_of_watch(watch);
        if (accounts)
            g_ptr_array_add(accounts->watches, &watch->state);
    }
    struct watchpoint *watchpoint =
        watchpoint_arm(collector->context.bpf, image, word.address,
                       (struct watchpoint_record){word.guard_address, word.guard_value, 0}, error);
    if (!watchpoint) {
        word_watch_free(watch);
        return NULL;
    }
    COLLECT_LOCKED();
    watch->state.watchpoint = watchpoint;
    if (watch->state.has_ended)
        watchpoint_disable(watchpoint);
    return watch;
}

void word_watch_free(struct word_watch *watch)
{
    if (!watch)
        return;
    {
        COLLECT_LOCKED();
        struct image_accounts *accounts = accounts_of_watch(watch);
        if (accounts)
            g_ptr_array_remove(accounts->watches, &watch->state);
    }
    watchpoint_free(watch->state.watchpoint);
    store_log_free(watch->state.log);
    image_free(watch->image);
    g_free(watch);
}

bool word_watch_has_ended(const struct word_watch *watch)
{
    COLLECT_LOCKED();
    const struct job_process *proc = job_find_process(watch->collector->job, watch->image->number);
    return watch->state.has_ended || !proc || proc->state != IMAGE_RUNNING;
}

static struct keeping_line line_of_culprit(const struct word_watch *watch, struct store_culprit culprit,
                                           GStringChunk *texts)
{
    if (!culprit.frame)
        return (struct keeping_line){.outcome = KEEPING_NO_STORE};
    g_autofree char *source = linecache_await_text(watch->collector->linecache, culprit.frame);
    struct source_line line = source_line_copy(source_line_of(culprit.frame, source), texts);
    return (struct keeping_line){source_line_is_users(&line) ? KEEPING_FOUND : KEEPING_IN_LIBRARY, line,
                                 culprit.share};
}

static uint32_t stores_begun(const struct word_watch *watch)
{
    COLLECT_LOCKED();
    event_thread_consume(watch->collector->events);
    return store_log_begun(watch->state.log);
}

/* No later trap shows the value of the latest store. The word has it, unless another store has begun. */
static void finish_latest_store(const struct word_watch *watch)
{
    uint32_t begun = stores_begun(watch);
    int64_t value;
    if (!read_in_image(watch->image, watch->word, &value))
        return;
    COLLECT_LOCKED();
    event_thread_consume(watch->collector->events);
    if (!watch->state.has_ended && accounts_of_watch(watch) && store_log_begun(watch->state.log) == begun)
        store_log_finish(watch->state.log, value);
}

struct storing_lines word_watch_result(const struct word_watch *watch, GStringChunk *texts)
{
    if (WATCHPOINT_TRAPS_EARLY)
        finish_latest_store(watch);
    struct store_culprit first = {0}, second = {0};
    {
        COLLECT_LOCKED();
        event_thread_consume(watch->collector->events);
        if (accounts_of_watch(watch))
            first = store_log_culprit(watch->state.log, NULL);
        if (first.frame)
            second = store_log_culprit(watch->state.log, first.frame);
    }
    /* Only the main thread collects garbage, so the frames are still there. */
    return (struct storing_lines){line_of_culprit(watch, first, texts),
                                  line_of_culprit(watch, second, texts)};
}
