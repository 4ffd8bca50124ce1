/*
 * The Hugging Face Trainer writes checkpoint-STEPS in place: the model, its arguments, the
 * optimizer, the scheduler, each rank's random state, and last trainer_state.json.
 */
#include "client/cli/layouts/trainer.h"

#include <inttypes.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/candidate/require.h"
#include "client/cli/files/filename.h"
#include "client/cli/formats/pickle.h"
#include "client/cli/formats/python_json.h"
#include "client/cli/formats/pytorch.h"
#include "client/cli/json/field.h"
#include "client/cli/layouts/deepspeed.h"
#include "client/lib/base/files.h"
#include "common/text.h"

#define STATE "trainer_state.json"
#define ARGUMENTS "training_args.bin"
#define CHECKPOINT "checkpoint-[0-9]*"
#define WEIGHTS "model*.safetensors|pytorch_model*.bin|adapter_model.*"

static bool has_only_configuration(const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!filename_matches(text_at(names, i), "*config.json|.tmp*"))
            return false;
    return json_array_size(names) > 0;
}

bool trainer_is_checkpoint(const char *name, const json_t *names)
{
    if (filename_matches(name, CHECKPOINT) &&
        (filename_any_matches(names, ARGUMENTS "|" WEIGHTS) || has_only_configuration(names)))
        return true;
    return filename_any_matches(names, STATE);
}

static void check_random_states(json_t *candidate, const char *path)
{
    scoped_pickle arguments = pytorch_read(path, ARGUMENTS);
    int64_t ranks = pickle_count(pickle_get(arguments.root, "distributed_state"), "num_processes");
    require_file(candidate, "rng_state.pth|rng_state_0.pth", "rng_state.pth");
    for (int64_t rank = 1; rank < ranks && candidate_is_complete(candidate); rank++) {
        char name[64];
        text_format(name, sizeof name, "rng_state_%" PRId64 ".pth", rank);
        require_path(candidate, path, name);
    }
}

static void check_files(json_t *candidate, const char *path)
{
    require_file(candidate, STATE, STATE);
    require_file(candidate, "*.safetensors|*model*.bin|*model*/*.distcp|*_model_states.pt",
                 "the model's weights");
    if (candidate_has_file(candidate, "model-*-of-*|pytorch_model-*-of-*"))
        require_file(candidate, "*.index.json", "the index of the model's shards");
    /* DeepSpeed keeps both in files of its own. */
    if (!candidate_has_file(candidate, DEEPSPEED_FILES)) {
        require_file(candidate, "*optimizer*", "optimizer.pt");
        require_file(candidate, "scheduler.pt", "scheduler.pt");
    }
    check_random_states(candidate, path);
}

bool trainer_read(json_t *candidate, const char *path)
{
    json_auto_t *state = require_json(candidate, path, STATE);
    int64_t steps = python_json_count(state, "global_step");
    /* The epochs done, with a fraction. */
    double epochs = json_number_value(json_object_get(state, "epoch"));
    int64_t epoch = epochs > 0 && epochs < INT32_MAX ? (int64_t)epochs : 0;
    if (steps < 0 && filename_matches(files_name(path), CHECKPOINT))
        steps = filename_read_numbers(files_name(path)).serial;
    position_clear(candidate);
    if (steps >= 0)
        position_set_steps(candidate, epoch - (epoch > 0 && (double)epoch == epochs), steps);
    check_files(candidate, path);
    return true;
}
