/* Writes the HTML report as one self-contained file: the page from page/, its data, and the libraries. */
#include "report/browser/embed.h"
#include "report/report.h"

EMBED(page_markup, "user/report/page/page.html");
EMBED(page_style, "user/report/page/page.css");
EMBED(page_script, SCRIPTS_DIRECTORY "/main.js");
EMBED(d3_script, "third_party/d3/d3.min.js");
EMBED(d3_licence, "third_party/d3/LICENSE");
EMBED(flame_graph_script, "third_party/d3-flame-graph/d3-flamegraph.umd.min.js");
EMBED(flame_graph_licence, "third_party/d3-flame-graph/LICENSE");

/* Escapes every "<", so that no name from the target can close the script element or open a comment in it. */
static void write_data(FILE *out, GBytes *json)
{
    gsize bytes;
    const char *text = g_bytes_get_data(json, &bytes);
    fputs("<script type=\"application/json\" id=\"data\">", out);
    for (gsize i = 0; i < bytes; i++) {
        if (text[i] == '<')
            fputs("\\u003c", out);
        else
            putc_unlocked(text[i], out);
    }
    fputs("</script>\n", out);
}

void write_html(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    fprintf(
        out,
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
        "script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:%s\">\n<style>\n%s</style>\n%s",
        options->is_served ? "; connect-src 'self'" : "", page_style, page_markup);
    g_autoptr(GBytes) data = report_render(write_page_data, snapshot, options);
    write_data(out, data);
    fprintf(out, "<script>\n/* d3\n%s*/\n%s</script>\n", d3_licence, d3_script);
    fprintf(out, "<script>\n/* d3-flame-graph\n%s*/\n%s</script>\n", flame_graph_licence, flame_graph_script);
    fprintf(out, "<script>\n%s</script>\n", page_script);
}
