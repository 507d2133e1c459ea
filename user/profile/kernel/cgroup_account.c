#include "profile/kernel/cgroup_account.h"

const struct schema_field cgroup_account_schema[] = {
    FIELD(cgroup_account, host, "host", SAME_KEY),
    FIELD(cgroup_account, directory, "directory", SAME_KEY),
    FIELD(cgroup_account, id, "id", NULL),
    FIELD(cgroup_account, version, "version", SAME_KEY),
    FIELD(cgroup_account, limit_bytes, "limit_bytes", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(cgroup_account, is_shared, "is_shared", SAME_KEY),
    FIELD(cgroup_account, job_bytes, "job_bytes", SAME_KEY),
    {0},
};

static void cgroup_account_clear(gpointer account)
{
    for (enum cgroup_part part = 0; part < CGROUP_PARTS; part++)
        g_clear_pointer(&((struct cgroup_account *)account)->parts[part], g_array_unref);
}

GArray *cgroup_accounts_new(void)
{
    GArray *list = g_array_new(FALSE, FALSE, sizeof(struct cgroup_account));
    g_array_set_clear_func(list, cgroup_account_clear);
    return list;
}

int64_t cgroup_part_bytes(const struct cgroup_account *account, enum cgroup_part part)
{
    return account->parts[part] ? series_last(account->parts[part])->mean : 0;
}

int64_t cgroup_part_gain(const struct cgroup_account *account, enum cgroup_part part)
{
    return account->parts[part] ? series_gain(account->parts[part]) : 0;
}

void cgroup_accounts_add(GArray *list, const struct cgroup_account *more, int64_t shift_ms,
                         GStringChunk *texts)
{
    for (guint i = 0; i < list->len; i++) {
        struct cgroup_account *known = cgroup_account_at(list, i);
        if (known->id == more->id && g_str_equal(known->host, more->host)) {
            known->job_bytes =
                MIN(known->job_bytes + more->job_bytes, cgroup_part_bytes(known, PART_UNRECLAIMABLE));
            return;
        }
    }
    struct cgroup_account copy = *more;
    schema_keep_texts(cgroup_account_schema, &copy, texts);
    for (enum cgroup_part part = 0; part < CGROUP_PARTS; part++)
        copy.parts[part] = more->parts[part] ? series_shifted(more->parts[part], shift_ms) : NULL;
    g_array_append_val(list, copy);
}

static double fullness(const struct cgroup_account *account)
{
    return (double)cgroup_part_bytes(account, PART_UNRECLAIMABLE) /
           (double)(account->limit_bytes ? account->limit_bytes : INT64_MAX);
}

static int fullest_first(gconstpointer left, gconstpointer right)
{
    return (fullness(left) < fullness(right)) - (fullness(left) > fullness(right));
}

void cgroup_accounts_rank(GArray *list)
{
    g_array_sort(list, fullest_first);
    g_array_set_size(list, MIN(list->len, CGROUP_ACCOUNTS_MAX));
}

void cgroup_accounts_rebase(GArray *list, int64_t from_ms)
{
    for (guint i = 0; i < list->len * CGROUP_PARTS; i++) {
        GArray **series = &cgroup_account_at(list, i / CGROUP_PARTS)->parts[i % CGROUP_PARTS];
        g_autoptr(GArray) whole = *series;
        *series = whole ? series_since(whole, from_ms) : NULL;
    }
}
