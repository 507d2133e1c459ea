#include "top/terminal.h"

#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <term.h>

#define KEY_WAIT_MS 100
#define ESCAPE_WAIT_MS 25

static const int crash_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
static struct sigaction earlier_actions[NSIG];
static struct termios original_modes;
/* What leaves the full screen, in a form that a signal handler can write. */
static char leaving_sequence[256];
static SCREEN *screen;

bool terminal_check(GError **error)
{
    if (tcgetattr(STDIN_FILENO, &original_modes) != 0 || !isatty(STDOUT_FILENO))
        return fail(error, "top needs a terminal; for a stream of results, leave out `top` and give -i");
    int cause;
    if (setupterm(NULL, STDOUT_FILENO, &cause) != OK || !cursor_address)
        return fail(error, "top cannot draw on a terminal of the type \"%s\"; set TERM=xterm-256color",
                    g_getenv("TERM") ? g_getenv("TERM") : "");
    const char *parts[] = {exit_attribute_mode, cursor_normal, keypad_local, exit_ca_mode};
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
        g_strlcat(leaving_sequence, parts[i] ? parts[i] : "", sizeof(leaving_sequence));
    del_curterm(cur_term);
    /* All output is UTF-8, whatever locale sudo has left. */
    if (!setlocale(LC_CTYPE, "C.UTF-8"))
        setlocale(LC_CTYPE, "");
    return true;
}

void terminal_restore_modes(void)
{
    tcsetattr(STDIN_FILENO, TCSANOW, &original_modes);
}

static void on_crash(int number)
{
    terminal_restore_modes();
    (void)!write(STDOUT_FILENO, leaving_sequence, strlen(leaving_sequence));
    sigaction(number, &earlier_actions[number], NULL);
    raise(number);
}

static void do_nothing(int number G_GNUC_UNUSED)
{
}

void terminal_catch_crashes(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(crash_signals); i++)
        sigaction(crash_signals[i], &(struct sigaction){.sa_handler = on_crash},
                  &earlier_actions[crash_signals[i]]);
    /* Otherwise ncurses would install handlers that draw from whichever thread gets the signal. */
    signal(SIGTSTP, SIG_IGN);
    sigaction(SIGWINCH, &(struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_RESTART}, NULL);
}

bool terminal_open(void)
{
    /* A fault on a thread that blocks its signal would end the program without the handler. */
    sigset_t crashes;
    sigemptyset(&crashes);
    for (size_t i = 0; i < G_N_ELEMENTS(crash_signals); i++)
        sigaddset(&crashes, crash_signals[i]);
    pthread_sigmask(SIG_UNBLOCK, &crashes, NULL);
    screen = newterm(NULL, stdout, stdin);
    if (!screen)
        return false;
    cbreak();
    noecho();
    keypad(stdscr, TRUE);
    nodelay(stdscr, TRUE);
    set_escdelay(ESCAPE_WAIT_MS);
    curs_set(0);
    const char *no_colour = g_getenv("NO_COLOR");
    if (!(no_colour && *no_colour) && start_color() == OK && use_default_colors() == OK) {
        for (short colour = COLOR_RED; colour <= COLOR_CYAN; colour++)
            init_pair(colour, colour, -1);
    }
    return true;
}

void terminal_close(void)
{
    if (screen)
        endwin();
    terminal_restore_modes();
}

struct key terminal_next_key(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col &&
        is_term_resized(size.ws_row, size.ws_col)) {
        resize_term(size.ws_row, size.ws_col);
        clearok(curscr, TRUE);
        return (struct key){INPUT_FUNCTION, KEY_RESIZE};
    }
    wint_t code;
    int kind = get_wch(&code);
    if (kind != ERR)
        return (struct key){kind == KEY_CODE_YES ? INPUT_FUNCTION : INPUT_CHARACTER, code};
    struct pollfd input = {STDIN_FILENO, POLLIN, 0};
    poll(&input, 1, KEY_WAIT_MS);
    return (struct key){input.revents & ~POLLIN ? INPUT_GONE : INPUT_NONE, 0};
}
