#include "cli/terminal.h"

#include <sys/ioctl.h>

#include "base/log.h"

bool terminal_is_capable(int terminal_fd)
{
    return terminal_fd >= 0 && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

struct report_options terminal_options(int terminal_fd, const struct options *options)
{
    struct winsize size = {0};
    ioctl(terminal_fd, TIOCGWINSZ, &size);
    const char *no_colour = g_getenv("NO_COLOR");
    return (struct report_options){options->view,
                                   options->shows_holders,
                                   options->shows_gpu,
                                   .rows = (size.ws_row > 1 ? size.ws_row : SCREEN_ROWS) - 1,
                                   .columns = size.ws_col,
                                   .is_verbose = options->log_level > LOG_LEVEL_DEFAULT,
                                   .uses_colour =
                                       terminal_is_capable(terminal_fd) && !(no_colour && *no_colour)};
}

GBytes *render_summary_for_stderr(const struct snapshot *snapshot, const struct options *options)
{
    struct report_options report = terminal_options(log_is_terminal() ? STDERR_FILENO : -1, options);
    return report_render(write_summary, snapshot, &report);
}
