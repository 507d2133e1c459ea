/*
 * Draws one view as a flame graph in SVG, with its root at the top. The picture is complete without a script;
 * page/svg.ts adds zoom and search.
 */
#include <inttypes.h>

#include "base/text.h"
#include "hash.h"
#include "report/answer_wording.h"
#include "report/browser/embed.h"
#include "report/folded.h"
#include "report/holder_wording.h"
#include "report/wording.h"

EMBED(svg_style, "user/report/page/svg.css");
EMBED(svg_script, SCRIPTS_DIRECTORY "/svg.js");

#define WIDTH 1200
#define ROW_HEIGHT 18
/* The smallest frames beyond this number are drawn as one frame under their caller. */
#define FRAMES_MAX 10000
/* A frame with less than this share is hidden until the user zooms in. page/svg.ts has the same limit. */
#define VISIBLE_SHARE_MIN 0.0005

struct node {
    const struct node *parent;
    const struct folded_frame *frame;
    uint64_t bytes;
    GPtrArray *children; /* NULL for a leaf */
};

struct graph {
    struct node root;
    GHashTable *nodes;    /* owns all but the root */
    uint64_t least_bytes; /* of a frame that is drawn */
    GString *frames;      /* the markup so far */
    unsigned top, bottom; /* in pixels */
};

static guint node_hash(gconstpointer key)
{
    const struct node *node = key;
    return hash_mix((uintptr_t)node->parent, node->frame->index);
}

static gboolean node_equal(gconstpointer left, gconstpointer right)
{
    const struct node *a = left, *b = right;
    return a->parent == b->parent && a->frame == b->frame;
}

static void node_free(gpointer node)
{
    g_clear_pointer(&((struct node *)node)->children, g_ptr_array_unref);
    g_free(node);
}

static void add_stack(void *context, const GPtrArray *frames, uint64_t bytes)
{
    struct graph *graph = context;
    struct node *parent = &graph->root;
    parent->bytes += bytes;
    for (guint i = 0; i < frames->len; i++) {
        struct node key = {parent, .frame = frames->pdata[i]},
                    *node = g_hash_table_lookup(graph->nodes, &key);
        if (!node) {
            g_hash_table_add(graph->nodes, node = g_memdup2(&key, sizeof(key)));
            parent->children = parent->children ? parent->children : g_ptr_array_new();
            g_ptr_array_add(parent->children, node);
        }
        node->bytes += bytes;
        parent = node;
    }
}

static int larger_first(gconstpointer left, gconstpointer right)
{
    uint64_t a = (*(const struct node *const *)left)->bytes, b = (*(const struct node *const *)right)->bytes;
    return (a < b) - (a > b);
}

static uint64_t least_drawn_bytes(const struct graph *graph)
{
    guint count;
    g_autofree const struct node **all =
        (const struct node **)g_hash_table_get_keys_as_array(graph->nodes, &count);
    if (count <= FRAMES_MAX)
        return 0;
    qsort(all, count, sizeof(gpointer), larger_first);
    return all[FRAMES_MAX]->bytes + 1;
}

/* A nested svg element clips the label to its frame. */
static void draw_frame(struct graph *graph, const char *class, const char *text, uint64_t start,
                       uint64_t bytes, unsigned depth)
{
    double total = (double)graph->root.bytes, share = (double)bytes / total;
    unsigned y = graph->top + depth * ROW_HEIGHT;
    g_autofree char *label = g_markup_escape_text(text, -1);
    g_string_append_printf(
        graph->frames,
        "<svg class=\"frame %s\" x=\"%.4f%%\" y=\"%u\" width=\"%.4f%%\" height=\"%d\" data-start=\"%" PRIu64
        "\" data-bytes=\"%" PRIu64 "\"%s>"
        "<title>%s: %s, %.1f%%</title><rect width=\"100%%\" height=\"100%%\"/><text x=\"4\" "
        "y=\"13\">%s</text></svg>\n",
        class, 100 * (double)start / total, y, 100 * share, ROW_HEIGHT, start, bytes,
        share < VISIBLE_SHARE_MIN ? " display=\"none\"" : "", label, as_size((double)bytes).text, 100 * share,
        label);
    graph->bottom = MAX(graph->bottom, y + ROW_HEIGHT);
}

/* NOLINTNEXTLINE(misc-no-recursion): stacks are of bounded depth. */
static void draw_children(struct graph *graph, const struct node *parent, uint64_t start, unsigned depth)
{
    static const char *const classes[] = {[FRAME_IS_USERS] = "own",
                                          [FRAME_IS_LIBRARYS] = "library",
                                          [FRAME_IS_NATIVE] = "native",
                                          [FRAME_IS_KIND] = "kind"};
    if (!parent->children)
        return;
    g_ptr_array_sort(parent->children, larger_first);
    uint64_t rest = 0;
    for (guint i = 0; i < parent->children->len; i++) {
        const struct node *node = parent->children->pdata[i];
        if (node->bytes < graph->least_bytes) {
            rest += node->bytes;
            continue;
        }
        draw_frame(graph, classes[node->frame->role], node->frame->text, start, node->bytes, depth);
        draw_children(graph, node, start, depth + 1);
        start += node->bytes;
    }
    if (rest)
        draw_frame(graph, "merged", "[smaller frames]", start, rest, depth);
}

/* Adds a row of text above the frames. */
static void add_text(struct graph *graph, const char *class, const char *text)
{
    g_autoptr(GString) printable = g_string_new(NULL);
    append_printable(printable, text, "");
    g_autofree char *escaped = g_markup_escape_text(printable->str, -1);
    graph->top += ROW_HEIGHT + 2;
    g_string_append_printf(graph->frames, "<text class=\"%s\" x=\"4\" y=\"%u\">%s</text>\n", class,
                           graph->top, escaped);
}

static void add_heading(struct graph *graph, const struct snapshot *snapshot,
                        const struct report_options *options)
{
    g_autoptr(GString) title = g_string_new(NULL);
    append_job(title, &snapshot->run);
    g_string_append_printf(title, ": %s %s", as_size((double)graph->root.bytes).text, view_meaning(options));
    add_text(graph, "heading", title->str);
    g_autofree char *reason = graph->root.bytes || options->shows_holders || options->shows_gpu
                                  ? NULL
                                  : explain_empty(snapshot, options->view);
    g_autofree char *statistics =
        options->shows_holders ? describe_coverage(snapshot->holders) : describe_run(snapshot);
    g_autofree char *empty = reason ? g_strdup_printf("The graph is empty: %s", reason) : NULL;
    add_text(graph, "note", empty ? empty : statistics);
    g_auto(GStrv) caveats = options->shows_holders ? describe_gaps(snapshot) : describe_caveats(snapshot);
    for (char **caveat = caveats; *caveat; caveat++)
        add_text(graph, "caveat", *caveat);
    add_text(graph, "status", "");
    graph->bottom = graph->top += ROW_HEIGHT / 2;
}

void write_svg(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    g_autoptr(GHashTable) nodes = g_hash_table_new_full(node_hash, node_equal, node_free, NULL);
    g_autoptr(GString) markup = g_string_new(NULL);
    struct graph graph = {.nodes = nodes, .frames = markup};
    g_autoptr(GPtrArray) frames G_GNUC_UNUSED = folded_visit(snapshot, options, add_stack, &graph);
    graph.least_bytes = least_drawn_bytes(&graph);
    add_heading(&graph, snapshot, options);
    if (graph.root.bytes)
        draw_frame(&graph, "library", "all", 0, graph.root.bytes, 0);
    draw_children(&graph, &graph.root, 0, 1);
    g_clear_pointer(&graph.root.children, g_ptr_array_unref);
    g_autofree char *script = g_markup_escape_text(svg_script, -1);
    fprintf(out,
            "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<svg xmlns=\"http://www.w3.org/2000/svg\" "
            "width=\"%d\" height=\"%u\">\n"
            "<style>\n%s</style>\n<rect class=\"background\" width=\"100%%\" "
            "height=\"100%%\"/>\n%s<script>\n%s</script>\n</svg>\n",
            WIDTH, graph.bottom + ROW_HEIGHT, svg_style, markup->str, script);
}
