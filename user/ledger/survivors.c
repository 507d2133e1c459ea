#include "ledger/survivors.h"

#include <math.h>

#include "base/ranges.h"

/* A survivor has lived for this share of the window. Any other sample is kept from the second age on. */
#define SURVIVOR_AGE_SHARE (1.0 / 3)
#define KEPT_AGE_SECONDS 1.0
/* A stack's new blocks are its normal working set, unless they are this many times what it usually holds. */
#define USUAL_BYTES_FACTOR 3
/* Samples can explain growth if their rate is within this factor of it. */
#define GROWTH_FACTOR 4
#define SURVIVORS_MAX 256
/* A stack has lost its older samples if those of a leak would all be as young only with this chance. */
#define ALL_YOUNG_CHANCE_MAX 0.01

static GArray *list_where(struct live_allocs *const sets[2], bool (*is_wanted)(const struct live_alloc *))
{
    GArray *list = g_array_new(FALSE, FALSE, sizeof(struct survivor));
    for (int set = 0; set < 2; set++) {
        g_autoptr(GPtrArray) all = live_allocs_list(sets[set]);
        for (guint i = 0; i < all->len; i++) {
            if (is_wanted(all->pdata[i]))
                g_array_append_vals(list, &(struct survivor){sets[set], all->pdata[i]}, 1);
        }
    }
    return list;
}

static bool is_new(const struct live_alloc *alloc)
{
    return !alloc->is_carried;
}

static bool is_survivor(const struct live_alloc *alloc)
{
    return alloc->is_survivor;
}

GArray *survivors_list(struct live_allocs *const sets[2])
{
    return list_where(sets, is_survivor);
}

static struct survivor at(const GArray *list, guint index)
{
    return g_array_index(list, struct survivor, index);
}

static double age_of(const struct live_alloc *alloc, const struct survivor_rules *rules)
{
    return (double)(rules->now_ns - MIN(alloc->allocated_ns, rules->now_ns)) / 1e9;
}

static void add_to(GHashTable *sums, gpointer key, uint64_t amount)
{
    g_hash_table_insert(sums, key,
                        GSIZE_TO_POINTER(GPOINTER_TO_SIZE(g_hash_table_lookup(sums, key)) + amount));
}

static double sum_for(GHashTable *sums, gconstpointer key)
{
    return (double)GPOINTER_TO_SIZE(g_hash_table_lookup(sums, key));
}

/*
 * Returns whether the sample's stack holds about as many young blocks as it has always freed again. By
 * Little's law, what it usually holds is the sum of size × lifetime over its freed blocks, divided by the
 * time.
 */
static bool is_usual(const struct live_alloc *alloc, GHashTable *young_bytes,
                     const struct survivor_rules *rules)
{
    struct turnover turnover = ledger_turnover(alloc->account);
    if (age_of(alloc, rules) > turnover.overdue_seconds)
        return false;
    double seconds = fmax(rules->tracked_seconds - turnover.lifetime_seconds, rules->tracked_seconds / 4);
    double seen_share = rules->keeps_only_survivors ? rules->window_seconds / turnover.lifetime_seconds : 1;
    double usual_bytes = turnover.byte_seconds / seconds * fmin(seen_share, 1);
    return sum_for(young_bytes, alloc->account) <= USUAL_BYTES_FACTOR * usual_bytes + (double)alloc->bytes;
}

/* Returns whether a burst has found about as much of the sample's stack as it did while the heap was level.
 */
static bool is_steady(const struct live_alloc *alloc, GHashTable *new_bytes,
                      const struct survivor_rules *rules)
{
    double usual_bytes = ledger_turnover(alloc->account).steady_bytes_per_second * rules->window_seconds;
    return rules->keeps_only_survivors && usual_bytes &&
           sum_for(new_bytes, alloc->account) <= USUAL_BYTES_FACTOR * (usual_bytes + (double)alloc->bytes);
}

/* What a burst has left of one stack. */
struct ages {
    double count, oldest_seconds;
};

static GHashTable *ages_by_account(const GArray *samples, const struct survivor_rules *rules)
{
    GHashTable *all = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    for (guint i = 0; i < samples->len; i++) {
        const struct live_alloc *alloc = at(samples, i).alloc;
        struct ages *ages = g_hash_table_lookup(all, alloc->account);
        if (!ages)
            g_hash_table_insert(all, alloc->account, ages = g_new0(struct ages, 1));
        *ages = (struct ages){ages->count + 1, fmax(ages->oldest_seconds, age_of(alloc, rules))};
    }
    return all;
}

/*
 * Returns whether the sample's stack has freed all that it allocated in the first half of a burst. A queue
 * does that even when it has become slower than it used to be.
 */
static bool frees_oldest_first(const struct live_alloc *alloc, GHashTable *all_ages,
                               const struct survivor_rules *rules)
{
    const struct ages *ages = g_hash_table_lookup(all_ages, alloc->account);
    double share = ages->oldest_seconds / rules->window_seconds;
    return rules->keeps_only_survivors && ledger_turnover(alloc->account).lifetime_seconds && share < 0.5 &&
           pow(share, ages->count) < ALL_YOUNG_CHANCE_MAX;
}

/* The samples are in hash order, so every second one is a random half. Returns the share that is left. */
static double thin(struct live_allocs *const sets[2])
{
    g_autoptr(GArray) survivors = survivors_list(sets);
    guint step = survivors->len / SURVIVORS_MAX + 1;
    for (guint i = 0; i < survivors->len; i++) {
        if (i % step)
            live_allocs_forget(at(survivors, i).set, at(survivors, i).alloc);
    }
    return 1.0 / step;
}

static bool has_own_mapping(const struct live_alloc *alloc, const struct survivor_rules *rules)
{
    return rules->own_mappings && ranges_find(rules->own_mappings, alloc->address);
}

/*
 * Sets `confirmed` in each sample that is not usual for its stack. A cache that has stopped evicting
 * allocates as it always has, so usual samples are marked too if they match a growth that the others fall far
 * short of.
 */
static void mark_unusual(const GArray *samples, const struct survivor_rules *rules, double old_seconds)
{
    g_autoptr(GHashTable) young_bytes = g_hash_table_new(NULL, NULL),
                          new_bytes = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < samples->len; i++) {
        const struct live_alloc *alloc = at(samples, i).alloc;
        add_to(new_bytes, alloc->account, alloc->bytes);
        if (age_of(alloc, rules) <= ledger_turnover(alloc->account).overdue_seconds)
            add_to(young_bytes, alloc->account, alloc->bytes);
    }
    g_autoptr(GHashTable) ages = ages_by_account(samples, rules);
    double growth = rules->growth_bytes_per_second * rules->window_seconds, unusual = 0, usual = 0;
    for (guint i = 0; i < samples->len; i++) {
        struct live_alloc *alloc = at(samples, i).alloc;
        alloc->confirmed = !is_usual(alloc, young_bytes, rules) && !is_steady(alloc, new_bytes, rules) &&
                           !frees_oldest_first(alloc, ages, rules);
        if (age_of(alloc, rules) < old_seconds || has_own_mapping(alloc, rules))
            continue;
        unusual += alloc->confirmed ? (double)alloc->bytes : 0;
        usual += sum_for(new_bytes, alloc->account) <= GROWTH_FACTOR * growth ? (double)alloc->bytes : 0;
    }
    double least = growth * (1 - SURVIVOR_AGE_SHARE) / rules->slowdown / GROWTH_FACTOR;
    for (guint i = 0; i < samples->len && unusual < least && usual >= least; i++)
        at(samples, i).alloc->confirmed |=
            sum_for(new_bytes, at(samples, i).alloc->account) <= GROWTH_FACTOR * growth;
}

struct survivor_choice survivors_choose(struct live_allocs *const sets[2], struct survivor_rules rules)
{
    g_autoptr(GArray) samples = list_where(sets, is_new);
    double survivor_age = SURVIVOR_AGE_SHARE * rules.window_seconds,
           seconds = rules.window_seconds - survivor_age;
    double kept_age = rules.keeps_only_survivors ? survivor_age : fmin(KEPT_AGE_SECONDS, survivor_age);
    mark_unusual(samples, &rules, survivor_age);
    for (guint i = 0; i < samples->len; i++) {
        struct live_alloc *alloc = at(samples, i).alloc;
        double age = age_of(alloc, &rules);
        bool is_unusual = alloc->confirmed;
        struct turnover turnover = ledger_turnover(alloc->account);
        alloc->confirmed = false;
        alloc->has_own_mapping = has_own_mapping(alloc, &rules);
        if (alloc->has_own_mapping || (is_unusual && age >= kept_age && alloc->bytes)) {
            alloc->is_survivor =
                !alloc->has_own_mapping && age >= survivor_age && age <= rules.window_seconds;
            live_allocs_carry(at(samples, i).set, alloc);
            continue;
        }
        /* Otherwise the bursts, which never see a long life end, would make every stack seem to leak. */
        if (!is_unusual && turnover.lifetime_seconds)
            ledger_note_lifetime(alloc->account, alloc->bytes, turnover.lifetime_seconds);
        live_allocs_forget(at(samples, i).set, alloc);
    }
    double share = rules.keeps_only_survivors ? thin(sets) : 1;
    return (struct survivor_choice){share * seconds, kept_age};
}

struct amount survivors_weight(const GArray *survivors)
{
    struct amount sum = {0};
    for (guint i = 0; i < survivors->len; i++) {
        const struct live_alloc *alloc = at(survivors, i).alloc;
        sum.bytes += alloc->bytes;
        sum.variance += pow((double)alloc->bytes, 2) * (1 - alloc->chance);
    }
    return sum;
}

void survivors_share(const GArray *survivors, double bytes, double error_bytes)
{
    g_autoptr(GHashTable) by_line = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < survivors->len; i++)
        add_to(by_line, ledger_line_history(at(survivors, i).alloc->account), at(survivors, i).alloc->bytes);
    double weight = (double)survivors_weight(survivors).bytes, count = survivors->len;
    for (guint i = 0; i < survivors->len; i++) {
        struct live_alloc *alloc = at(survivors, i).alloc;
        double line_weight = sum_for(by_line, ledger_line_history(alloc->account));
        if (!alloc->bytes)
            continue;
        /* The line's share is a binomial estimate. Half a sample each way gives even a share of 1 an error.
         */
        double share = line_weight / weight, smoothed = (share * count + 0.5) / (count + 1);
        double variance =
            bytes * bytes * smoothed * (1 - smoothed) / (count + 1) + pow(share * error_bytes, 2);
        live_allocs_extend(at(survivors, i).set, alloc, bytes / weight,
                           bytes ? variance / line_weight / (double)alloc->bytes : 0);
    }
}

void survivors_note_as_steady(const GArray *survivors, double seconds, double least_bytes_per_second)
{
    g_autoptr(GHashTable) by_account = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < survivors->len; i++)
        add_to(by_account, at(survivors, i).alloc->account, at(survivors, i).alloc->bytes);
    for (guint i = 0; i < survivors->len; i++) {
        struct account *account = at(survivors, i).alloc->account;
        if (sum_for(by_account, account) / seconds > least_bytes_per_second)
            ledger_note_steady_rate(account, sum_for(by_account, account) / seconds);
    }
}
