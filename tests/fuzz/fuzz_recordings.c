/*
 * Fuzzes the reader of recordings and the report writers. The input is a recording, which is read, merged or
 * compared with another, and written in every format.
 */
#include <sys/mman.h>

#include <zlib.h>

#include "base/descriptor.h"
#include "profile/difference.h"
#include "profile/merge.h"
#include "profile/verdict.h"
#include "profile/warm_up.h"
#include "recording/recording.h"
#include "recording_mutator.h"
#include "report/json.h"

#define STACKS_MAX 100000

enum use {
    USE_ALONE,
    USE_TWICE,
    USE_MERGED,
    USE_AS_LATER,
    USE_AS_BASE,
    USES
};

/*
 * An input that starts like a gzip file goes to the reader unchanged, even if it is corrupt. Any other is
 * gzipped first.
 */
static struct snapshot *read_input(const uint8_t *data, size_t bytes, struct stack_table *stacks)
{
    scoped_fd fd = memfd_create("recording", MFD_CLOEXEC);
    g_autofree char *path = descriptor_path(fd);
    gzFile file = gzopen(path, bytes && *data == 0x1f ? "wT" : "w0");
    require(gzwrite(file, data, bytes) == (int)bytes && gzclose(file) == Z_OK);
    g_autoptr(GError) error = NULL;
    struct snapshot *snapshot = recording_read(path, stacks, &error);
    require(!snapshot != !error);
    return snapshot;
}

/*
 * Reads a seed that has the same sections as the snapshot. It often has the same stacks too, since the input
 * was mutated from it.
 */
static struct snapshot *read_similar_seed(const struct snapshot *snapshot, bool is_early,
                                          struct stack_table *stacks)
{
    g_autofree char *path = g_strdup_printf("tests/fuzz/inputs/recordings/%s%s.pb.gz",
                                            snapshot->gpu       ? "gpus"
                                            : snapshot->holders ? "holders"
                                                                : "lines",
                                            is_early ? "-early" : "");
    struct snapshot *seed = recording_read(path, stacks, NULL);
    require(seed);
    return seed;
}

static GBytes *written(report_writer *write, const struct snapshot *snapshot,
                       const struct report_options *options)
{
    char *text;
    size_t bytes;
    FILE *out = open_memstream(&text, &bytes);
    write(out, snapshot, options);
    require(fclose(out) == 0);
    return g_bytes_new_take(text, bytes);
}

static void check_text(report_writer *write, const struct snapshot *snapshot,
                       const struct report_options *options)
{
    g_autoptr(GBytes) text = written(write, snapshot, options);
    require(is_plain_text(g_bytes_get_data(text, NULL), g_bytes_get_size(text)));
}

static void check_json(report_writer *write, const struct snapshot *snapshot,
                       const struct report_options *options)
{
    g_autoptr(GBytes) text = written(write, snapshot, options);
    json_tokener *tokener = json_tokener_new();
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
    g_autoptr(json_object) report =
        json_tokener_parse_ex(tokener, g_bytes_get_data(text, NULL), (int)g_bytes_get_size(text));
    json_tokener_free(tokener);
    require(report);
}

static unsigned script_ends(GBytes *page)
{
    const char *at = g_bytes_get_data(page, NULL), *end = at + g_bytes_get_size(page);
    unsigned count = 0;
    for (; (at = memmem(at, end - at, "</script", strlen("</script"))); at++)
        count++;
    return count;
}

/* No text from a recording may close the <script> element that contains it. */
static void check_html(const struct snapshot *snapshot, const struct report_options *options)
{
    static unsigned usual_ends;
    if (!usual_ends) {
        scoped(stack_table) stacks = stack_table_new(STACKS_MAX);
        scoped(snapshot) seed = read_similar_seed(snapshot, false, stacks);
        g_autoptr(GBytes) page = written(write_html, seed, &(struct report_options){0});
        usual_ends = script_ends(page);
    }
    g_autoptr(GBytes) page = written(write_html, snapshot, options);
    require(script_ends(page) == usual_ends);
}

static void check_svg(const struct snapshot *snapshot, const struct report_options *options)
{
    g_autoptr(GBytes) picture = written(write_svg, snapshot, options);
    g_autoptr(GMarkupParseContext) parser = g_markup_parse_context_new(&(GMarkupParser){0}, 0, NULL, NULL);
    require(g_markup_parse_context_parse(parser, g_bytes_get_data(picture, NULL),
                                         (gssize)g_bytes_get_size(picture), NULL) &&
            g_markup_parse_context_end_parse(parser, NULL) && script_ends(picture) == 1);
}

static void check_recording(const struct snapshot *snapshot, const struct report_options *options)
{
    g_autoptr(GBytes) file = written(write_pprof, snapshot, options);
    scoped(stack_table) stacks = stack_table_new(STACKS_MAX);
    scoped(snapshot) again = read_input(g_bytes_get_data(file, NULL), g_bytes_get_size(file), stacks);
    require(again && !again->gpu == !snapshot->gpu && !again->holders == !snapshot->holders);
    for (const struct snapshot *a = snapshot, *b = again; a; a = a->gpu, b = b->gpu)
        require(memcmp(a->totals.bytes, b->totals.bytes, sizeof(a->totals.bytes)) == 0 &&
                a->timelines->len == b->timelines->len);
}

/* Writes and checks every format. `choice` selects among the options that `pyheapbpf report` would allow. */
static void write_all(const struct snapshot *snapshot, size_t choice)
{
    struct report_options options = {.rows = choice % 7 ? 0 : 4 + choice % 61};
    options.shows_holders = snapshot_is_only_scan(snapshot) || (snapshot->holders && choice % 2);
    options.shows_gpu = !options.shows_holders && snapshot->gpu && choice / 2 % 4;
    if (!options.shows_holders && choice / 8 % 2)
        options.view = choice / 16 % (options.shows_gpu ? VIEWS : VIEW_FAILURE);
    check_text(write_summary, snapshot, &options);
    check_text(write_folded, snapshot, &options);
    check_json(write_json, snapshot, &options);
    check_recording(snapshot, &options);
    /* The HTML page embeds its libraries, so it takes as long as all other formats together. */
    if (choice % 3 == 0)
        check_html(snapshot, &options);
    else if (choice % 3 == 1)
        check_svg(snapshot, &options);
    else
        check_json(choice % 2 ? write_page_data : write_speedscope, snapshot, &options);
}

static void write_merged(struct snapshot *first, struct snapshot *second, size_t choice)
{
    g_autoptr(GPtrArray) parts = g_ptr_array_new();
    g_ptr_array_add(parts, first);
    g_ptr_array_add(parts, second);
    scoped(snapshot) whole = snapshots_merge(parts);
    write_all(whole, choice);
}

static void write_difference(struct snapshot *later, const struct snapshot *base, size_t choice)
{
    if (later->is_difference || base->is_difference || later->watched_seconds <= base->watched_seconds)
        return;
    snapshot_subtract(later, base);
    write_all(later, choice);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    scoped(stack_table) stacks = stack_table_new(STACKS_MAX);
    scoped(snapshot) snapshot = read_input(data, bytes, stacks);
    if (!snapshot)
        return 0;
    /*
     * The input's size selects its use and its view. The uncompressed size is used, so that an input behaves
     * the same after it is gzipped to be saved.
     */
    g_autoptr(GByteArray) plain = recording_unzipped(data, bytes);
    enum use use = plain->len % USES;
    size_t choice = plain->len / USES;
    scoped(snapshot) seed = use > USE_TWICE ? read_similar_seed(snapshot, use == USE_AS_LATER, stacks) : NULL;
    if (use == USE_ALONE && choice % 5 == 4 && !snapshot_is_only_scan(snapshot)) {
        scoped(snapshot) base = snapshot_estimate_at(snapshot, snapshot->watched_seconds / 3);
        write_difference(snapshot, base, choice);
    } else if (use == USE_ALONE)
        write_all(snapshot, choice);
    else if (use <= USE_MERGED)
        write_merged(snapshot, seed ? seed : snapshot, choice);
    else
        write_difference(use == USE_AS_LATER ? snapshot : seed, use == USE_AS_BASE ? snapshot : seed, choice);
    return 0;
}
