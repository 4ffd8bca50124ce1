#include "client/lib/environment/launcher.h"

#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/environment/variable_origin.h"
#include "common/rules.h"
#include "common/scope.h"
#include "common/text.h"
#include "epochd.h"

/* Slurm's batch, extern and interactive steps have numbers from here up. */
#define SLURM_FIRST_SPECIAL_STEP UINT32_C(0xfffffff0)

struct launcher {
    const char *rank, *world_size; /* the names of variables */
    const char *id[3];             /* those that together tell one launch from another */
    bool (*applies)(void);
};

static const char *variable(const char *name)
{
    const char *value = name ? getenv(name) : NULL;
    return value && *value ? value : NULL;
}

/*
 * Only the first task of `srun --pty bash` has a terminal, and what is typed there runs alone. A
 * shell gives such a command a process group of its own, where a task is in that of its pid.
 */
static bool is_typed_in_srun_shell(void)
{
    const char *rank = variable("SLURM_PROCID");
    const char *task = variable("SLURM_TASK_PID");
    uint64_t pid;
    return variable("SLURM_PTY_PORT") && rank && strcmp(rank, "0") == 0 &&
           !(task && text_to_number(task, INT_MAX, &pid) && getpgid((pid_t)pid) == getpgrp());
}

/* A batch script has SLURM_PROCID too, but is one process however many tasks it asked for. */
bool launcher_is_in_srun_step(void)
{
    const char *step = variable("SLURM_STEP_ID");
    uint64_t number;
    return step && text_to_number(step, SLURM_FIRST_SPECIAL_STEP - 1, &number) &&
           !is_typed_in_srun_shell();
}

/* The pods of an Indexed Job may just as well be a sweep, with a job for each. */
static bool is_one_world(void)
{
    return variable("EPOCHD_WORLD_SIZE") != NULL;
}

static bool may_be_in_use(const struct launcher *launcher)
{
    return !launcher->applies || launcher->applies();
}

static const struct launcher own_variables = {"EPOCHD_RANK", "EPOCHD_WORLD_SIZE", {NULL}, NULL};

/* Whatever starts a process for each device is further in than what sets a node's TF_CONFIG. */
static bool starts_local_ranks(void)
{
    return variable("LOCAL_RANK") || variable("TORCHELASTIC_RUN_ID");
}

/*
 * Of two that are as near, the first wins. torchrun counts restarts for each node, so that count
 * would split one launch in two.
 */
static const struct launcher other_launchers[] = {
    {"RANK", "WORLD_SIZE", {"TORCHELASTIC_RUN_ID"}, starts_local_ranks},
    {"TF_CONFIG", "TF_CONFIG", {NULL}, NULL},
    {"RANK", "WORLD_SIZE", {"TORCHELASTIC_RUN_ID"}, NULL},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE"}, NULL},
    {"PMI_RANK", "PMI_SIZE", {"PMI_JOBID"}, NULL},
    {"SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"},
     launcher_is_in_srun_step},
    {"SLURM_PROCID",
     "SLURM_NTASKS",
     {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"},
     launcher_is_in_srun_step},
    {"JOB_COMPLETION_INDEX", "EPOCHD_WORLD_SIZE", {NULL}, is_one_world},
};

static bool read_number(const char *name, int64_t *value, struct error *error)
{
    uint64_t number;
    if (!text_to_number(variable(name), INT64_MAX, &number))
        return fail(error, ERROR_INVALID, "%s is \"%s\"; set it to a whole number, not negative",
                    name, variable(name));
    *value = (int64_t)number;
    return true;
}

static bool read_variables(const struct launcher *launcher, struct launch_info *launch,
                           struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(launcher->id); i++)
        if (variable(launcher->id[i]))
            text_append(launch->launch_id, sizeof launch->launch_id, "%s%s",
                        launch->launch_id[0] ? "." : "", variable(launcher->id[i]));
    return read_number(launcher->rank, &launch->rank, error) &&
           read_number(launcher->world_size, &launch->world_size, error);
}

static int64_t count_tasks(const json_t *cluster, const char *type)
{
    const json_t *tasks = json_object_get(cluster, type);
    return (int64_t)(json_array_size(tasks) + json_object_size(tasks));
}

static int64_t task_index(const json_t *task)
{
    const json_t *index = json_object_get(task, "index");
    uint64_t number;
    if (json_is_string(index) && text_to_number(json_string_value(index), INT64_MAX, &number))
        return (int64_t)number;
    return json_is_integer(index) ? json_integer_value(index) : -1;
}

static bool find_rank_in_cluster(const json_t *cluster, const json_t *task,
                                 struct launch_info *launch, struct error *error)
{
    /* "master" is the chief's name in older clusters. */
    const char *chief = json_object_get(cluster, "chief") ? "chief" : "master";
    const char *type = json_string_value(json_object_get(task, "type"));
    int64_t index = task_index(task);
    if (!type || index < 0)
        return fail(error, ERROR_INVALID,
                    "TF_CONFIG needs a \"task\" with a \"type\" and an \"index\" from 0");
    if (strcmp(type, chief) != 0 && strcmp(type, "worker") != 0)
        return fail(error, ERROR_INVALID,
                    "by TF_CONFIG this is a task of type \"%s\", which has no rank; only the chief "
                    "and workers join, unless rank and world size are given",
                    type);
    if (index >= count_tasks(cluster, type))
        return fail(error, ERROR_INVALID, "the cluster in TF_CONFIG has no %s with index %" PRId64,
                    type, index);

    int64_t chiefs = count_tasks(cluster, chief);
    launch->rank = strcmp(type, chief) == 0 ? index : chiefs + index;
    launch->world_size = chiefs + count_tasks(cluster, "worker");
    return true;
}

/* One with no cluster leaves the launch as it is. */
static bool read_tf_config(struct launch_info *launch, struct error *error)
{
    json_error_t problem;
    json_auto_t *config = json_loads(variable("TF_CONFIG"), 0, &problem);
    if (!json_is_object(config))
        return fail(error, ERROR_INVALID, "TF_CONFIG is not a JSON object%s%s", config ? "" : ": ",
                    config ? "" : problem.text);
    const json_t *cluster = json_object_get(config, "cluster");
    return json_object_size(cluster) == 0 ||
           find_rank_in_cluster(cluster, json_object_get(config, "task"), launch, error);
}

static bool has_rank(const struct launch_info *launch)
{
    return launch->rank != EPOCHD_UNSET;
}

static bool is_set(const struct launcher *launcher)
{
    return variable(launcher->rank) && variable(launcher->world_size) && may_be_in_use(launcher);
}

static bool is_tf_config(const struct launcher *launcher)
{
    return strcmp(launcher->rank, "TF_CONFIG") == 0;
}

static unsigned distance_of(const struct launcher *launcher)
{
    unsigned rank = variable_origin_distance(launcher->rank);
    unsigned world_size = variable_origin_distance(launcher->world_size);
    return rank < world_size ? rank : world_size;
}

/* One launcher may start another, and only the innermost gives each process a rank of its own. */
static const struct launcher *find_innermost(const struct launcher *except)
{
    const struct launcher *found = NULL;
    for (size_t i = 0; i < COUNT_OF(other_launchers); i++) {
        const struct launcher *launcher = &other_launchers[i];
        if (launcher != except && is_set(launcher) &&
            (!found || distance_of(launcher) < distance_of(found)))
            found = launcher;
    }
    return found;
}

static bool read_environment(struct launch_info *launch, struct error *error)
{
    const struct launcher *launcher =
        is_set(&own_variables) ? &own_variables : find_innermost(NULL);
    if (launcher && is_tf_config(launcher)) {
        if (!read_tf_config(launch, error))
            return false;
        launcher = has_rank(launch) ? NULL : find_innermost(launcher);
    }
    return !launcher || read_variables(launcher, launch, error);
}

/* The parts of a heterogeneous job each have an id, and share that of the first. */
static void read_allocation(struct launch_info *launch)
{
    const char *leader = variable("SLURM_JOB_ID_HET_GROUP_0");
    const char *id = leader ? leader : variable("SLURM_JOB_ID");
    if (id && launcher_is_in_srun_step())
        text_copy(launch->allocation, sizeof launch->allocation, id);
    text_clean(launch->allocation);
}

const char *launcher_scheduler_job(void)
{
    static const char *const names[] = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (variable(names[i]))
            return variable(names[i]);
    return "";
}

/* Half of a pair shows that this is one worker of many, and must not pass for a lone chief. */
static bool check_is_alone(const struct launcher *launcher, struct error *error)
{
    const char *rank = variable(launcher->rank);
    const char *world_size = variable(launcher->world_size);
    if ((rank && strcmp(rank, "0") != 0) || (world_size && strcmp(world_size, "1") != 0))
        return fail(error, ERROR_INVALID, "%s is set and %s is not; set both, or neither",
                    rank ? launcher->rank : launcher->world_size,
                    rank ? launcher->world_size : launcher->rank);
    return true;
}

static bool check_no_launcher_has_more(struct error *error)
{
    bool alone = check_is_alone(&own_variables, error);
    for (size_t i = 0; alone && i < COUNT_OF(other_launchers); i++)
        alone = is_tf_config(&other_launchers[i]) || !may_be_in_use(&other_launchers[i]) ||
                check_is_alone(&other_launchers[i], error);
    return alone;
}

static bool default_to_lone_chief(int64_t rank, int64_t world_size, struct launch_info *launch,
                                  struct error *error)
{
    if (world_size == EPOCHD_UNSET && !check_no_launcher_has_more(error))
        return false;
    if (rank > 0 || world_size > 1)
        return fail(error, ERROR_INVALID,
                    "no launcher says what the %s is; give both rank and world size",
                    rank > 0 ? "world size" : "rank");
    launch->rank = 0;
    launch->world_size = 1;
    return true;
}

bool launcher_find_rank(int64_t rank, int64_t world_size, struct launch_info *launch,
                        struct error *error)
{
    *launch = (struct launch_info){.rank = EPOCHD_UNSET, .world_size = EPOCHD_UNSET};
    read_allocation(launch);
    bool is_valid = read_environment(launch, error);
    if ((rank == EPOCHD_UNSET || world_size == EPOCHD_UNSET) &&
        (!is_valid ||
         (!has_rank(launch) && !default_to_lone_chief(rank, world_size, launch, error))))
        return false;

    /* A world of another size is not the one that this launcher started. */
    if (world_size != EPOCHD_UNSET && world_size != launch->world_size) {
        launch->launch_id[0] = '\0';
        launch->rank = world_size == 1 ? 0 : launch->rank;
        launch->world_size = world_size;
    }
    if (rank != EPOCHD_UNSET)
        launch->rank = rank;
    return rules_check_rank(launch->rank, launch->world_size, error);
}
