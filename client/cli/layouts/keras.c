/*
 * ModelCheckpoint writes a file, or with tf-keras a SavedModel, and only the name has the position.
 * Keras 3's BackupAndRestore writes the weights, and then the position. For TensorFlow's prefixes,
 * which tf-keras also writes, see tensorflow.c.
 */
#include "client/cli/entry.h"
#include "client/cli/field.h"
#include "client/cli/formats/document.h"
#include "client/cli/layouts/layouts.h"
#include "client/cli/naming.h"
#include "client/cli/position.h"
#include "client/cli/tree.h"
#include "client/lib/files.h"
#include "common/text.h"

#define BACKUP_WEIGHTS "latest.weights.h5"
#define BACKUP_POSITION "training_metadata.json"
#define FIRST_SHARD "_00000.weights.h5"
#define SAVED_VARIABLES "variables/variables.index"

bool keras_is_backup(const char *name, const json_t *names)
{
    (void)name;
    for (size_t i = 0; i < json_array_size(names); i++)
        if (naming_matches(text_at(names, i), NAMES_OF_KERAS) &&
            strcmp(text_at(names, i), BACKUP_WEIGHTS) != 0)
            return false;
    return tree_any_matches(names, BACKUP_POSITION);
}

/* Its epoch counts the finished ones. Its batch is the last finished, or 0 between epochs. */
bool keras_read_backup(json_t *entry, const char *path)
{
    json_auto_t *position = layouts_read_record(entry, path, BACKUP_POSITION);
    int64_t epochs = document_count(position, "epoch");
    int64_t batch = document_count(position, "batch");
    if (position && epochs < 0)
        return false;
    position_clear(entry);
    if (batch > 0)
        position_set(entry, epochs, batch);
    else if (epochs >= 0)
        position_set_epochs(entry, epochs);
    entry_require(entry, BACKUP_WEIGHTS, BACKUP_WEIGHTS);
    return true;
}

bool keras_is_saved_model(const char *name, const json_t *names)
{
    (void)name;
    return tree_any_matches(names, "saved_model.pb") ||
           (json_array_size(names) <= 2 && tree_any_matches(names, "variables") &&
            (json_array_size(names) == 1 || tree_any_matches(names, "assets")));
}

bool keras_read_saved_model(json_t *entry, const char *path)
{
    if (!entry_has_file(entry, "saved_model.pb|variables/variables*"))
        return false;
    bool is_of_keras = tree_has(path, "keras_metadata.pb");
    position_read_name(entry, files_name(path), is_of_keras ? CONVENTION_KERAS : CONVENTION_NONE);
    entry_require(entry, "saved_model.pb", "saved_model.pb");
    entry_require(entry, SAVED_VARIABLES, SAVED_VARIABLES);
    return true;
}

bool keras_find_index(const char *directory, const char *name, char *index, size_t size)
{
    if (!naming_matches(name, KERAS_SHARDS))
        return false;
    int length = (int)(strlen(name) - strlen(FIRST_SHARD));
    char first[NAME_MAX + 1];
    text_format(first, sizeof first, "%.*s" FIRST_SHARD, length, name);
    text_format(index, size, "%.*s.weights.json", length, name);
    /* Epochs count from 1, and shards from 0. */
    return tree_has(directory, index) || tree_has(directory, first);
}

/* The index of Keras 3.10 names only the first shard of each layer. */
void keras_check_shard(json_t *entry, const char *directory, const char *name)
{
    char other[PATH_MAX];
    if (!keras_find_index(directory, name, other, sizeof other))
        return;
    int length = (int)(strlen(name) - strlen(FIRST_SHARD));
    long number = strtol(name + length + 1, NULL, 10);
    text_format(other, sizeof other, "%.*s_%05ld.weights.h5", length, name, number - 1);
    if (number > 0 && !tree_has(directory, other))
        entry_set_problem(entry, "it lacks %s", other);
}

bool keras_read_file(json_t *entry, const char *path)
{
    (void)path;
    const char *name = files_name(text_of(entry, "path"));
    position_read_name(entry, name, CONVENTION_KERAS);
    position_doubt_if_zero_is_saved(entry);
    if (naming_matches(name, "*.weights.json") && !tree_has(text_of(entry, "path"), ""))
        entry_set_problem(entry, "it has shards, but no index");
    return true;
}
