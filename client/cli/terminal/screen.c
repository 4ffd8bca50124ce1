#include "client/cli/terminal/screen.h"

#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>

#include "common/io.h"
#include "common/scope.h"

/* The alternate screen, no cursor and no wrapping; and back. */
#define ENTER "\033[?1049h\033[?25l\033[?7l\033[2J"
#define LEAVE "\033[?7h\033[?25h\033[?1049l"

static void enter(const struct screen *screen)
{
    struct termios modes = screen->modes;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VTIME] = 0;
    /* In the background this stops us, before anything is written. */
    tcsetattr(STDIN_FILENO, TCSADRAIN, &modes);
    io_write_all(STDOUT_FILENO, ENTER, strlen(ENTER));
}

static void leave(const struct screen *screen)
{
    io_write_all(STDOUT_FILENO, LEAVE, strlen(LEAVE));
    tcsetattr(STDIN_FILENO, TCSADRAIN, &screen->modes);
}

bool screen_open(struct screen *screen, struct error *error)
{
    static const int caught[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGCONT, SIGWINCH};
    *screen = (struct screen){0};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(caught); i++)
        sigaddset(&set, caught[i]);
    /* tcdrain() waits until we are in the foreground. Until then the modes are the shell's own. */
    if (tcdrain(STDIN_FILENO) < 0 || tcgetattr(STDIN_FILENO, &screen->modes) < 0 ||
        (screen->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK)) < 0)
        return fail_errno(error, "cannot take over the terminal");
    sigprocmask(SIG_BLOCK, &set, &screen->mask);
    enter(screen);
    return true;
}

void screen_close(struct screen *screen)
{
    leave(screen);
    scope_close(&screen->signals);
    sigprocmask(SIG_SETMASK, &screen->mask, NULL);
}

/* A signal has its usual effect, with the terminal put back. If the process survives, it repaints.
 */
static int handle_signal(const struct screen *screen)
{
    struct signalfd_siginfo caught;
    if (read(screen->signals, &caught, sizeof caught) < 0 || caught.ssi_signo == SIGWINCH)
        return SCREEN_REPAINT;
    leave(screen);
    sigset_t blocked;
    sigprocmask(SIG_SETMASK, &screen->mask, &blocked);
    raise((int)caught.ssi_signo);
    /* With the signals let through, so that one that is stopped here can still be killed. */
    tcdrain(STDIN_FILENO);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    enter(screen);
    return SCREEN_REPAINT;
}

/* ESC [ or ESC O, any parameters, and a last letter or tilde. An unknown one is skipped. */
static int take_key(struct screen *screen)
{
    static const struct {
        const char *sequence;
        int key;
    } known[] = {{"A", SCREEN_UP},   {"B", SCREEN_DOWN},  {"5~", SCREEN_PAGE_UP},
                 {"H", SCREEN_HOME}, {"1~", SCREEN_HOME}, {"6~", SCREEN_PAGE_DOWN},
                 {"F", SCREEN_END},  {"4~", SCREEN_END}};
    const char *rest = screen->keys + 1;
    int key = (unsigned char)screen->keys[0];
    if (key == '\033' && (*rest == '[' || *rest == 'O')) {
        rest++;
        for (size_t i = 0; i < COUNT_OF(known); i++)
            if (strncmp(rest, known[i].sequence, strlen(known[i].sequence)) == 0)
                key = known[i].key;
        rest += strspn(rest, "0123456789;");
        rest += *rest != '\0';
    }
    memmove(screen->keys, rest, strlen(rest) + 1);
    return key;
}

int screen_next_key(struct screen *screen, int timeout_ms)
{
    struct pollfd watched[] = {{screen->signals, POLLIN}, {STDIN_FILENO, POLLIN}};
    if (!screen->keys[0] && poll(watched, COUNT_OF(watched), timeout_ms) > 0) {
        if (watched[0].revents)
            return handle_signal(screen);
        ssize_t count = read(STDIN_FILENO, screen->keys, sizeof screen->keys - 1);
        if (count <= 0)
            return SCREEN_CLOSED;
        screen->keys[count] = '\0';
    }
    return screen->keys[0] ? take_key(screen) : SCREEN_NOTHING;
}

void screen_paint(void (*paint)(struct printer *printer, void *context), void *context)
{
    scoped_memory char *frame = NULL;
    size_t size = 0;
    struct printer printer = printer_for(stdout);
    printer.full_screen = true;
    if (!(printer.out = open_memstream(&frame, &size)))
        return;
    fputs("\033[H", printer.out);
    paint(&printer, context);
    if (fclose(printer.out) == 0)
        io_write_all(STDOUT_FILENO, frame, size);
}
