/* What the name of a file or a directory says about the checkpoint in it. */
#pragma once

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#define KERAS_FILE_PATTERNS "*.keras|*.h5|*.hdf5|*.weights.json"
#define WEIGHT_FILE_PATTERNS                                                                       \
    KERAS_FILE_PATTERNS "|*.safetensors|*.pt|*.pth|*.bin|*.ckpt|*.npz|*.msgpack"

/* `patterns` are those of the shell, with a bar between them. A star also matches a slash. */
bool filename_matches(const char *name, const char *patterns);
/* The same for an array of names. */
bool filename_any_matches(const json_t *names, const char *patterns);
bool filename_has_digit(const char *name);
bool filename_looks_temporary(const char *name);
/* Logs, pictures and the like, which are no checkpoints by themselves. */
bool filename_looks_auxiliary(const char *name);

/* The whole numbers in a name, by the word before each. One that is missing is -1. */
struct filename_numbers {
    int64_t epoch, step, batch;
    int64_t serial;     /* after "checkpoint" or the like */
    int64_t unlabelled; /* at the start, after "model" or the like, or before a metric */
    int64_t version;    /* Lightning's -v1 at the end, for a name that was taken */
    bool has_shard;     /* after "rank" or the like */
};

struct filename_numbers filename_read_numbers(const char *name);
/* The name without its extensions. */
void filename_stem(const char *name, char stem[NAME_MAX + 1]);
/* The stem, but with # for what changes from save to save: numbers, and words such as "best". */
void filename_pattern(const char *name, char pattern[NAME_MAX + 1]);
