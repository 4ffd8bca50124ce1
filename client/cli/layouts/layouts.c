#include "client/cli/layouts/layouts.h"

#include "client/cli/entry.h"
#include "client/cli/field.h"
#include "client/cli/formats/document.h"
#include "client/cli/formats/ending.h"
#include "client/cli/naming.h"
#include "client/cli/tree.h"
#include "client/lib/files.h"
#include "common/scope.h"

/* One that may have another within it comes before that. */
static const struct {
    const char *layout;
    layout_test *matches;
    layout_reader *read;
} directories[] = {
    {"lightning", lightning_is_directory, lightning_read},
    {"accelerate", accelerate_is_checkpoint, accelerate_read},
    {"trainer", trainer_is_checkpoint, trainer_read},
    {LAYOUT_DEEPSPEED, deepspeed_is_checkpoint, deepspeed_read},
    {"dcp", dcp_is_checkpoint, dcp_read},
    {"orbax", orbax_is_checkpoint, orbax_read},
    {"keras", keras_is_backup, keras_read_backup},
    {"saved-model", keras_is_saved_model, keras_read_saved_model},
};

const char *layouts_suggest(const char *path, const json_t *names)
{
    for (size_t i = 0; i < COUNT_OF(directories); i++)
        if (directories[i].matches(files_name(path), names))
            return directories[i].layout;
    return NULL;
}

static const char *identify_directory(json_t *entry, const char *path)
{
    json_auto_t *names = tree_list(path, &(struct error){0});
    for (size_t i = 0; i < COUNT_OF(directories); i++)
        if (directories[i].matches(files_name(path), names) && directories[i].read(entry, path))
            return directories[i].layout;
    return NULL;
}

static const char *identify_file(json_t *entry, const char *path)
{
    if (naming_matches(path, NAMES_OF_KERAS))
        return keras_read_file(entry, path) ? "keras" : NULL;
    return lightning_read(entry, path) ? "lightning" : NULL;
}

bool layouts_identify(json_t *entry)
{
    const json_t *files = json_object_get(entry, "files");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *path = text_at(files, i);
        const char *layout =
            tree_is_directory(path) ? identify_directory(entry, path) : identify_file(entry, path);
        if (layout)
            return json_object_set_new(entry, "layout", json_string(layout)) == 0;
    }
    return false;
}

json_t *layouts_read_record(json_t *entry, const char *directory, const char *name)
{
    json_error_t problem = {0};
    json_t *record = document_read(directory, name, &problem);
    if (!record && problem.line > 0 && ending_of(directory, name) != ENDING_CUT_SHORT)
        entry_set_problem(entry, "%s is not JSON: on line %d, %s", name, problem.line,
                          problem.text);
    return record;
}
