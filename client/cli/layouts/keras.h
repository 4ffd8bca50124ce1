/* Keras's files, backups and SavedModels. See layout.h for the kinds of function. */
#pragma once

#include "client/cli/layouts/layout.h"

#define KERAS_SHARDS "*_[0-9][0-9][0-9][0-9][0-9].weights.h5"

layout_test keras_is_backup, keras_is_saved_model;
layout_reader keras_read_backup, keras_read_saved_model, keras_read_file;
layout_check keras_check_shard;

/* For a shard of Keras's weights, gives the name of its index. */
bool keras_find_index(const char *directory, const char *name, char *index, size_t size);
