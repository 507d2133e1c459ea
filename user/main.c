/* The entry point: parses the command line, runs one command, and prints its error if it fails. */
#include <fcntl.h>
#include <malloc.h>

#include "base/log.h"
#include "cli/detach_command.h"
#include "cli/doctor_command.h"
#include "cli/help.h"
#include "cli/profile_command.h"
#include "cli/ps_command.h"
#include "cli/report_command.h"
#include "cli/scan_command.h"
#include "python/paths.h"

#define EXIT_USAGE 2
#define OWN_MMAP_THRESHOLD_BYTES (8 << 20)

/*
 * Opens /dev/null in place of any standard stream that is closed, because the next file to be opened would
 * otherwise get its number. It is opened read-only, so that writes to the stream still fail.
 */
static void fill_closed_streams(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDONLY);
    while (fd >= 0 && fd <= STDERR_FILENO);
    close_fd(&fd);
}

/* Returns the exit status. */
static int run_command(const struct options *options, GError **error)
{
    log_set_level(options->log_level);
    source_roots_set_own_packages((char *const *)options->own_packages->pdata);
    log_info("pyheapbpf " VERSION " is running as process %d", getpid());
    switch (options->action) {
    case ACTION_SCAN:
        return scan_command(options, error);
    case ACTION_REPORT:
        return report_command(options, error);
    case ACTION_DETACH:
        return detach_command(options, error);
    case ACTION_PS:
        return ps_command(error);
    case ACTION_DOCTOR:
        return doctor_command(options);
    default:
        return profile_command(options, error);
    }
}

int main(int argc, char **argv)
{
    fill_closed_streams();
    /* Left to itself, glibc raises this threshold, and then keeps a scan's large caches resident for good. */
    mallopt(M_MMAP_THRESHOLD, OWN_MMAP_THRESHOLD_BYTES);
    /* The first call caches the answer. A later isatty() could block if stderr's file system hangs. */
    log_is_terminal();
    g_autoptr(GError) error = NULL;
    struct options options;
    int status = EXIT_SUCCESS;
    if (!options_parse(&options, argc, argv, &error))
        status = EXIT_USAGE;
    else if (options.wants_help)
        fputs(help_text(options.action), stdout);
    else if (options.wants_version)
        puts("pyheapbpf " VERSION);
    else
        status = run_command(&options, &error);
    if (error)
        log_line("pyheapbpf: %s", error->message);
    log_flush();
    options_clear(&options);
    return status;
}
