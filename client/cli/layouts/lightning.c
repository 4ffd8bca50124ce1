/* Lightning's checkpoint is one file of torch.save(), or a directory if the model is sharded. */
#include "client/cli/layouts/lightning.h"

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/formats/pickle.h"
#include "client/cli/formats/pytorch.h"
#include "client/cli/formats/truncation.h"
#include "client/cli/layouts/deepspeed.h"
#include "client/lib/base/files.h"

#define NAMES "*epoch=*.ckpt|*step=*.ckpt|last.ckpt|last-v*.ckpt|best*.ckpt"

bool lightning_is_directory(const char *name, const json_t *names)
{
    return filename_matches(name, "*.ckpt") && !filename_any_matches(names, "*.ckpt") &&
           (filename_matches(name, NAMES) ||
            filename_any_matches(names, "meta.pt|" DEEPSPEED_LATEST));
}

/* Between two epochs, and after a fit, "epoch" is already the next. */
static int64_t last_epoch(const struct pickle_value *checkpoint)
{
    const struct pickle_value *loop = pickle_get(pickle_get(checkpoint, "loops"), "fit_loop");
    int64_t started =
        pickle_count(pickle_get(pickle_get(loop, "epoch_progress"), "current"), "started");
    int64_t epoch = pickle_count(checkpoint, "epoch");
    return epoch > 0 ? epoch - (started == epoch) : 0;
}

/* For a file that cannot be read. */
static bool may_be_lightning(const char *path)
{
    return filename_matches(files_name(path), NAMES) ||
           (filename_matches(path, "*.ckpt") && truncation_check(path, "") == TRUNCATION_FOUND);
}

bool lightning_read(json_t *candidate, const char *path)
{
    const char *name = files_name(path);
    bool is_sharded = path_is_directory(path);
    scoped_pickle checkpoint = pytorch_read(path, is_sharded ? "meta.pt" : "");
    bool has_version = pickle_get(checkpoint.root, "pytorch-lightning_version");
    if (!is_sharded && !(checkpoint.root ? has_version : may_be_lightning(path)))
        return false;

    int64_t steps = pickle_count(checkpoint.root, "global_step");
    if (has_version && steps >= 0)
        position_set_steps(candidate, last_epoch(checkpoint.root), steps);
    else
        position_read_name(candidate, name, CONVENTION_LIGHTNING);
    int64_t version = filename_read_numbers(name).version;
    json_object_set_new(candidate, "version", json_integer(version > 0 ? version : 0));
    if (has_version && !is_sharded && !pickle_get(checkpoint.root, "optimizer_states"))
        candidate_set_problem(candidate, "it has only weights, from which Lightning cannot resume");
    return true;
}
