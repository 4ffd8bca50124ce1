/*
 * The Hugging Face Trainer writes checkpoint-STEPS in place: the model, its arguments, the
 * optimizer, the scheduler, each rank's random state, and last trainer_state.json.
 */
#include <inttypes.h>

#include "client/cli/entry.h"
#include "client/cli/field.h"
#include "client/cli/formats/document.h"
#include "client/cli/formats/pytorch.h"
#include "client/cli/layouts/layouts.h"
#include "client/cli/naming.h"
#include "client/cli/position.h"
#include "client/cli/tree.h"
#include "client/lib/files.h"
#include "common/text.h"

#define STATE "trainer_state.json"
#define ARGUMENTS "training_args.bin"
#define CHECKPOINT "checkpoint-[0-9]*"
#define WEIGHTS "model*.safetensors|pytorch_model*.bin|adapter_model.*"

static bool has_only_configuration(const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!naming_matches(text_at(names, i), "*config.json|.tmp*"))
            return false;
    return json_array_size(names) > 0;
}

bool trainer_is_checkpoint(const char *name, const json_t *names)
{
    if (naming_matches(name, CHECKPOINT) &&
        (tree_any_matches(names, ARGUMENTS "|" WEIGHTS) || has_only_configuration(names)))
        return true;
    return tree_any_matches(names, STATE);
}

static void check_random_states(json_t *entry, const char *path)
{
    scoped_pickle arguments = pytorch_read(path, ARGUMENTS);
    int64_t ranks = pickle_count(pickle_get(arguments.root, "distributed_state"), "num_processes");
    entry_require(entry, "rng_state.pth|rng_state_0.pth", "rng_state.pth");
    for (int64_t rank = 1; rank < ranks && entry_is_whole(entry); rank++) {
        char name[64];
        text_format(name, sizeof name, "rng_state_%" PRId64 ".pth", rank);
        if (!tree_has(path, name))
            entry_set_problem(entry, "it lacks %s", name);
    }
}

static void check_files(json_t *entry, const char *path)
{
    entry_require(entry, STATE, STATE);
    entry_require(entry, "*.safetensors|*model*.bin|*model*/*.distcp|*_model_states.pt",
                  "the model's weights");
    if (entry_has_file(entry, "model-*-of-*|pytorch_model-*-of-*"))
        entry_require(entry, "*.index.json", "the index of the model's shards");
    /* DeepSpeed keeps both in files of its own. */
    if (!entry_has_file(entry, DEEPSPEED_FILES)) {
        entry_require(entry, "*optimizer*", "optimizer.pt");
        entry_require(entry, "scheduler.pt", "scheduler.pt");
    }
    check_random_states(entry, path);
}

bool trainer_read(json_t *entry, const char *path)
{
    json_auto_t *state = layouts_read_record(entry, path, STATE);
    int64_t steps = document_count(state, "global_step");
    /* The epochs done, with a fraction. */
    double epochs = json_number_value(json_object_get(state, "epoch"));
    int64_t epoch = epochs > 0 && epochs < INT32_MAX ? (int64_t)epochs : 0;
    if (steps < 0 && naming_matches(files_name(path), CHECKPOINT))
        steps = naming_read_numbers(files_name(path)).serial;
    position_clear(entry);
    if (steps >= 0)
        position_set_steps(entry, epoch - (epoch > 0 && (double)epoch == epochs), steps);
    check_files(entry, path);
    return true;
}
