#include "client/cli/run/plan.h"

#include <string.h>
#include <strings.h>

#include "client/cli/terminal/prompt.h"
#include "client/lib/connection/own_daemon.h"
#include "client/lib/environment/placement.h"
#include "common/address.h"
#include "common/own_store.h"
#include "common/scope.h"

enum {
    START_TIMEOUT_MS = 10 * 60 * 1000
};

int64_t plan_start_timeout_ms(const struct plan *plan)
{
    return plan->given_timeout_ms ? plan->given_timeout_ms : START_TIMEOUT_MS;
}

static void cut_slashes(char *path)
{
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
}

void plan_resolve_path(const char *given, char path[PATH_MAX])
{
    scoped_memory char *working = *given == '/' ? NULL : getcwd(NULL, 0);
    text_format(path, PATH_MAX, "%s%s%s", working ? working : "", working ? "/" : "", given);
    cut_slashes(path);
}

static void resolve_archive(struct plan *plan)
{
    const char *given = plan->options->archive;
    /* A shell leaves it after an equals sign, and in quotes. */
    const char *home = text_after("~/", given) ? getenv("HOME") : NULL;
    if (home || strstr(given, ":/"))
        text_format(plan->archive, sizeof plan->archive, "%s%s", home ? home : "", given + !!home);
    else
        plan_resolve_path(given, plan->archive);
    cut_slashes(plan->archive);
}

/* An array's tasks run side by side, unless they say that each goes on from another. */
static void separate_array_task(struct plan *plan)
{
    const char *task = getenv("SLURM_ARRAY_TASK_ID");
    const char *resume = getenv("EPOCHD_RESUME");
    uint64_t number;
    if (task && text_to_number(task, UINT64_MAX, &number) &&
        !(resume && strcasecmp(resume, "any") == 0))
        text_append(plan->archive, sizeof plan->archive, "/task-%ju", (uintmax_t)number);
}

static bool check_service(const struct plan *plan, struct channel *service, struct error *error)
{
    channel_request(service, pb_Request_status_tag);
    if (!channel_call(service, pb_Reply_status_tag, error))
        return false;
    if (plan->options->config)
        return fail(error, ERROR_INVALID,
                    "--config is for a private daemon, and this node has a service; to have a "
                    "private one all the same, give --state-dir");
    if (!*plan->archive || strcmp(plan->archive, service->reply.status.archive) == 0)
        return true;
    struct plan private = *plan;
    separate_array_task(&private);
    if (own_store_exists_at(private.archive))
        return fail(error, ERROR_INVALID,
                    "%s has checkpoints, which this node's service would not resume; to go on from "
                    "them with a private daemon, give --state-dir",
                    private.archive);
    if (plan->allocation.rank == 0)
        prompt_say("using this node's service, and not the archive %s; for a private daemon with "
                   "that archive, give --state-dir",
                   plan->archive);
    return true;
}

static bool choose_private(struct plan *plan, struct error *error)
{
    plan->is_private = true;
    if (*plan->archive)
        separate_array_task(plan);
    if (allocation_needs_srun(plan->options))
        return fail(error, ERROR_INVALID,
                    "this job has several nodes, and each needs a daemon; write `srun epochctl run "
                    "...`, or give --nodes 1");
    if (!*plan->archive && (plan->allocation.size > 1 || !plan->options->state_dir))
        return fail(error, ERROR_INVALID,
                    "give --archive, with a directory that all nodes share or s3://BUCKET/PREFIX: "
                    "a later launch on other nodes would otherwise start afresh");
    if (!*plan->archive && placement_scheduler())
        prompt_say("without --archive, only a launch that sees %s resumes this job",
                   plan->options->state_dir);
    return true;
}

/* It would keep the store locked for minutes. */
static bool uses_own_daemon_there(struct plan *plan)
{
    plan_resolve_path(plan->options->state_dir, plan->own_socket);
    text_append(plan->own_socket, sizeof plan->own_socket, "/" OWN_STORE_SOCKET);
    if (*plan->archive || plan->allocation.size > 1 || !address_is_listened_on(plan->own_socket))
        return false;
    plan->connection.address = plan->own_socket;
    return true;
}

bool plan_choose_daemon(struct plan *plan, struct error *error)
{
    const struct run_options *options = plan->options;
    if (options->archive)
        resolve_archive(plan);
    if (options->state_dir)
        return uses_own_daemon_there(plan) || choose_private(plan, error);

    struct channel_options connection = plan->connection;
    connection.reach = REACH_SERVICES;
    struct channel *service = channel_open(&connection, error);
    if (service) {
        bool fits = check_service(plan, service, error);
        channel_close(service);
        return fits;
    }
    const char *variable = getenv("EPOCHD_ADDRESS");
    if (connection.address || (variable && *variable) || error->code != ERROR_UNAVAILABLE ||
        own_daemon_would_hide(error))
        return false;
    /* The command then has the same checkpoints as it would have by itself. */
    if (!options->archive && !options->config && plan->allocation.size == 1 &&
        !placement_scheduler())
        return true;
    return choose_private(plan, error);
}
