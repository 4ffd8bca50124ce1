/* What a run asks of its daemon. Events are handled while these wait. */
#pragma once

#include "client/cli/run/events.h"

/*
 * Until a private daemon can start jobs. On the head, that is once all daemons are there and have
 * taken the archive over. A failure becomes news.
 */
void daemon_calls_await_ready(struct run *run);
/* As `epochctl stop`, without waiting for the save. */
void daemon_calls_request_stop(struct run *run, const char *job);
/* Before a worker is ended for making no call. */
void daemon_calls_report_stall(struct run *run, const char *job, uint32_t rank, int64_t idle_ms);
/* So that the next run restores the jobs that this one has finished, and does not train them again.
 */
void daemon_calls_take_back_exits(struct run *run);
/* Until a private daemon has committed all that was handed over. */
void daemon_calls_await_commits(struct run *run);
/* Until the archive has all of a private daemon's jobs, or a service's that were led from here. */
void daemon_calls_await_archive(struct run *run);
