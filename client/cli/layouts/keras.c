/*
 * ModelCheckpoint writes a file, or with tf-keras a SavedModel, and only the name has the position.
 * Keras 3's BackupAndRestore writes the weights, and then the position. For TensorFlow's prefixes,
 * which tf-keras also writes, see tensorflow.c.
 */
#include "client/cli/layouts/keras.h"

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/candidate/require.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/formats/python_json.h"
#include "client/cli/json/field.h"
#include "client/lib/base/files.h"
#include "common/text.h"

#define BACKUP_WEIGHTS "latest.weights.h5"
#define BACKUP_POSITION "training_metadata.json"
#define FIRST_SHARD "_00000.weights.h5"
#define SAVED_VARIABLES "variables/variables.index"

bool keras_is_backup(const char *name, const json_t *names)
{
    (void)name;
    for (size_t i = 0; i < json_array_size(names); i++)
        if (filename_matches(text_at(names, i), KERAS_FILE_PATTERNS) &&
            strcmp(text_at(names, i), BACKUP_WEIGHTS) != 0)
            return false;
    return filename_any_matches(names, BACKUP_POSITION);
}

/* Its epoch counts the finished ones. Its batch is the last finished, or 0 between epochs. */
bool keras_read_backup(json_t *candidate, const char *path)
{
    json_auto_t *position = require_json(candidate, path, BACKUP_POSITION);
    int64_t epochs = python_json_count(position, "epoch");
    int64_t batch = python_json_count(position, "batch");
    if (position && epochs < 0)
        return false;
    position_clear(candidate);
    if (batch > 0)
        position_set(candidate, epochs, batch);
    else if (epochs >= 0)
        position_set_epochs(candidate, epochs);
    require_file(candidate, BACKUP_WEIGHTS, BACKUP_WEIGHTS);
    return true;
}

bool keras_is_saved_model(const char *name, const json_t *names)
{
    (void)name;
    return filename_any_matches(names, "saved_model.pb") ||
           (json_array_size(names) <= 2 && filename_any_matches(names, "variables") &&
            (json_array_size(names) == 1 || filename_any_matches(names, "assets")));
}

bool keras_read_saved_model(json_t *candidate, const char *path)
{
    if (!candidate_has_file(candidate, "saved_model.pb|variables/variables*"))
        return false;
    bool from_keras = path_exists(path, "keras_metadata.pb");
    position_read_name(candidate, files_name(path),
                       from_keras ? CONVENTION_KERAS : CONVENTION_NONE);
    require_file(candidate, "saved_model.pb", "saved_model.pb");
    require_file(candidate, SAVED_VARIABLES, SAVED_VARIABLES);
    return true;
}

bool keras_find_index(const char *directory, const char *name, char *index, size_t size)
{
    if (!filename_matches(name, KERAS_SHARDS))
        return false;
    int length = (int)(strlen(name) - strlen(FIRST_SHARD));
    char first[NAME_MAX + 1];
    text_format(first, sizeof first, "%.*s" FIRST_SHARD, length, name);
    text_format(index, size, "%.*s.weights.json", length, name);
    /* Epochs count from 1, and shards from 0. */
    return path_exists(directory, index) || path_exists(directory, first);
}

/* The index of Keras 3.10 names only the first shard of each layer. */
void keras_check_shard(json_t *candidate, const char *directory, const char *name)
{
    char other[PATH_MAX];
    if (!keras_find_index(directory, name, other, sizeof other))
        return;
    int length = (int)(strlen(name) - strlen(FIRST_SHARD));
    long number = strtol(name + length + 1, NULL, 10);
    text_format(other, sizeof other, "%.*s_%05ld.weights.h5", length, name, number - 1);
    if (number > 0 && !path_exists(directory, other))
        candidate_set_problem(candidate, "it lacks %s", other);
}

bool keras_read_file(json_t *candidate, const char *path)
{
    (void)path;
    const char *name = files_name(text_of(candidate, "path"));
    position_read_name(candidate, name, CONVENTION_KERAS);
    position_drop_if_zero_based(candidate);
    if (filename_matches(name, "*.weights.json") && !path_exists(text_of(candidate, "path"), ""))
        candidate_set_problem(candidate, "it has shards, but no index");
    return true;
}
