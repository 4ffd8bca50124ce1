#include "client/lib/environment/launcher.h"
#include "common/scope.h"
#include "common/text.h"
#include "epochd.h"
#include "tests/unit/unit.h"

#define TF_CONFIG(cluster, type, index)                                                            \
    "TF_CONFIG={\"cluster\":{" cluster "},\"task\":{\"type\":\"" type "\",\"index\":" index "}}"
#define WORKERS "\"worker\":[\"a\",\"b\"]"
#define EVERY_ROLE WORKERS ",\"chief\":[\"c\"],\"ps\":[\"d\"],\"evaluator\":[\"e\"]"

/* The outcome is "RANK/WORLD_SIZE LAUNCH_ID", or words of the error. Pid 0 is this process. */
static const struct {
    const char *environment, *outcome;
} launches[] = {
    {"", "0/1 "},
    {"EPOCHD_RANK=1 EPOCHD_WORLD_SIZE=2 RANK=5 WORLD_SIZE=8 TF_CONFIG=nonsense", "1/2 "},
    {TF_CONFIG(WORKERS, "worker", "0") " RANK=5 WORLD_SIZE=8", "0/2 "},
    {TF_CONFIG(WORKERS, "worker", "0") " RANK=5 WORLD_SIZE=8 TORCHELASTIC_RUN_ID=r", "5/8 r"},
    {"TF_CONFIG={} PMI_RANK=1 PMI_SIZE=2", "1/2 "},
    {TF_CONFIG(EVERY_ROLE, "chief", "0"), "0/3 "},
    {TF_CONFIG(EVERY_ROLE, "worker", "\"1\""), "2/3 "},
    {TF_CONFIG(EVERY_ROLE, "evaluator", "0"), "has no rank"},
    {TF_CONFIG(EVERY_ROLE, "ps", "0"), "has no rank"},
    {TF_CONFIG(WORKERS, "worker", "2"), "no worker with index 2"},
    {"TF_CONFIG={}", "0/1 "},
    {"TF_CONFIG={'a':1}", "not a JSON object"},
    {"RANK=5 WORLD_SIZE=8 TORCHELASTIC_RUN_ID=r TORCHELASTIC_RESTART_COUNT=2 PMI_RANK=0 PMI_SIZE=2",
     "5/8 r"},
    {"OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 PMIX_NAMESPACE=n PMI_RANK=0 PMI_SIZE=2",
     "2/3 n"},
    {"PMI_RANK=1 PMI_SIZE=2 SLURM_PROCID=3 SLURM_NTASKS=4 SLURM_STEP_ID=0", "1/2 "},
    {"SLURM_PROCID=3 SLURM_NTASKS=4 SLURM_JOB_ID=77 SLURM_STEP_ID=0", "3/4 77.0"},
    {"SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_JOB_ID=77", "0/1 "},
    {"SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=4294967290", "0/1 "},
    {"SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=0 SLURM_PTY_PORT=1 SLURM_TASK_PID=1", "0/1 "},
    {"SLURM_PROCID=1 SLURM_NTASKS=4 SLURM_STEP_ID=0 SLURM_PTY_PORT=1 SLURM_TASK_PID=1", "1/4 0"},
    {"SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=0 SLURM_PTY_PORT=1 SLURM_TASK_PID=0", "0/4 0"},
    {"JOB_COMPLETION_INDEX=2 EPOCHD_WORLD_SIZE=4", "2/4 "},
    {"JOB_COMPLETION_INDEX=2", "0/1 "},
    {"RANK=1", "WORLD_SIZE is not"},
    {"PMI_RANK=1", "PMI_SIZE is not"},
    {"RANK=one WORLD_SIZE=2", "RANK is \"one\""},
    {"RANK=2 WORLD_SIZE=2", "from 0 to 1"},
};

static void set_environment(const char *assignments)
{
    static char copy[512];
    text_copy(copy, sizeof copy, assignments);
    clearenv();
    for (char *rest = copy, *word; (word = strsep(&rest, " ")) && *word;)
        putenv(word);
}

TEST_EACH(the_first_launcher_that_matches_gives_the_rank, COUNT_OF(launches))
{
    struct error error;
    struct launch_info launch;
    set_environment(launches[_i].environment);
    if (launcher_find_rank(EPOCHD_UNSET, EPOCHD_UNSET, &launch, &error)) {
        char found[512];
        text_format(found, sizeof found, "%jd/%jd %s", (intmax_t)launch.rank,
                    (intmax_t)launch.world_size, launch.launch_id);
        ck_assert_str_eq(found, launches[_i].outcome);
    } else {
        ck_assert_msg(strstr(error.text, launches[_i].outcome), "%s", error.text);
    }
}

TEST(arguments_win_even_over_a_bad_environment)
{
    struct error error;
    struct launch_info launch;
    set_environment(TF_CONFIG(EVERY_ROLE, "ps", "0"));
    assert_succeeds(launcher_find_rank(3, 4, &launch, &error));
    ck_assert(launch.rank == 3 && launch.world_size == 4);
}
