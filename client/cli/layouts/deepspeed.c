/*
 * DeepSpeed writes a directory for each tag: the model's states, and with ZeRO each rank's share of
 * the optimizer. Then it names the tag in the file `latest` beside it.
 */
#include "client/cli/layouts/deepspeed.h"

#include <inttypes.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/formats/input.h"
#include "client/cli/formats/pickle.h"
#include "client/cli/formats/pytorch.h"
#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/lib/base/files.h"
#include "common/scope.h"
#include "common/text.h"

#define MODEL_STATES "mp_rank_00_model_states.pt"
/* With ZeRO-3, each rank has its own. */
#define SHARDED_MODEL_STATES "zero_pp_rank_0_" MODEL_STATES
#define BLANKS " \t\r\n"

bool deepspeed_is_checkpoint(const char *name, const json_t *names)
{
    (void)name;
    return filename_any_matches(names, DEEPSPEED_FILES);
}

static const char *first_model_states(const char *directory)
{
    return path_exists(directory, MODEL_STATES) ? MODEL_STATES : SHARDED_MODEL_STATES;
}

bool deepspeed_read(json_t *candidate, const char *path)
{
    scoped_pickle states = pytorch_read(path, first_model_states(path));
    int64_t steps = pickle_count(states.root, "global_steps");
    if (steps >= 0)
        position_set_steps(candidate, 0, steps);
    else
        position_read_name(candidate, files_name(path), CONVENTION_NONE);
    return true;
}

static void check_count(json_t *candidate, const char *directory, const char *pattern,
                        int64_t ranks)
{
    json_auto_t *names = path_list(directory, &(struct error){0});
    int64_t found = 0;
    for (size_t i = 0; i < json_array_size(names); i++)
        found += filename_matches(text_at(names, i), pattern);
    if (found < ranks)
        candidate_set_problem(candidate, "it has %" PRId64 " of its %" PRId64 " files %s", found,
                              ranks, pattern);
}

void deepspeed_check(json_t *candidate, const char *directory, const char *name)
{
    const char *first = first_model_states(directory);
    if (!path_exists(directory, first))
        candidate_set_problem(candidate, "it lacks the first rank's model states");
    if (strcmp(name, first) != 0)
        return;
    scoped_pickle states = pytorch_read(directory, first);
    int64_t replicas = pickle_count(states.root, "dp_world_size");
    int64_t slices = pickle_count(states.root, "mp_world_size");
    if (replicas < 1 || replicas > INT32_MAX || slices < 1 || slices > INT32_MAX)
        return;
    bool is_sharded = strcmp(first, SHARDED_MODEL_STATES) == 0;
    check_count(candidate, directory, "*mp_rank_*_model_states.pt",
                is_sharded ? replicas * slices : slices);
    /* It records these only if each rank saves a share of the optimizer. */
    const struct pickle_value *shapes = pickle_get(states.root, "param_shapes");
    if (shapes && shapes->kind != PICKLE_NONE)
        check_count(candidate, directory, "*zero_pp_rank_*_optim_states.pt", replicas * slices);
}

static json_t *read_latest(const char *directory)
{
    scoped_input input = input_open(directory, DEEPSPEED_LATEST);
    scoped_memory char *text = input.size <= PATH_MAX ? input_load(&input, 0, input.size) : NULL;
    if (!text)
        return NULL;
    const char *tag = text_skip_bom(text);
    tag += strspn(tag, BLANKS);
    size_t length = strlen(tag);
    while (length > 0 && strchr(BLANKS "/", tag[length - 1]))
        length--;
    return length ? json_stringn_nocheck(tag, length) : NULL;
}

void deepspeed_follow_latest(const char *directory, json_t *candidates)
{
    json_auto_t *latest = read_latest(directory);
    if (!latest || !rows_find(candidates, "layout", LAYOUT_DEEPSPEED))
        return;
    json_t *candidate = rows_find(candidates, "name", json_string_value(latest));
    if (!candidate) {
        candidate = candidate_new(directory, json_string_value(latest), LAYOUT_DEEPSPEED);
        candidate_set_problem(candidate,
                              "the file " DEEPSPEED_LATEST " names it, but it is not there");
        json_array_append_new(candidates, candidate);
    }
    json_object_set_new(candidate, "named_newest", json_integer(1));
}
