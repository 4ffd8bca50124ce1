/* The JSON that the page shows. The requesters block, as those of requests.h do. */
#pragma once

#include "client/cli/invocation/requests.h"

/* The daemon, the totals, the nodes and all jobs. The worst nodes and jobs come first. */
requester documents_overview;
/* The selected job, with its ranks, events, launches and checkpoints. */
requester documents_job;

/* A new reference to an overview that has only the first jobs in which the text occurs. */
json_t *documents_filter(json_t *overview, const char *text);
