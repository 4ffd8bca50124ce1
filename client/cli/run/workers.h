/* What this node's workers have reported in one launch: see proto/run_report.h. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "common/error.h"
#include "proto/run_report.h"

struct worker {
    pid_t pid;
    uint32_t rank;
    char *job;
    bool has_left;
    int64_t progressed_ms;
};

struct workers {
    int socket;
    struct worker *items; /* those whose processes are alive */
    size_t count;
    /* Over all launches: for each job whose chief has been here, whether it has finished. */
    json_t *led_jobs;

    bool any_has_joined;
    bool were_told_to_stop, have_agreed_to_stop;
    bool have_saved;    /* and go on; the reader clears it */
    bool have_finished; /* and begun nothing since */
    bool were_relaunched_after_stop;
};

/* Opens the socket, and names it in our environment. */
bool workers_open(struct workers *workers, struct error *error);
/* Reads all reports that have come, and forgets the processes that are gone. */
void workers_update(struct workers *workers);
/* For the next launch. */
void workers_reset(struct workers *workers);
void workers_close(struct workers *workers);

/* The one in a job that has been idle for longest, or NULL. */
const struct worker *workers_most_idle(const struct workers *workers);
