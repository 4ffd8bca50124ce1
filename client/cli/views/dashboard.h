/* What `top` draws: a summary of the node, and a row and a timeline for each job. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "client/cli/terminal/printer.h"

struct dashboard {
    const json_t *node, *jobs; /* borrowed, and NULL until they are known */
    const char *stale_reason;  /* why they may be out of date, or empty */
    const char *warning;       /* that came with them, or empty */
    time_t as_of;
    bool zoomed; /* otherwise the scale is fitted */

    /* Drawing brings these within bounds, and says how many lines there is room for. */
    int scale, scroll, visible_lines;
};

/* Fills the full screen, with the keys in a footer. Any other printer gets every line. */
void dashboard_draw(struct printer *printer, struct dashboard *dashboard);
