#include "client/lib/job/supervisor.h"

#include <signal.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

#include "common/scope.h"

bool supervisor_report(const epochd_job *job, enum run_report_kind kind)
{
    if (!job->is_supervised)
        return true;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    text_copy(address.sun_path + 1, sizeof address.sun_path - 1, job->supervisor);
    size_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
    struct run_report report = {.kind = kind, .rank = (uint32_t)job->rank};
    text_copy(report.job, sizeof report.job, job->join_request.job);

    /* Its queue is short. Progress will be reported again, and the rest is worth a wait. */
    scoped_fd fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct timeval timeout = {.tv_sec = 5};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    return TEMP_FAILURE_RETRY(sendto(fd, &report, sizeof report,
                                     kind == RUN_REPORT_PROGRESS ? MSG_DONTWAIT : 0,
                                     (struct sockaddr *)&address, (socklen_t)size)) >= 0;
}

void supervisor_report_progress(epochd_job *job)
{
    if (!job->has_reached_supervisor || supervisor_report(job, RUN_REPORT_PROGRESS) ||
        errno != ECONNREFUSED)
        return;
    job->has_reached_supervisor = false;
    kill(getpid(), SIGTERM);
}

void supervisor_attach(epochd_job *job)
{
    const char *name = getenv(RUN_SOCKET_VARIABLE);
    if (!name)
        return;
    text_copy(job->supervisor, sizeof job->supervisor, name);
    job->is_supervised = true;
    job->has_unasked_sigterm =
        signals_is_unclaimed(SIGTERM) &&
        signals_catch(&series_backup(&job->series)->stop_signals, SIGTERM, &(struct error){0});
    /* In another network namespace, it is out of reach from the start. */
    job->has_reached_supervisor = supervisor_report(job, RUN_REPORT_JOINED);
}

void supervisor_note_commit(epochd_job *job, const pb_SaveResult *result)
{
    const struct series *backup = series_backup(&job->series);
    bool has_passed_stop = backup->stop_check && backup->checks > backup->stop_check &&
                           result->ticket > backup->ticket_before_stop;
    if (job->rank == 0 && strcmp(result->commit.series, backup->name) == 0 &&
        (backup->checks == 0 || has_passed_stop))
        supervisor_report(job, RUN_REPORT_SAVED);
}

void supervisor_yield_to_sigterm(epochd_job *job)
{
    const struct series *backup = series_backup(&job->series);
    if (!job->has_unasked_sigterm || backup->stop_check ||
        !signals_have_arrived(&backup->stop_signals) || !signals_is_unclaimed(SIGTERM))
        return;
    signal(SIGTERM, SIG_DFL);
    kill(getpid(), SIGTERM);
}
