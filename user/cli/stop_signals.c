#include "cli/stop_signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static _Atomic unsigned count;

bool is_stop_signal(int number)
{
    struct sigaction action;
    if (number == SIGHUP)
        return sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_IGN;
    /* Batch schedulers send the last three before a time limit. */
    return number == SIGINT || number == SIGTERM || number == SIGQUIT || number == SIGUSR2 ||
           number == SIGALRM || number == SIGXCPU;
}

static void on_signal(int number __attribute__((unused)))
{
    count++;
}

void stop_signals_catch(void)
{
    for (int number = 1; number < NSIG; number++) {
        if (is_stop_signal(number))
            sigaction(number, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    }
}

unsigned stop_signals_count(void)
{
    return count;
}
