/* The field tables: every row is recorded, read, reported and merged as its columns say. */
#include "../unit.h"

#include "profile/difference.h"
#include "profile/merge.h"
#include "recording/fields.h"
#include "recording/metadata.h"
#include "report/json.h"
#include "report/schema_json.h"

#define SEEDS 20

static const struct schema_field *const schemas[] = {
    snapshot_schema,   process_schema,     oom_kill_schema,  line_stats_schema,
    finding_schema,    line_holder_schema, holder_schema,    scan_schema,
    gpu_device_schema, gpu_failure_schema, gpu_stats_schema,
};

/* Has room for the struct of any schema. */
union any_struct {
    struct snapshot snapshot;
    struct timeline timeline;
    struct holder holder;
    struct scan_stats scan;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names of variables and types. */
#define FOR_EACH_SCHEMA(schema)                                                                              \
    for (const struct schema_field *const *schema = schemas; schema < schemas + G_N_ELEMENTS(schemas);       \
         schema++)
#define FOR_EACH_FIELD(field, schema) for (const struct schema_field *field = (schema); field->key; field++)
#define VALUE(type, field, owner) (*(type *)field_address(field, owner))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Gives each field a random value that is not its default. The texts are interned. */
static void fill(const struct schema_field *schema, void *owner, guint32 seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    FOR_EACH_FIELD(field, schema)
    {
        double number = g_rand_double_range(random, 2, 1e12);
        g_autofree char *text = g_strdup_printf("\"é\" %f", number);
        if (field->type == FIELD_INTEGER)
            VALUE(int64_t, field, owner) = (int64_t)number;
        else if (field->type == FIELD_REAL)
            VALUE(double, field, owner) = number;
        else if (field->type == FIELD_FLAG)
            VALUE(bool, field, owner) = !field->default_value;
        else
            VALUE(const char *, field, owner) = g_intern_string(text);
    }
}

static bool is_equal(const struct schema_field *field, const void *a, const void *b)
{
    switch (field->type) {
    case FIELD_INTEGER:
        return VALUE(int64_t, field, a) == VALUE(int64_t, field, b);
    case FIELD_REAL:
        return VALUE(double, field, a) == VALUE(double, field, b);
    case FIELD_FLAG:
        return VALUE(bool, field, a) == VALUE(bool, field, b);
    default:
        return g_str_equal(VALUE(const char *, field, a), VALUE(const char *, field, b));
    }
}

static void assert_equal_fields(const struct schema_field *schema, const void *a, const void *b)
{
    FOR_EACH_FIELD(field, schema)
    {
        assert_string_equal(is_equal(field, a, b) ? "" : field->key, "");
    }
}

/* Goes through text, as a recording does. */
static json_object *recorded(const struct schema_field *schema, const void *owner)
{
    g_autoptr(json_object) object = json_object_new_object();
    write_fields(object, schema, owner);
    return json_tokener_parse(json_compact(object));
}

/* Returns a snapshot that has a struct of every schema, each filled from the seed. */
static struct snapshot *seeded_snapshot(const struct frame *frame, guint32 seed)
{
    struct snapshot *snapshot = snapshot_new(), *gpu = snapshot->gpu = snapshot_new();
    fill(snapshot_schema, snapshot, seed);
    fill(snapshot_schema, gpu, seed + 100);
    fill(gpu_stats_schema, &gpu->gpu_stats, seed + 200);
    fill(gpu_device_schema, &gpu->gpu_stats.devices[1], seed + 300);
    fill(gpu_failure_schema, &gpu->gpu_stats.failure, seed + 400);
    gpu->gpu_stats.failure.frame = frame;
    fill(oom_kill_schema, &snapshot->kill, seed + 500);
    fill(process_schema, &snapshot->kill.victim, seed + 600);
    g_array_append_val(snapshot->processes, snapshot->kill.victim);

    struct timeline line = {{frame, KIND_MALLOC}, series_new(0, 1), .finding.verdict = VERDICT_GROWING};
    fill(line_stats_schema, &line.stats, seed + 700);
    fill(finding_schema, &line.finding, seed + 800);
    fill(line_holder_schema, &line, seed + 900);
    g_array_append_val(snapshot->timelines, line);

    snapshot->holders = holders_new();
    snapshot->holders->times = series_new(0, 0);
    fill(scan_schema, &snapshot->holders->stats, seed + 1000);
    struct holder holder = {0};
    fill(holder_schema, &holder, seed + 1100);
    holders_add(snapshot->holders, &holder);
    assert_equal_fields(holder_schema, snapshot->holders->all->pdata[0], &holder);
    return snapshot;
}

static const struct frame a_frame = {"step", "/src/train.py", "train.py", .line = 7};

TEST(every_row_survives_a_recording)
{
    g_autoptr(GPtrArray) frames = g_ptr_array_new();
    g_autoptr(GHashTable) ids = g_hash_table_new(NULL, NULL);
    g_ptr_array_add(frames, (gpointer)&a_frame);
    g_hash_table_insert(ids, (gpointer)&a_frame, GUINT_TO_POINTER(1));
    for (guint32 seed = 0; seed < SEEDS; seed++) {
        scoped(snapshot) a = seeded_snapshot(&a_frame, seed);
        g_autofree char *text = metadata_write(a, frames, ids);
        g_autoptr(json_object) metadata = metadata_parse(text, NULL);
        scoped(snapshot) b = metadata_new_snapshot(metadata);
        assert_true(metadata_read(metadata, frames, b));

        assert_equal_fields(snapshot_schema, a, b);
        assert_equal_fields(snapshot_schema, a->gpu, b->gpu);
        const struct gpu_stats *gpu_a = &a->gpu->gpu_stats, *gpu_b = &b->gpu->gpu_stats;
        assert_equal_fields(gpu_stats_schema, gpu_a, gpu_b);
        assert_equal_fields(gpu_device_schema, &gpu_a->devices[1], &gpu_b->devices[1]);
        assert_equal_fields(gpu_failure_schema, &gpu_a->failure, &gpu_b->failure);
        assert_equal_fields(oom_kill_schema, &a->kill, &b->kill);
        assert_equal_fields(process_schema, &a->kill.victim, &b->kill.victim);
        assert_equal_fields(process_schema, snapshot_process(a, 0), snapshot_process(b, 0));
        const struct timeline *line_a = snapshot_timeline(a, 0), *line_b = snapshot_timeline(b, 0);
        assert_equal_fields(line_stats_schema, &line_a->stats, &line_b->stats);
        assert_equal_fields(finding_schema, &line_a->finding, &line_b->finding);
        assert_equal_fields(line_holder_schema, line_a, line_b);
        assert_equal_fields(scan_schema, &a->holders->stats, &b->holders->stats);
        assert_equal_fields(holder_schema, a->holders->all->pdata[0], b->holders->all->pdata[0]);
    }
}

TEST(no_two_rows_share_a_key_or_a_member)
{
    FOR_EACH_SCHEMA(schema)
    {
        FOR_EACH_FIELD(field, *schema)
        {
            FOR_EACH_FIELD(other, field + 1)
            {
                assert_string_not_equal(field->key, other->key);
                assert_int_not_equal(field->offset, other->offset);
            }
        }
    }
}

static bool has_default(const struct schema_field *field, const void *owner)
{
    switch (field->type) {
    case FIELD_INTEGER:
        return VALUE(int64_t, field, owner) == field->default_value;
    case FIELD_REAL:
        return VALUE(double, field, owner) == (double)field->default_value;
    case FIELD_FLAG:
        return VALUE(bool, field, owner) == field->default_value;
    default:
        return g_str_equal(VALUE(const char *, field, owner), "");
    }
}

TEST(a_missing_key_reads_as_its_default_and_leaves_the_others)
{
    scoped(snapshot) texts = snapshot_new();
    FOR_EACH_SCHEMA(schema)
    {
        FOR_EACH_FIELD(missing, *schema)
        {
            union any_struct written, read;
            fill(*schema, &written, 1);
            fill(*schema, &read, 2);
            g_autoptr(json_object) object = recorded(*schema, &written);
            json_object_object_del(object, missing->key);
            assert_true(read_fields(object, *schema, &read, texts));
            FOR_EACH_FIELD(field, *schema)
            {
                assert_true(field == missing ? has_default(field, &read) : is_equal(field, &read, &written));
            }
        }
    }
    g_autoptr(json_object) empty = json_object_new_object();
    struct process_info process;
    assert_true(read_fields(empty, process_schema, &process, texts));
    assert_int_equal(process.rank, NO_RANK);
}

TEST(an_unknown_key_is_ignored)
{
    scoped(snapshot) texts = snapshot_new();
    FOR_EACH_SCHEMA(schema)
    {
        union any_struct written, read;
        fill(*schema, &written, 1);
        g_autoptr(json_object) object = recorded(*schema, &written);
        json_add_integer(object, "from_a_later_release", 1);
        json_add_array(json_add_object(object, "also_from_it"), "list");
        assert_true(read_fields(object, *schema, &read, texts));
        assert_equal_fields(*schema, &written, &read);
    }
}

TEST(a_value_of_the_wrong_type_or_out_of_range_is_an_error)
{
    static const struct {
        const char *json;
        unsigned valid_for; /* a bit for each field type */
    } values[] = {
        {"[null]", 0},
        {"[[]]", 0},
        {"[{}]", 0},
        {"[1e300]", 0},
        {"[-0.5]", 0},
        {"[NaN]", 0},
        {"[\"7\"]", 1 << FIELD_TEXT},
        {"[true]", 1 << FIELD_FLAG},
        {"[0.5]", 1 << FIELD_REAL},
        {"[4503599627370497]", 1 << FIELD_REAL},
        {"[-7]", 1 << FIELD_INTEGER},
        {"[7]", 1 << FIELD_INTEGER | 1 << FIELD_REAL},
    };
    scoped(snapshot) texts = snapshot_new();
    union any_struct read;
    for (size_t i = 0; i < G_N_ELEMENTS(values); i++) {
        g_autoptr(json_object) list = json_tokener_parse(values[i].json);
        FOR_EACH_SCHEMA(schema)
        {
            assert_false(read_fields(list, *schema, &read, texts));
            FOR_EACH_FIELD(field, *schema)
            {
                g_autoptr(json_object) object = json_object_new_object();
                json_object_object_add(object, field->key,
                                       json_object_get(json_object_array_get_idx(list, 0)));
                assert_int_equal(read_fields(object, *schema, &read, texts),
                                 values[i].valid_for >> field->type & 1);
            }
        }
    }
}

struct example {
    int64_t sum, max, untouched;
    double real_sum, real_max, error;
    bool any, all;
    const char *same, *different;
};

static const struct schema_field example_schema[] = {
    FIELD(example, sum, "sum", SAME_KEY, MERGE_SUM, BASE_SUBTRACT),
    FIELD(example, max, "max", "nested.most", MERGE_MAX, BASE_SUBTRACT_TO_ZERO),
    FIELD(example, untouched, "untouched", NULL),
    FIELD(example, real_sum, "real_sum", SAME_KEY, MERGE_SUM, BASE_SUBTRACT_TO_ZERO, JSON_ROUNDED),
    FIELD(example, real_max, "real_max", SAME_KEY, MERGE_MAX, BASE_MERGE),
    FIELD(example, error, "error", SAME_KEY, MERGE_QUADRATURE, BASE_NONE, JSON_NULL_IF_UNSET),
    FIELD(example, any, "any", SAME_KEY, MERGE_ANY, BASE_MERGE),
    FIELD(example, all, "all", NULL, MERGE_ALL),
    FIELD(example, same, "same", SAME_KEY, MERGE_COMMON),
    FIELD(example, different, "different", SAME_KEY, MERGE_COMMON, BASE_NONE, JSON_NULL_IF_UNSET),
    {0},
};

static const struct example small = {1, 5, 7, 0.25, 2, 3, false, true, "a", "b"},
                            large = {10, 9, 8, 1.5, 6, 4, true, false, "a", "c"};

TEST(each_merge_rule_does_its_arithmetic)
{
    scoped(snapshot) texts = snapshot_new();
    struct example whole = {.untouched = 99};
    schema_merge(example_schema, &whole, &small, true, texts->texts);
    assert_true(whole.all && whole.same != small.same);
    schema_merge(example_schema, &whole, &large, false, texts->texts);
    assert_equal_fields(example_schema, &whole,
                        &(struct example){11, 9, 99, 1.75, 6, 5, true, false, "a", ""});
}

TEST(each_base_rule_does_its_arithmetic)
{
    struct example later = small;
    schema_subtract(example_schema, &later, &large);
    assert_equal_fields(example_schema, &later, &(struct example){-9, 0, 7, 0, 6, 3, true, true, "a", "b"});
    later = large;
    schema_subtract(example_schema, &later, &small);
    assert_equal_fields(example_schema, &later,
                        &(struct example){9, 4, 8, 1.25, 6, 4, true, false, "a", "c"});
}

TEST(the_json_columns_choose_keys_and_forms)
{
    g_autoptr(json_object) object = json_object_new_object();
    json_reserve_keys(object, "any same");
    json_add_fields(object, example_schema, &(struct example){1, 5, 7, 1.75, 2, 0, false, true, "a", ""});
    assert_string_equal(json_compact(object),
                        "{\"any\":false,\"same\":\"a\",\"sum\":1,\"nested\":{\"most\":5},"
                        "\"real_sum\":2,\"real_max\":2.000,\"error\":null,\"different\":null}");
}

/* A rule that does not suit its field's type fails an assertion in schema.c. */
TEST(every_rule_suits_its_field)
{
    scoped(snapshot) texts = snapshot_new();
    FOR_EACH_SCHEMA(schema)
    {
        union any_struct a, b;
        fill(*schema, &a, 1);
        fill(*schema, &b, 2);
        schema_merge(*schema, &a, &b, false, texts->texts);
        schema_subtract(*schema, &a, &b);
    }
}

/* Checks each field of `whole` that has a merge rule against that rule applied to `a` and `b`. */
static void assert_merged(const struct schema_field *schema, const void *whole, const void *a, const void *b)
{
    scoped(snapshot) texts = snapshot_new();
    union any_struct expected;
    schema_merge(schema, &expected, a, true, texts->texts);
    schema_merge(schema, &expected, b, false, texts->texts);
    FOR_EACH_FIELD(field, schema)
    {
        assert_string_equal(field->merge == MERGE_NONE || is_equal(field, whole, &expected) ? "" : field->key,
                            "");
    }
}

TEST(merging_snapshots_applies_every_table)
{
    for (guint32 seed = 0; seed < SEEDS; seed++) {
        scoped(snapshot) a = seeded_snapshot(&a_frame, seed);
        scoped(snapshot) b = seeded_snapshot(&a_frame, seed + SEEDS);
        b->run.python = a->run.python;
        struct holder *holder_a = a->holders->all->pdata[0], *holder_b = b->holders->all->pdata[0];
        holder_b->program = holder_a->program;
        holder_b->name = holder_a->name;
        g_autoptr(GPtrArray) parts = g_ptr_array_new();
        g_ptr_array_add(parts, a);
        g_ptr_array_add(parts, b);
        scoped(snapshot) whole = snapshots_merge(parts);

        assert_merged(snapshot_schema, whole, a, b);
        assert_merged(snapshot_schema, whole->gpu, a->gpu, b->gpu);
        assert_merged(oom_kill_schema, &whole->kill, &a->kill, &b->kill);
        assert_int_equal(whole->kill.time_us, MAX(a->kill.time_us, b->kill.time_us));
        const struct gpu_stats *gpu = &whole->gpu->gpu_stats, *gpu_a = &a->gpu->gpu_stats,
                               *gpu_b = &b->gpu->gpu_stats;
        assert_merged(gpu_device_schema, &gpu->devices[1], &gpu_a->devices[1], &gpu_b->devices[1]);
        assert_merged(gpu_failure_schema, &gpu->failure, &gpu_a->failure, &gpu_b->failure);
        assert_int_equal(gpu->failure.time_us, MIN(gpu_a->failure.time_us, gpu_b->failure.time_us));
        const struct timeline *line = snapshot_timeline(whole, 0), *line_a = snapshot_timeline(a, 0),
                              *line_b = snapshot_timeline(b, 0);
        assert_merged(line_stats_schema, &line->stats, &line_a->stats, &line_b->stats);
        assert_merged(finding_schema, &line->finding, &line_a->finding, &line_b->finding);
        assert_merged(scan_schema, &whole->holders->stats, &a->holders->stats, &b->holders->stats);
        assert_merged(holder_schema, whole->holders->all->pdata[0], holder_a, holder_b);
    }
}

TEST(a_base_is_subtracted_by_the_table)
{
    scoped(snapshot) later = snapshot_new();
    scoped(snapshot) base = snapshot_new();
    fill(snapshot_schema, later, 1);
    fill(snapshot_schema, base, 2);
    later->watched_seconds += base->watched_seconds;
    struct snapshot expected = *later;
    schema_subtract(snapshot_schema, &expected, base);
    snapshot_subtract(later, base);
    FOR_EACH_FIELD(field, snapshot_schema)
    {
        assert_true(field->base == BASE_NONE || is_equal(field, later, &expected));
    }
}

/* A misspelt key in json_reserve_keys(), or a value that replaces a field's, would show here. */
static void assert_reported(json_object *object, const struct schema_field *schema, const void *owner)
{
    g_autoptr(json_object) fields = json_object_new_object();
    json_add_fields(fields, schema, owner);
    json_object_object_foreach(fields, key, value)
    {
        json_object *reported = json_object_object_get(object, key);
        assert_non_null(reported);
        assert_true(json_object_is_type(value, json_type_object) || json_object_equal(value, reported));
    }
    json_object_object_foreach(object, name, member)
    {
        const char *may_be_null[] = {"verdict", "library",     "source",        "remedy",
                                     "account", "first_limit", "cgroup_detail", NULL};
        assert_true(member || g_strv_contains(may_be_null, name));
    }
}

static json_object *first_of(json_object *object, const char *key)
{
    return json_object_array_get_idx(json_object_object_get(object, key), 0);
}

TEST(the_json_report_has_every_row_that_has_a_json_key)
{
    scoped(snapshot) snapshot = seeded_snapshot(&a_frame, 1);
    scoped(answer) answer = answer_new(snapshot);
    g_autoptr(json_object) report = json_report(snapshot, answer, &(struct report_options){0});
    json_object *gpu = json_object_object_get(report, "gpu");
    const struct gpu_stats *stats = &snapshot->gpu->gpu_stats;
    assert_reported(report, snapshot_schema, snapshot);
    assert_reported(first_of(report, "processes"), process_schema, snapshot_process(snapshot, 0));
    assert_reported(json_object_object_get(report, "oom_kill"), oom_kill_schema, &snapshot->kill);
    assert_reported(first_of(report, "findings"), finding_schema, &snapshot_timeline(snapshot, 0)->finding);
    assert_reported(first_of(report, "findings"), line_holder_schema, snapshot_timeline(snapshot, 0));
    assert_reported(json_object_object_get(report, "scan"), scan_schema, &snapshot->holders->stats);
    assert_reported(first_of(report, "holders"), holder_schema, snapshot->holders->all->pdata[0]);
    assert_reported(gpu, gpu_stats_schema, stats);
    assert_reported(first_of(gpu, "devices"), gpu_device_schema, &stats->devices[1]);
    assert_reported(json_object_object_get(gpu, "out_of_memory"), gpu_failure_schema, &stats->failure);
    for (enum loss loss = 0; loss < LOSSES; loss++) {
        json_object *count =
            json_object_object_get(json_object_object_get(report, "losses"), loss_keys[loss]);
        assert_int_equal(json_object_get_int64(count), snapshot->totals.losses[loss]);
        assert_non_null(count);
    }
}

RUN_TESTS(cmocka_unit_test(every_row_survives_a_recording),
          cmocka_unit_test(no_two_rows_share_a_key_or_a_member),
          cmocka_unit_test(a_missing_key_reads_as_its_default_and_leaves_the_others),
          cmocka_unit_test(an_unknown_key_is_ignored),
          cmocka_unit_test(a_value_of_the_wrong_type_or_out_of_range_is_an_error),
          cmocka_unit_test(each_merge_rule_does_its_arithmetic),
          cmocka_unit_test(each_base_rule_does_its_arithmetic),
          cmocka_unit_test(the_json_columns_choose_keys_and_forms),
          cmocka_unit_test(every_rule_suits_its_field),
          cmocka_unit_test(merging_snapshots_applies_every_table),
          cmocka_unit_test(a_base_is_subtracted_by_the_table),
          cmocka_unit_test(the_json_report_has_every_row_that_has_a_json_key))
