/*
 * Accelerate's save_state() writes the models, optimizers and schedulers, and then each rank's
 * random state. It records no position, and the number in its own checkpoint_N only counts the
 * saves.
 */
#include "client/cli/entry.h"
#include "client/cli/field.h"
#include "client/cli/formats/ending.h"
#include "client/cli/layouts/layouts.h"
#include "client/cli/naming.h"
#include "client/cli/position.h"
#include "client/cli/tree.h"
#include "client/lib/files.h"
#include "common/text.h"

#define RANDOM_STATES "random_states_*.pkl"
#define FIRST_RANDOM_STATE "random_states_0.pkl"

bool accelerate_is_checkpoint(const char *name, const json_t *names)
{
    if (tree_any_matches(names, "trainer_state.json"))
        return false;
    if (tree_any_matches(names, RANDOM_STATES))
        return true;
    /* It has no file of the other names, so these are another program's. */
    return naming_matches(name, "checkpoint_[0-9]*") && !tree_any_matches(names, "*.pt|*.json") &&
           tree_any_matches(names, "model.safetensors|pytorch_model*");
}

/* Names alone do not show that Accelerate has begun to write here. */
static bool has_begun(const json_t *entry, const char *path)
{
    return entry_has_file(entry, RANDOM_STATES "|optimizer.bin|pytorch_model*/*") ||
           ending_of(path, "model.safetensors") != ENDING_UNKNOWN ||
           ending_of(path, "pytorch_model.bin") != ENDING_UNKNOWN;
}

/* load_state() goes on in silence without a rank's random state. */
static void check_random_states(json_t *entry, const char *path)
{
    size_t ranks = 0;
    const char *name;
    json_t *size;
    json_object_foreach (json_object_get(entry, "sizes"), name, size)
        ranks += naming_matches(name, RANDOM_STATES);
    entry_require(entry, FIRST_RANDOM_STATE, FIRST_RANDOM_STATE);
    for (size_t rank = 1; rank < ranks; rank++) {
        char wanted[64];
        text_format(wanted, sizeof wanted, "random_states_%zu.pkl", rank);
        if (!tree_has(path, wanted))
            entry_set_problem(entry, "it lacks %s", wanted);
    }
}

bool accelerate_read(json_t *entry, const char *path)
{
    position_read_name(entry, files_name(path), CONVENTION_NONE);
    position_doubt_if_zero_is_saved(entry);
    if (has_begun(entry, path)) {
        entry_require(entry, "*model*", "the model's weights");
        check_random_states(entry, path);
    }
    return true;
}
