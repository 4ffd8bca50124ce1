/*
 * The whole terminal, for a live view. It is put back as it was on closing, before a suspension and
 * before a signal ends the process. For a program with one thread.
 */
#pragma once

#include <signal.h>
#include <termios.h>

#include "client/cli/terminal/printer.h"
#include "common/error.h"

struct screen {
    struct termios modes; /* as they were */
    sigset_t mask;        /* likewise */
    int signals;
    char keys[64]; /* read, and not yet taken */
};

/* What screen_next_key() gives, besides the characters of ordinary keys. */
enum {
    SCREEN_NOTHING = 0,
    SCREEN_UP = 256,
    SCREEN_DOWN,
    SCREEN_PAGE_UP,
    SCREEN_PAGE_DOWN,
    SCREEN_HOME,
    SCREEN_END,
    SCREEN_REPAINT, /* it must be painted again, perhaps in another size */
    SCREEN_CLOSED,
};

bool screen_open(struct screen *screen, struct error *error);
void screen_close(struct screen *screen);
/* Blocks until there is a key or a signal. Gives SCREEN_NOTHING if the time runs out. */
int screen_next_key(struct screen *screen, int timeout_ms);
/* What `paint` puts on the printer replaces the last frame at once. */
void screen_paint(void (*paint)(struct printer *printer, void *context), void *context);
