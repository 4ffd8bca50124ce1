#include "client/cli/scan/identify.h"

#include "client/cli/candidate/candidate.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/json/field.h"
#include "client/cli/layouts/accelerate.h"
#include "client/cli/layouts/dcp.h"
#include "client/cli/layouts/deepspeed.h"
#include "client/cli/layouts/keras.h"
#include "client/cli/layouts/layout.h"
#include "client/cli/layouts/lightning.h"
#include "client/cli/layouts/orbax.h"
#include "client/cli/layouts/trainer.h"
#include "client/lib/base/files.h"
#include "common/scope.h"

/* One that may have another within it comes before that. */
static const struct {
    const char *layout;
    layout_test *matches;
    layout_reader *read;
} directory_layouts[] = {
    {"lightning", lightning_is_directory, lightning_read},
    {"accelerate", accelerate_is_checkpoint, accelerate_read},
    {"trainer", trainer_is_checkpoint, trainer_read},
    {LAYOUT_DEEPSPEED, deepspeed_is_checkpoint, deepspeed_read},
    {"dcp", dcp_is_checkpoint, dcp_read},
    {"orbax", orbax_is_checkpoint, orbax_read},
    {"keras", keras_is_backup, keras_read_backup},
    {"saved-model", keras_is_saved_model, keras_read_saved_model},
};

const char *identify_guess_layout(const char *path, const json_t *names)
{
    for (size_t i = 0; i < COUNT_OF(directory_layouts); i++)
        if (directory_layouts[i].matches(files_name(path), names))
            return directory_layouts[i].layout;
    return NULL;
}

static const char *identify_directory(json_t *candidate, const char *path)
{
    json_auto_t *names = path_list(path, &(struct error){0});
    for (size_t i = 0; i < COUNT_OF(directory_layouts); i++)
        if (directory_layouts[i].matches(files_name(path), names) &&
            directory_layouts[i].read(candidate, path))
            return directory_layouts[i].layout;
    return NULL;
}

static const char *identify_file(json_t *candidate, const char *path)
{
    if (filename_matches(path, KERAS_FILE_PATTERNS))
        return keras_read_file(candidate, path) ? "keras" : NULL;
    return lightning_read(candidate, path) ? "lightning" : NULL;
}

bool identify_layout(json_t *candidate)
{
    const json_t *files = json_object_get(candidate, "files");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *path = text_at(files, i);
        const char *layout = path_is_directory(path) ? identify_directory(candidate, path)
                                                     : identify_file(candidate, path);
        if (layout)
            return json_object_set_new(candidate, "layout", json_string(layout)) == 0;
    }
    return false;
}
