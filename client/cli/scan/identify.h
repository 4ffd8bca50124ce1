/*
 * What each framework's checkpoint looks like, where it records its position, and what a whole one
 * has. All take an entry of entry.h, whose files have been added.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define KERAS_SHARDS "*_[0-9][0-9][0-9][0-9][0-9].weights.h5"
#define DEEPSPEED_FILES "*mp_rank_*_model_states.pt|*mp_rank_*_optim_states.pt"
#define DEEPSPEED_LATEST "latest"

/* The layout that the names in a directory suggest, or NULL. */
const char *identify_guess_layout(const char *path, const json_t *names);
/* Gives the entry its framework's layout, position and problem. False if it is of none. */
bool identify_layout(json_t *candidate);
/* A JSON file that the framework reads, or NULL. If it is malformed, that is the entry's problem.
 */
json_t *candidate_read_json(json_t *candidate, const char *directory, const char *name);

/* For layouts.c. `names` are those in the directory `name`. */
typedef bool layout_test(const char *name, const json_t *names);
layout_test trainer_is_checkpoint, accelerate_is_checkpoint, deepspeed_is_checkpoint,
    dcp_is_checkpoint, orbax_is_checkpoint, keras_is_backup, keras_is_saved_model,
    lightning_is_directory;

/* False if the contents show it to be something else after all. */
typedef bool layout_reader(json_t *candidate, const char *path);
layout_reader trainer_read, accelerate_read, deepspeed_read, dcp_read, orbax_read,
    keras_read_backup, keras_read_saved_model, keras_read_file, lightning_read;

/* For contents.c: holds one file against those beside it. */
typedef void layout_check(json_t *candidate, const char *directory, const char *name);
layout_check keras_check_shard, dcp_check_metadata, dcp_check_data, deepspeed_check,
    orbax_check_commit, orbax_check_item;

/* Of a directory's entries, the tag that its `latest` file names is the newest. */
void deepspeed_follow_latest(const char *directory, json_t *candidates);
/* For a shard of Keras's weights, gives the name of its index. */
bool keras_find_index(const char *directory, const char *name, char *index, size_t size);
