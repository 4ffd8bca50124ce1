#include "client/lib/environment/placement.h"

#include <jansson.h>
#include <netdb.h>
#include <string.h>

#include "common/address.h"
#include "common/scope.h"

static const struct {
    const char *variable, *name;
} schedulers[] = {
    {"SLURM_JOB_ID", "Slurm"},
    {"PBS_JOBID", "PBS"},
    {"LSB_JOBID", "LSF"},
    {"SGE_TASK_ID", "Grid Engine"},
    {"FLUX_JOB_ID", "Flux"},
    {"_CONDOR_JOB_AD", "HTCondor"},
    {"AWS_BATCH_JOB_ID", "AWS Batch"},
    {"SM_TRAINING_ENV", "SageMaker"},
    {"KUBERNETES_SERVICE_HOST", "Kubernetes"},
};

/* Each has a count of ranks on this machine, and one of all. */
static const char *const sizes[][2] = {
    {"LOCAL_WORLD_SIZE", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"},
    {"MPI_LOCALNRANKS", "PMI_SIZE"},
};

const char *placement_scheduler(void)
{
    for (size_t i = 0; i < COUNT_OF(schedulers); i++) {
        const char *value = getenv(schedulers[i].variable);
        if (value && *value)
            return schedulers[i].name;
    }
    return NULL;
}

/* 0 if it is not set. */
static uint64_t count_in(const char *variable)
{
    const char *text = getenv(variable);
    uint64_t count;
    return text && text_to_number(text, UINT64_MAX, &count) ? count : 0;
}

/* Only an address of this machine can be bound. A name that has none shows nothing. */
static bool is_another_machine(const char *host)
{
    struct addrinfo *found;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &found) != 0)
        return false;
    bool is_ours = false;
    for (const struct addrinfo *next = found; next && !is_ours; next = next->ai_next) {
        scoped_fd fd = socket(next->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        is_ours = bind(fd, next->ai_addr, next->ai_addrlen) == 0;
    }
    freeaddrinfo(found);
    return !is_ours;
}

static bool lists_another_machine(const json_t *tasks)
{
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const char *address = json_string_value(json_array_get(tasks, i));
        struct endpoint endpoint;
        if (address && address_split(address, &endpoint, &(struct error){0}) &&
            is_another_machine(endpoint.host))
            return true;
    }
    return false;
}

static bool tf_config_has_another_machine(void)
{
    const char *text = getenv("TF_CONFIG");
    json_auto_t *config = text ? json_loads(text, 0, NULL) : NULL;
    const json_t *cluster = json_object_get(config, "cluster");
    return lists_another_machine(json_object_get(cluster, "chief")) ||
           lists_another_machine(json_object_get(cluster, "master")) ||
           lists_another_machine(json_object_get(cluster, "worker"));
}

const char *placement_other_nodes(void)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (count_in(sizes[i][0]))
            return count_in(sizes[i][0]) < count_in(sizes[i][1]) ? sizes[i][0] : NULL;
    if (count_in("NODE_RANK"))
        return "NODE_RANK";
    const char *master = getenv("MASTER_ADDR");
    if (count_in("WORLD_SIZE") > 1 && master && is_another_machine(master))
        return "MASTER_ADDR";
    return tf_config_has_another_machine() ? "TF_CONFIG" : NULL;
}
