#include "base/log.h"
#include "cli/profile_command.h"

#define EXIT_USAGE 2

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    struct options options;
    int status = EXIT_SUCCESS;
    if (!options_parse(&options, argc, argv, &error))
        status = EXIT_USAGE;
    else if (options.wants_help)
        fputs(options_help, stdout);
    else
        status = profile_command(&options, &error);
    if (error)
        log_line("pyheapbpf: %s", error->message);
    return status;
}
