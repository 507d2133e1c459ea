#include <fcntl.h>

#include "base/log.h"
#include "cli/detach_command.h"
#include "cli/doctor_command.h"
#include "cli/profile_command.h"
#include "cli/report_command.h"
#include "cli/scan_command.h"

#define EXIT_USAGE 2

/* A closed standard stream would lend its number to the next file opened. This one refuses writes too. */
static void fill_closed_streams(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDONLY);
    while (fd >= 0 && fd <= STDERR_FILENO);
    close_fd(&fd);
}

int main(int argc, char **argv)
{
    fill_closed_streams();
    log_is_terminal();
    g_autoptr(GError) error = NULL;
    struct options options;
    int status = EXIT_SUCCESS;
    if (!options_parse(&options, argc, argv, &error))
        status = EXIT_USAGE;
    else if (options.wants_help)
        fputs(options_help, stdout);
    else if (options.wants_version)
        puts("pyheapbpf " VERSION);
    else if (options.action == ACTION_SCAN)
        status = scan_command(&options, &error);
    else if (options.action == ACTION_REPORT)
        status = report_command(&options, &error);
    else if (options.action == ACTION_DETACH)
        status = detach_command(&options, &error);
    else if (options.action == ACTION_DOCTOR)
        status = doctor_command(&options);
    else
        status = profile_command(&options, &error);
    if (error)
        log_line("pyheapbpf: %s", error->message);
    log_flush();
    options_clear(&options);
    return status;
}
