/*
 * Accelerate's save_state() writes the models, optimizers and schedulers, and then each rank's
 * random state. It records no position, and the number in its own checkpoint_N only counts the
 * saves.
 */
#include "client/cli/layouts/accelerate.h"

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/candidate/require.h"
#include "client/cli/files/filename.h"
#include "client/cli/formats/truncation.h"
#include "client/lib/base/files.h"
#include "common/text.h"

#define RANDOM_STATES "random_states_*.pkl"
#define FIRST_RANDOM_STATE "random_states_0.pkl"

bool accelerate_is_checkpoint(const char *name, const json_t *names)
{
    if (filename_any_matches(names, "trainer_state.json"))
        return false;
    if (filename_any_matches(names, RANDOM_STATES))
        return true;
    /* It has no file of the other names, so these are another program's. */
    return filename_matches(name, "checkpoint_[0-9]*") &&
           !filename_any_matches(names, "*.pt|*.json") &&
           filename_any_matches(names, "model.safetensors|pytorch_model*");
}

/* Names alone do not show that Accelerate has begun to write here. */
static bool has_begun(const json_t *candidate, const char *path)
{
    return candidate_has_file(candidate, RANDOM_STATES "|optimizer.bin|pytorch_model*/*") ||
           truncation_check(path, "model.safetensors") != TRUNCATION_UNKNOWN ||
           truncation_check(path, "pytorch_model.bin") != TRUNCATION_UNKNOWN;
}

/* load_state() silently continues without a rank's random state. */
static void check_random_states(json_t *candidate, const char *path)
{
    size_t ranks = 0;
    const char *name;
    json_t *size;
    json_object_foreach (json_object_get(candidate, "sizes"), name, size)
        ranks += filename_matches(name, RANDOM_STATES);
    require_file(candidate, FIRST_RANDOM_STATE, FIRST_RANDOM_STATE);
    for (size_t rank = 1; rank < ranks; rank++) {
        char wanted[64];
        text_format(wanted, sizeof wanted, "random_states_%zu.pkl", rank);
        require_path(candidate, path, wanted);
    }
}

bool accelerate_read(json_t *candidate, const char *path)
{
    position_read_name(candidate, files_name(path), CONVENTION_NONE);
    position_drop_if_zero_based(candidate);
    if (has_begun(candidate, path)) {
        require_file(candidate, "*model*", "the model's weights");
        check_random_states(candidate, path);
    }
    return true;
}
