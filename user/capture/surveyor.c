#include "capture/surveyor.h"

#include "python/pools.h"
#include "target/glibc_heap.h"
#include "target/pagemap.h"

#define TRIES_TO_SETTLE 3
#define READERS_MAX 4

struct surveyor {
    struct drain *drain;
    struct job *job;
    const struct member_tools *tools;
    uint64_t baseline_bytes;
    struct balance balance;
    gint64 surveyed_us, cost_us;
};

/* One process, read while the drain goes on. */
struct subject {
    struct image *image;
    bool is_python;
    uint64_t main_arena;
    uint32_t level;
    struct residency *found;
    bool has_all_chunks;
    uint64_t kernel_bytes;
};

struct surveyor *surveyor_new(struct drain *drain, struct job *job, const struct member_tools *tools)
{
    struct surveyor *surveyor = g_new(struct surveyor, 1);
    *surveyor = (struct surveyor){drain, job, tools, .baseline_bytes = 0};
    return surveyor;
}

void surveyor_free(struct surveyor *surveyor)
{
    g_free(surveyor);
}

static void subject_clear(gpointer pointer)
{
    struct subject *subject = pointer;
    residency_free(subject->found);
    image_free(subject->image);
}

/* The list is made and freed while the drain is paused. */
static GArray *list_subjects(const struct surveyor *surveyor, bool begins_survey)
{
    GArray *subjects = g_array_new(FALSE, FALSE, sizeof(struct subject));
    g_array_set_clear_func(subjects, subject_clear);
    const GPtrArray *members = job_members(surveyor->job);
    for (guint i = 0; i < members->len; i++) {
        const struct member *member = members->pdata[i];
        const struct program *program = member->image->program;
        if (member->state != IMAGE_RUNNING)
            continue;
        struct subject subject = {image_share(member->image), program != NULL,
                                  program ? program->main_arena : 0,
                                  .level = recorder_page_level(surveyor->tools->recorder)};
        g_array_append_val(subjects, subject);
        if (begins_survey)
            space_begin_survey(member->books->space);
    }
    return subjects;
}

static void read_pages(gpointer pointer, gpointer unused G_GNUC_UNUSED)
{
    struct subject *subject = pointer;
    const struct process *process = subject->image->process;
    subject->found = pagemap_survey(process, subject->level);
    if (!subject->found)
        return;
    subject->has_all_chunks = glibc_heap_survey(process, subject->main_arena, subject->found);
    if (subject->is_python)
        pools_survey(process, subject->found);
}

static void read_kernel_bytes(gpointer pointer, gpointer unused G_GNUC_UNUSED)
{
    struct subject *subject = pointer;
    subject->kernel_bytes = pagemap_kernel_bytes(subject->image->process);
}

/* The eldest last: it is mostly the busiest, so its figures should be the freshest. */
static void read_all(GArray *subjects, GFunc read, bool is_urgent)
{
    GThreadPool *readers =
        is_urgent && subjects->len > 1
            ? g_thread_pool_new(read, NULL, (gint)MIN(g_get_num_processors(), READERS_MAX), FALSE, NULL)
            : NULL;
    for (guint i = subjects->len; i > 0; i--) {
        struct subject *subject = &g_array_index(subjects, struct subject, i - 1);
        if (readers)
            g_thread_pool_push(readers, subject, NULL);
        else
            read(subject, NULL);
    }
    if (readers)
        g_thread_pool_free(readers, FALSE, TRUE);
}

static uint64_t sum_kernel_bytes(const GArray *subjects)
{
    uint64_t bytes = 0;
    for (guint i = 0; i < subjects->len; i++)
        bytes += g_array_index(subjects, struct subject, i).kernel_bytes;
    return bytes;
}

static void apply(struct surveyor *surveyor, const GArray *subjects, bool is_baseline)
{
    g_autoptr(GHashTable) frames = survey_frames_new();
    for (guint i = 0; i < subjects->len; i++) {
        const struct subject *subject = &g_array_index(subjects, struct subject, i);
        const struct member *member = job_member(surveyor->job, subject->image->number);
        if (!subject->found || !member || member->state != IMAGE_RUNNING)
            continue;
        space_apply_survey(member->books->space, subject->found, frames, is_baseline);
        if (!subject->has_all_chunks)
            notices_warn_once(
                surveyor->tools->notices,
                "glibc has more free chunks than are read, so the smallest count as unexplained");
    }
    surveyor->balance = recorder_take_census(surveyor->tools->recorder);
}

static void note_time(struct surveyor *surveyor, gint64 started_us)
{
    surveyor->surveyed_us = g_get_monotonic_time();
    surveyor->cost_us = surveyor->surveyed_us - started_us;
}

void surveyor_take_baseline(struct surveyor *surveyor)
{
    gint64 started_us = g_get_monotonic_time();
    g_autoptr(GArray) subjects = list_subjects(surveyor, true);
    read_all(subjects, read_pages, true);
    read_all(subjects, read_kernel_bytes, true);
    surveyor->baseline_bytes = sum_kernel_bytes(subjects);
    apply(surveyor, subjects, true);
    note_time(surveyor, started_us);
}

static bool any_is_exiting(const struct job *job)
{
    const GPtrArray *members = job_members(job);
    for (guint i = 0; i < members->len; i++) {
        if (((const struct member *)members->pdata[i])->state == IMAGE_EXITING)
            return true;
    }
    return false;
}

/* Called while paused, and returns so. Shares of pages add up only over processes that stay the same. */
static bool add_up_kernel_bytes(struct surveyor *surveyor, uint64_t *bytes, bool is_urgent)
{
    drain_consume(surveyor->drain);
    uint64_t changes = job_status(surveyor->job).changes;
    g_autoptr(GArray) subjects = list_subjects(surveyor, false);
    drain_resume(surveyor->drain);
    read_all(subjects, read_kernel_bytes, is_urgent);
    drain_pause(surveyor->drain);
    drain_consume(surveyor->drain);
    *bytes = sum_kernel_bytes(subjects);
    return changes == job_status(surveyor->job).changes && !any_is_exiting(surveyor->job);
}

static bool is_frozen(const struct surveyor *surveyor)
{
    return job_status(surveyor->job).ending != IMAGE_RUNNING;
}

static void survey_while_paused(struct surveyor *surveyor, bool is_urgent)
{
    gint64 started_us = g_get_monotonic_time();
    g_autoptr(GArray) subjects = list_subjects(surveyor, true);
    drain_resume(surveyor->drain);
    read_all(subjects, read_pages, is_urgent);
    drain_pause(surveyor->drain);
    drain_catch_up(surveyor->drain, false);

    uint64_t kernel_bytes = 0;
    bool is_settled = false;
    for (int tries = 0; tries < TRIES_TO_SETTLE && !is_settled; tries++)
        is_settled = add_up_kernel_bytes(surveyor, &kernel_bytes, is_urgent);
    if (is_frozen(surveyor))
        return;
    apply(surveyor, subjects, false);
    surveyor->balance.kernel_growth = (int64_t)(kernel_bytes - surveyor->baseline_bytes);
    surveyor->balance.is_unsettled = !is_settled;
    note_time(surveyor, started_us);
}

void surveyor_survey(struct surveyor *surveyor, unsigned rest_factor)
{
    if (g_get_monotonic_time() - surveyor->surveyed_us < rest_factor * surveyor->cost_us)
        return;
    drain_pause(surveyor->drain);
    drain_consume(surveyor->drain);
    if (!is_frozen(surveyor))
        survey_while_paused(surveyor, rest_factor == 0);
    drain_resume(surveyor->drain);
}

struct balance surveyor_balance(const struct surveyor *surveyor, gint64 now_us)
{
    struct balance balance = surveyor->balance;
    balance.age_seconds = (double)(now_us - surveyor->surveyed_us) / G_USEC_PER_SEC;
    return balance;
}
