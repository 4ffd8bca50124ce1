#include "client/cli/run/workers.h"

#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/clock.h"
#include "common/scope.h"

enum {
    REPORTS_PER_TURN = 1024
};

bool workers_open(struct workers *workers, struct error *error)
{
    *workers = (struct workers){socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                                .led_jobs = json_object()};
    /* With no name given, the kernel picks an abstract one, which a container sees too. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (workers->socket < 0 ||
        setsockopt(workers->socket, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) < 0 ||
        bind(workers->socket, (struct sockaddr *)&address, sizeof address.sun_family) < 0 ||
        getsockname(workers->socket, (struct sockaddr *)&address, &(socklen_t){sizeof address}) <
            0 ||
        setenv(RUN_SOCKET_VARIABLE, address.sun_path + 1, true) < 0)
        return fail_errno(error, "cannot open a socket for the workers");
    return true;
}

static struct worker *find(const struct workers *workers, pid_t pid,
                           const struct run_report *report)
{
    for (size_t i = 0; i < workers->count; i++) {
        struct worker *worker = &workers->items[i];
        if (worker->pid == pid && worker->rank == report->rank &&
            strcmp(worker->job, report->job) == 0)
            return worker;
    }
    return NULL;
}

static bool knows_process(const struct workers *workers, pid_t pid)
{
    for (size_t i = 0; i < workers->count; i++)
        if (workers->items[i].pid == pid)
            return true;
    return false;
}

static struct worker *add(struct workers *workers, pid_t pid, const struct run_report *report)
{
    struct worker *items = reallocarray(workers->items, workers->count + 1, sizeof *items);
    if (!items)
        return NULL;
    workers->items = items;
    items[workers->count] = (struct worker){pid, report->rank, strdup(report->job)};
    return items[workers->count].job ? &items[workers->count++] : NULL;
}

static void handle(struct workers *workers, pid_t pid, const struct run_report *report)
{
    struct worker *worker = find(workers, pid, report);
    switch (report->kind) {
    case RUN_REPORT_JOINED:
        workers->were_relaunched_after_stop |=
            workers->have_agreed_to_stop && !workers->have_finished && !knows_process(workers, pid);
        workers->any_has_joined = true;
        workers->have_finished = false;
        worker = worker ? worker : add(workers, pid, report);
        break;
    case RUN_REPORT_TOLD_TO_STOP:
        workers->were_told_to_stop = true;
        break;
    case RUN_REPORT_STOPPING:
        workers->have_agreed_to_stop = true;
        workers->have_finished = false;
        break;
    case RUN_REPORT_SAVED:
        workers->have_saved = true;
        workers->have_finished = false;
        break;
    case RUN_REPORT_FINISHED:
        workers->have_finished = true;
        break;
    default:
        break;
    }
    if (report->rank == 0 &&
        (report->kind == RUN_REPORT_JOINED || report->kind == RUN_REPORT_FINISHED))
        json_object_set_new(workers->led_jobs, report->job,
                            json_boolean(report->kind == RUN_REPORT_FINISHED));
    if (worker) {
        worker->has_left = report->kind == RUN_REPORT_LEFT;
        worker->progressed_ms = clock_steady_ms();
    }
}

/* Any user can send to an abstract socket. */
static bool receive(struct workers *workers)
{
    struct run_report report = {0};
    struct ucred sender;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof sender)];
    struct msghdr message = {.msg_iov = &(struct iovec){&report, sizeof report - 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    if (recvmsg(workers->socket, &message, 0) < 0)
        return false;
    const struct cmsghdr *credentials = CMSG_FIRSTHDR(&message);
    if (!credentials || credentials->cmsg_type != SCM_CREDENTIALS)
        return true;
    memcpy(&sender, CMSG_DATA(credentials), sizeof sender);
    report.job[sizeof report.job - 1] = '\0';
    if (sender.uid == geteuid() && sender.pid > 0)
        handle(workers, sender.pid, &report);
    return true;
}

void workers_update(struct workers *workers)
{
    /* So that a stream of reports holds nothing else up. */
    for (int i = 0; i < REPORTS_PER_TURN && receive(workers); i++)
        continue;
    size_t kept = 0;
    for (size_t i = 0; i < workers->count; i++) {
        if (kill(workers->items[i].pid, 0) == 0)
            workers->items[kept++] = workers->items[i];
        else
            free(workers->items[i].job);
    }
    workers->count = kept;
}

void workers_reset(struct workers *workers)
{
    for (size_t i = 0; i < workers->count; i++)
        free(workers->items[i].job);
    free(workers->items);
    *workers = (struct workers){workers->socket, .led_jobs = workers->led_jobs};
}

void workers_close(struct workers *workers)
{
    workers_reset(workers);
    json_decref(workers->led_jobs);
    scope_close(&workers->socket);
}

const struct worker *workers_most_idle(const struct workers *workers)
{
    const struct worker *found = NULL;
    for (size_t i = 0; i < workers->count; i++) {
        const struct worker *worker = &workers->items[i];
        if (!worker->has_left && (!found || worker->progressed_ms < found->progressed_ms))
            found = worker;
    }
    return found;
}
