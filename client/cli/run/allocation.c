#include "client/cli/run/allocation.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/lib/environment/launcher.h"

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

/* Keeps `number` as it is if the variable is not set. */
static bool read_number(const char *name, uint32_t *number, struct error *error)
{
    uint64_t value;
    if (!*variable(name))
        return true;
    if (!text_to_number(variable(name), LIMIT_WORLD_SIZE, &value))
        return fail(error, ERROR_INVALID, "%s is \"%s\", and not a number up to %d", name,
                    variable(name), LIMIT_WORLD_SIZE);
    *number = (uint32_t)value;
    return true;
}

static bool read_step(struct allocation *allocation, struct error *error)
{
    uint32_t local_rank = 0;
    if (!read_number("SLURM_PROCID", &allocation->rank, error) ||
        !read_number("SLURM_NTASKS", &allocation->size, error) ||
        !read_number("SLURM_STEP_NUM_TASKS", &allocation->size, error) ||
        !read_number("SLURM_LOCALID", &local_rank, error))
        return false;
    allocation->is_first_on_node = local_rank == 0;
    if (*variable("SLURMD_NODENAME"))
        text_copy(allocation->node, sizeof allocation->node, variable("SLURMD_NODENAME"));
    text_format(allocation->id, sizeof allocation->id, "%s.%s.%s", variable("SLURM_JOB_ID"),
                variable("SLURM_STEP_ID"), variable("SLURM_RESTART_COUNT"));
    return allocation->rank < allocation->size ||
           fail(error, ERROR_INVALID, "SLURM_PROCID is %u, and the step has only %u tasks",
                allocation->rank, allocation->size);
}

bool allocation_read(struct allocation *allocation, const struct run_options *options,
                     struct error *error)
{
    *allocation = (struct allocation){.size = 1, .is_first_on_node = true};
    gethostname(allocation->node, sizeof allocation->node - 1);
    if (options->nodes > 1) {
        allocation->rank = options->node_rank;
        allocation->size = options->nodes;
        /* Containers and cloned machines may have one name. */
        text_append(allocation->node, sizeof allocation->node, ".%u", allocation->rank);
        text_format(allocation->id, sizeof allocation->id, "%s", options->head);
    } else if (!options->nodes && launcher_is_in_srun_step() && !read_step(allocation, error)) {
        return false;
    }
    text_clean(allocation->node);
    return true;
}

bool allocation_needs_srun(const struct run_options *options)
{
    uint32_t nodes = 1;
    return !options->nodes && !launcher_is_in_srun_step() &&
           read_number("SLURM_JOB_NUM_NODES", &nodes, &(struct error){0}) && nodes > 1;
}
