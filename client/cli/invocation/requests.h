/*
 * The requests to the daemon that several commands make. Each is about the invocation's selection,
 * blocks until it is answered, and gives a new reference, or NULL and the error.
 */
#pragma once

#include "client/cli/invocation/invocation.h"

/* For channel_options.on_message, with the invocation as the owner. Shows warnings and progress. */
void requests_on_message(void *owner, const pb_Reply *message);

/* Makes a request that takes a Selection or nothing, and gives its rows. */
json_t *requests_rows(struct invocation *invocation, pb_size_t tag, struct error *error);
/* The same for one that has no rows. */
bool requests_change(struct invocation *invocation, pb_size_t tag, struct error *error);

typedef json_t *requester(struct invocation *invocation, struct error *error);

/* This node, without its users. */
requester requests_node_status;
/* These are sorted by owner and name. A job's details are its ranks and events. */
requester requests_nodes, requests_jobs, requests_job_details;
/* What `epochctl report` gives. */
requester requests_report;
/* Oldest first. */
requester requests_checkpoints;
/* The same, as if no id had been given. */
requester requests_checkpoints_of_any_id;
/* The one with the given id, in whatever state. */
requester requests_checkpoint;
