#include "capture/page_poller.h"

#include "ledger/job_size.h"
#include "python/pools.h"
#include "malloc/glibc_heap.h"
#include "proc/pagemap.h"

#define READERS_MAX 4
/* A survey for a snapshot is taken again, within these limits, if the job did not hold still for it. */
#define TRIES_MAX 4
static const gint64 trying_us[] = {
    [SURVEY_INTERVAL] = G_USEC_PER_SEC / 20, [SURVEY_NOW] = G_USEC_PER_SEC * 8 / 10};
#define STILL_BYTES (4U << 20)
#define STILL_PARTS 256

/* How many times its own length must pass after a survey. */
static const unsigned rest_factors[] = {[SURVEY_ROUTINE] = 30, [SURVEY_INTERVAL] = 4, [SURVEY_NOW] = 0};

/* A short watch needs several surveys too, or it can give no verdict on what only they measure. */
#define EAGER_US (60LL * G_USEC_PER_SEC)
#define EAGER_REST_FACTOR 10
/* Continuous mode has time, and a survey with each snapshot. A job that swells may be about to be killed. */
#define PATIENT_REST_FACTOR 300
#define SWELLING_PARTS 5

/* How long a survey waits for a process that is about to run out of memory, before it is given up. */
static const gint64 timeouts_us[SURVEY_NOW + 1] = {[SURVEY_NOW] = G_USEC_PER_SEC};
#define HELD_OFF_REST_FACTOR 10
#define BASELINE_TIMEOUT_US (3LL * G_USEC_PER_SEC)

struct surveyor {
    struct drain *drain;
    struct job *job;
    const struct member_tools *tools;
    bool is_continuous;
    struct job_size baseline;
    struct balance balance;
    gint64 surveyed_us; /* 0 until the baseline is taken */
    gint64 baseline_us, cost_us, weighed_us;
    gint64 retry_us;         /* the earliest for a routine survey, after one that was given up */
    uint64_t resident_bytes; /* at the last survey, with shared pages in each process */
};

/* One process, read while the drain goes on. */
struct subject {
    struct image *image;
    struct main_arena main_arena;
    uint32_t pool_bytes;
    struct range gate_state;
    struct residency *found;
    bool has_all_chunks;
    uint64_t resident_bytes;
    uint64_t moved_bytes; /* how far its resident size changed meanwhile */
};

/* All processes, read once. */
struct survey {
    struct surveyor *surveyor;
    GArray *subjects;
    struct survey_request request;
    _Atomic bool is_held_off;
};

struct surveyor *surveyor_new(struct drain *drain, struct job *job, const struct member_tools *tools,
                              bool is_continuous)
{
    struct surveyor *surveyor = g_new(struct surveyor, 1);
    *surveyor = (struct surveyor){drain, job, tools, .is_continuous = is_continuous};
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
static GArray *list_subjects(const struct surveyor *surveyor)
{
    GArray *subjects = g_array_new(FALSE, FALSE, sizeof(struct subject));
    g_array_set_clear_func(subjects, subject_clear);
    const GPtrArray *members = job_members(surveyor->job);
    for (guint i = 0; i < members->len; i++) {
        const struct member *member = members->pdata[i];
        const struct program *program = member->image->program;
        if (member->state != IMAGE_RUNNING)
            continue;
        struct subject subject = {image_share(member->image),
                                  program ? program->main_arena : (struct main_arena){0}, .found = NULL};
        /* Pools that nothing reports on are left to be charged as pages. */
        if (program &&
            (member->probes.gate ? gate_facts(member->probes.gate).sees_objects : program->sites->sees_pools))
            subject.pool_bytes = program->python.layout->frames.pool_bytes;
        if (member->probes.gate)
            subject.gate_state = gate_facts(member->probes.gate).state;
        g_array_append_val(subjects, subject);
    }
    return subjects;
}

static struct survey *survey_new(struct surveyor *surveyor, gint64 timeout_us)
{
    struct survey *survey = g_new0(struct survey, 1);
    survey->surveyor = surveyor;
    survey->subjects = list_subjects(surveyor);
    survey->request = (struct survey_request){recorder_page_level(surveyor->tools->recorder), 0, timeout_us,
                                              page_set_new(), page_set_new()};
    return survey;
}

static void survey_free(struct survey *survey)
{
    page_set_free(survey->request.file_pages);
    page_set_free(survey->request.other_pages);
    g_array_unref(survey->subjects);
    g_free(survey);
}
DEFINE_SCOPED(survey)

/* While paused. NULL if the process has ended. */
static struct space *space_of(const struct surveyor *surveyor, const struct subject *subject)
{
    const struct member *member = job_member(surveyor->job, subject->image->number);
    return member && member->state == IMAGE_RUNNING ? member->books->space : NULL;
}

static void begin_reading(const struct surveyor *surveyor, const struct subject *subject)
{
    drain_pause(surveyor->drain);
    drain_consume(surveyor->drain);
    struct space *space = space_of(surveyor, subject);
    if (space)
        space_begin_survey(space);
    drain_resume(surveyor->drain);
}

/* They are the profiler's doing, and no line's. */
static void leave_out_gate(GArray *pages, struct range state)
{
    guint first = 0, count = 0;
    for (guint i = 0; i < pages->len; i++) {
        uint64_t address = g_array_index(pages, struct resident_page, i).address;
        first += address < state.start;
        count += address >= state.start && address < state.end;
    }
    g_array_remove_range(pages, first, count);
}

static void read_subject(gpointer pointer, gpointer context)
{
    struct survey *survey = context;
    struct subject *subject = pointer;
    const struct process *process = subject->image->process;
    if (survey->is_held_off)
        return;
    if (survey->surveyor->surveyed_us)
        begin_reading(survey->surveyor, subject);
    uint64_t resident_before = process_resident_bytes(process);
    struct survey_request request = survey->request;
    request.pool_bytes = subject->pool_bytes;
    subject->found = pagemap_survey(process, request);
    if (!subject->found)
        return;
    leave_out_gate(subject->found->pages, subject->gate_state);
    subject->has_all_chunks = glibc_heap_survey(process, subject->main_arena, subject->found);
    pools_survey(process, subject->found);
    if (subject->found->is_held_off) {
        survey->is_held_off = true;
        return;
    }
    subject->resident_bytes = process_resident_bytes(process);
    subject->moved_bytes = llabs((long long)(subject->resident_bytes - resident_before));
    if (!process_has_memory(process))
        g_clear_pointer(&subject->found, residency_free);
}

/* The eldest last: it is mostly the busiest, so its figures should be the freshest. */
static void read_all(struct survey *survey, bool is_urgent)
{
    GArray *subjects = survey->subjects;
    gint threads = (gint)MIN(g_get_num_processors(), READERS_MAX);
    GThreadPool *readers = is_urgent && subjects->len > READERS_MAX
                               ? g_thread_pool_new(read_subject, survey, threads, FALSE, NULL)
                               : NULL;
    for (guint i = subjects->len; i > 0; i--) {
        struct subject *subject = &g_array_index(subjects, struct subject, i - 1);
        if (readers)
            g_thread_pool_push(readers, subject, NULL);
        else
            read_subject(subject, survey);
    }
    if (readers)
        g_thread_pool_free(readers, FALSE, TRUE);
}

static struct job_size apply(const struct survey *survey)
{
    struct surveyor *surveyor = survey->surveyor;
    g_autoptr(GHashTable) frames = survey_frames_new();
    g_autoptr(GArray) sizes = g_array_new(FALSE, FALSE, sizeof(struct process_size));
    g_autoptr(GPtrArray) members = g_ptr_array_new();
    surveyor->resident_bytes = 0;
    for (guint i = 0; i < survey->subjects->len; i++) {
        const struct subject *subject = &g_array_index(survey->subjects, struct subject, i);
        struct space *space = space_of(surveyor, subject);
        if (!subject->found || !space)
            continue;
        space_apply_survey(space, subject->found, frames, !surveyor->surveyed_us);
        surveyor->resident_bytes += subject->resident_bytes;
        bool is_new = (gint64)subject->image->start.time_ns / 1000 > surveyor->baseline_us;
        g_array_append_vals(sizes, &(struct process_size){subject->found, is_new, 0}, 1);
        g_ptr_array_add(members, job_member(surveyor->job, subject->image->number));
        if (!subject->has_all_chunks)
            notices_warn_once(
                surveyor->tools->notices,
                "glibc has more free chunks than are read, so the smallest count as unexplained");
    }
    struct job_size size = job_size_measure(sizes, survey->request.file_pages, survey->request.other_pages,
                                            survey->request.level);
    for (guint i = 0; i < members->len; i++)
        ((struct member *)members->pdata[i])->resident_bytes =
            g_array_index(sizes, struct process_size, i).share_bytes;
    surveyor->balance = recorder_take_census(surveyor->tools->recorder);
    surveyor->surveyed_us = g_get_monotonic_time();
    return size;
}

bool surveyor_take_baseline(struct surveyor *surveyor, GError **error)
{
    surveyor->baseline_us = g_get_monotonic_time();
    scoped(survey) survey = survey_new(surveyor, BASELINE_TIMEOUT_US);
    read_all(survey, true);
    if (survey->is_held_off)
        return fail(error, NEAR_LIMIT_REFUSAL);
    surveyor->baseline = apply(survey);
    surveyor->cost_us = surveyor->surveyed_us - surveyor->baseline_us;
    return true;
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

static bool held_still(const GArray *subjects)
{
    uint64_t total = 0, moved = 0;
    for (guint i = 0; i < subjects->len; i++) {
        const struct subject *subject = &g_array_index(subjects, struct subject, i);
        total += subject->resident_bytes;
        moved += subject->moved_bytes;
    }
    return moved <= MAX(total / STILL_PARTS, STILL_BYTES);
}

/* The findings of a process that has gone are on show, and the kernel's figure must match them. */
static bool stands_still(struct job_status status)
{
    return status.ending != IMAGE_RUNNING || status.has_victims;
}

/* While paused. Returns whether another try would be no better. */
static bool survey_once(struct surveyor *surveyor, enum survey_need need)
{
    drain_recover(surveyor->drain);
    struct job_status before = job_status(surveyor->job);
    if (stands_still(before))
        return true;
    gint64 started_us = g_get_monotonic_time();
    bool began_settled = !any_is_exiting(surveyor->job);
    scoped(survey) survey = survey_new(surveyor, timeouts_us[need]);
    drain_resume(surveyor->drain);
    read_all(survey, need == SURVEY_NOW);
    drain_pause(surveyor->drain);
    /* A block that was unmapped unseen meanwhile would leave its pages to be counted as no block's. */
    bool is_spoilt = drain_recover(surveyor->drain) && need != SURVEY_NOW;
    struct job_status after = job_status(surveyor->job);
    if (survey->is_held_off || is_spoilt)
        surveyor->retry_us =
            g_get_monotonic_time() + HELD_OFF_REST_FACTOR * (g_get_monotonic_time() - started_us);
    if (stands_still(after) || survey->is_held_off || is_spoilt)
        return true;

    recorder_poll_pools(surveyor->tools->recorder);
    struct job_size size = apply(survey);
    surveyor->cost_us = surveyor->surveyed_us - started_us;
    job_size_compare(&surveyor->balance, size, surveyor->baseline,
                     recorder_ended_memory(surveyor->tools->recorder));
    /* The pages add up only over processes that stay the same. */
    surveyor->balance.is_unsettled = !began_settled || after.changes != before.changes;
    if (!surveyor->balance.is_unsettled)
        history_note_balance(recorder_history(surveyor->tools->recorder), &surveyor->balance,
                             started_us * 1000);
    return !surveyor->balance.is_unsettled && held_still(survey->subjects);
}

static bool has_swollen(const struct surveyor *surveyor)
{
    uint64_t bytes = 0;
    drain_pause(surveyor->drain);
    const GPtrArray *members = job_members(surveyor->job);
    for (guint i = 0; i < members->len; i++)
        bytes += process_resident_bytes(((const struct member *)members->pdata[i])->image->process);
    drain_resume(surveyor->drain);
    return bytes > surveyor->resident_bytes + surveyor->resident_bytes / SWELLING_PARTS;
}

static bool is_due(struct surveyor *surveyor, enum survey_need need, gint64 now_us)
{
    gint64 rested_us = now_us - surveyor->surveyed_us;
    unsigned factor =
        MIN(rest_factors[need], now_us - surveyor->baseline_us < EAGER_US ? EAGER_REST_FACTOR : G_MAXUINT);
    if (rested_us < factor * surveyor->cost_us || (need == SURVEY_ROUTINE && now_us < surveyor->retry_us))
        return false;
    if (need != SURVEY_ROUTINE || !surveyor->is_continuous ||
        rested_us >= PATIENT_REST_FACTOR * surveyor->cost_us)
        return true;
    if (now_us - surveyor->weighed_us < EAGER_REST_FACTOR * surveyor->cost_us)
        return false;
    surveyor->weighed_us = now_us;
    return has_swollen(surveyor);
}

void surveyor_survey(struct surveyor *surveyor, enum survey_need need)
{
    gint64 started_us = g_get_monotonic_time();
    if (!is_due(surveyor, need, started_us))
        return;
    drain_pause(surveyor->drain);
    for (int tries = 1; !survey_once(surveyor, need); tries++) {
        if (tries == TRIES_MAX || g_get_monotonic_time() - started_us >= trying_us[need])
            break;
    }
    drain_resume(surveyor->drain);
}

uint64_t surveyor_baseline_bytes(const struct surveyor *surveyor)
{
    return surveyor->baseline.bytes;
}

struct balance surveyor_balance(const struct surveyor *surveyor, gint64 now_us)
{
    struct balance balance = surveyor->balance;
    balance.age_seconds = (double)(now_us - surveyor->surveyed_us) / G_USEC_PER_SEC;
    return balance;
}
