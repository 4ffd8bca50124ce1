/* What `top` draws. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "client/cli/terminal/printer.h"

struct dashboard {
    const json_t *node, *jobs; /* NULL until they are known */
    const char *trouble;       /* why they may be out of date, or empty */
    const char *warning;       /* that came with them, or empty */
    time_t as_of;
    bool zoomed; /* otherwise the scale is fitted */

    /* Drawing brings these within bounds, and says how many lines there is room for. */
    int scale, scroll, room;
};

/* Fills a framed page, with the keys at its foot. Any other page gets all that there is. */
void dashboard_draw(struct printer *printer, struct dashboard *dashboard);
