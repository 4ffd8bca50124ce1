/* A job's recent events as a row of symbols, with the present at the right. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "client/cli/terminal/printer.h"

enum {
    TIMELINE_SCALES = 12,
    TIMELINE_MAX_CELLS = 512,
};

struct timeline {
    time_t now;
    int cells;
    int scale; /* from 0, which is a second a cell */
};

/* The finest scale that shows the last few events of each running job, or else of any job. */
int timeline_fit(const struct timeline *timeline, const json_t *jobs);
bool timeline_shows(const struct timeline *timeline, const json_t *event);

void timeline_put_axis(struct printer *printer, const struct timeline *timeline);
void timeline_put_job(struct printer *printer, const struct timeline *timeline, const json_t *job);
void timeline_put_legend(struct printer *printer);
