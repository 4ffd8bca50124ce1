/*
 * One file of a framework's checkpoint, which the first byte picks. Whatever it has in it, a
 * position is one that a job could have saved, and the file is never complete once it is empty.
 */
#include <string.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/json/field.h"
#include "common/scope.h"
#include "proto/protocol.h"
#include "tests/fuzz/directories.h"

/* The file, and then any that lie beside it. seeds.py follows this order. */
static const char *const layouts[] = {
    "last.ckpt",
    "cp-1.keras",
    "cp-1.h5",
    "step-1/model.safetensors",
    "step-1/model.index.json step-1/a",
    "step-1/.metadata step-1/__0_0.distcp",
    "ckpt-1.index ckpt-1.data-00000-of-00001",
    "checkpoint-1/trainer_state.json checkpoint-1/model.safetensors",
    "checkpoint-1/training_args.bin checkpoint-1/rng_state_0.pth",
    "backup/training_metadata.json backup/latest.weights.h5",
    "tag/mp_rank_00_model_states.pt",
    "1/_CHECKPOINT_METADATA",
    "1/manifest.ocdbt 1/_METADATA",
};

void fuzz_run(char *data, size_t size)
{
    if (size == 0)
        return;
    fuzz_enter_scratch();
    scoped_memory char *names = strdup(layouts[(uint8_t)*data % COUNT_OF(layouts)]);
    expect(names);
    for (char *rest = names; rest;)
        directory_add_file(strsep(&rest, " "));
    fuzz_write_file(names, data + 1, size - 1);

    json_auto_t *candidates = directory_list();
    expect(candidates && json_array_size(candidates) <= 1);
    const json_t *candidate = json_array_get(candidates, 0);
    expect(number_of(candidate, "epoch") >= INITIAL_EPOCH && number_of(candidate, "step") >= 0);
    expect(size > 1 || (candidate && !candidate_is_complete(candidate)));
}
