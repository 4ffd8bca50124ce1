/*
 * Each line is a variable of the environment; `rank` and `world_size` stand for the arguments. A
 * rank is within its world, arguments win, and giving the result as arguments changes nothing.
 */
#include <string.h>

#include "client/lib/environment/launcher.h"
#include "common/scope.h"
#include "epochd.h"
#include "tests/fuzz/fuzz.h"

enum {
    MOST_VARIABLES = 32
};

static int64_t argument(const char *name)
{
    const char *value = getenv(name);
    return value ? strtoll(value, NULL, 10) : EPOCHD_UNSET;
}

static void check_rank(int64_t rank, int64_t world_size)
{
    struct error error;
    struct launch_info found;
    struct launch_info again;
    if (!launcher_find_rank(rank, world_size, &found, &error)) {
        expect_error(&error);
        expect(error.code == ERROR_INVALID);
        return;
    }
    expect(found.rank >= 0 && found.rank < found.world_size);
    expect(found.world_size <= LIMIT_WORLD_SIZE);
    expect(rank == EPOCHD_UNSET || rank == found.rank);
    expect(world_size == EPOCHD_UNSET || world_size == found.world_size);
    expect(launcher_find_rank(found.rank, found.world_size, &again, &error));
    expect(again.rank == found.rank && strcmp(again.launch_id, found.launch_id) == 0);
}

void fuzz_run(char *data, size_t size)
{
    (void)size;
    char *variables[MOST_VARIABLES + 1] = {NULL};
    /* No line may be empty: getenv() reads two bytes of each. */
    char *rest = data;
    for (size_t i = 0; i < MOST_VARIABLES; i++)
        variables[i] = strtok_r(NULL, "\n", &rest);
    char **own = environ;
    environ = variables;
    check_rank(argument("rank"), argument("world_size"));
    environ = own;
}
