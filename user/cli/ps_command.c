#include "cli/ps_command.h"

#include <errno.h>
#include <stdio.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "capture/python_jobs.h"
#include "proc/process.h"

#define ROW_FORMAT "%7s  %9s  %-7s %4s  %-12s  %s\n"

/* Returns how many of the processes could not be read. `indent` is NULL for the roots. */
/* NOLINTNEXTLINE(misc-no-recursion): the trees are of bounded depth. */
static unsigned print_trees(const GPtrArray *siblings, const char *indent)
{
    unsigned unread = 0;
    for (guint i = 0; i < siblings->len; i++) {
        const struct python_process *python = siblings->pdata[i];
        bool is_last = i + 1 == siblings->len;
        g_autoptr(GString) name = g_string_new(indent);
        g_string_append(name, !indent ? "" : is_last ? "└─ " : "├─ ");
        append_printable(name, python->name, "");
        if (python->version && !python->is_supported)
            g_string_append(name, " (this Python is not supported)");
        printf(ROW_FORMAT, short_text("%d", python->pid).text, as_size((double)python->resident_bytes).text,
               python->version ? python->version : "?",
               python->rank >= 0 ? short_text("%lld", (long long)python->rank).text : "-",
               *python->container ? python->container : "-", name->str);
        g_autofree char *deeper = indent ? g_strconcat(indent, is_last ? "   " : "│  ", NULL) : g_strdup("");
        unread += !python->version + print_trees(python->children, deeper);
    }
    return unread;
}

int ps_command(GError **error)
{
    if (!check_proc_is_ours(error))
        return EXIT_FAILURE;
    allow_many_descriptors();
    g_autoptr(GPtrArray) jobs = python_jobs_list();
    printf(ROW_FORMAT, "PID", "RSS", "PYTHON", "RANK", "CONTAINER", "SCRIPT");
    unsigned unread = print_trees(jobs, NULL);
    if (fflush(stdout) != 0) {
        fail(error, "cannot write to stdout: %s", g_strerror(errno));
        return EXIT_FAILURE;
    }
    if (!jobs->len)
        log_line("no Python process is running");
    if (unread || geteuid() != 0)
        log_line("note: without root, only a command that is named python is recognised, and its version and "
                 "rank may be unknown; use sudo");
    return EXIT_SUCCESS;
}
