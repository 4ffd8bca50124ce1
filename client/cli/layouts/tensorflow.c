/*
 *   V2           STEM.index, and STEM.data-00000-of-0000N
 *   V1           STEM
 *   V1, sharded  STEM-00000-of-0000N, for which a state file says STEM-?????-of-0000N
 *
 * Each may have a STEM.meta. An index and a V1 file are tables, which end in a magic number.
 */
#include "client/cli/layouts/tensorflow.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/tree.h"
#include "client/cli/formats/tensor_bundle.h"
#include "client/cli/formats/tfstate.h"
#include "client/cli/json/field.h"
#include "client/lib/base/files.h"
#include "common/scope.h"
#include "common/text.h"

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"
#define SHARD "-" DIGITS "-of-" DIGITS
#define ANY_SHARD "-?????"                  /* as a state file has it */
#define VALUE "/.ATTRIBUTES/VARIABLE_VALUE" /* after an attribute's name */

static bool is_v1_shard(const char *suffix)
{
    return fnmatch(SHARD, suffix, 0) == 0;
}

bool tensorflow_is_suffix(const char *suffix)
{
    return strcmp(suffix, ".index") == 0 || strcmp(suffix, ".meta") == 0 ||
           fnmatch(".data" SHARD, suffix, 0) == 0 || is_v1_shard(suffix);
}

bool tensorflow_find_stem(const char *directory, const char *name, char *stem, size_t size)
{
    const char *suffix = strrchr(name, '.');
    if (!suffix || !filename_matches(suffix, ".index|.data" SHARD))
        return false;
    text_format(stem, size, "%.*s", (int)(suffix - name), name);
    scoped_input input = input_open(directory, name);
    return strcmp(suffix, ".index") != 0 || bundle_is_table(&input);
}

static void check_table(json_t *candidate, const char *path)
{
    scoped_input input = input_open(path, "");
    if (!bundle_is_table(&input))
        candidate_set_problem(candidate, "%s is cut short, or cannot be read", files_name(path));
}

static void check_files(json_t *candidate)
{
    const json_t *sizes = json_object_get(candidate, "sizes");
    size_t others = json_object_size(sizes) - (json_object_get(sizes, ".meta") != NULL);
    if (json_object_get(sizes, ".index"))
        candidate_check_shards(candidate, ".data-", "");
    else if (*text_of(candidate, "shards"))
        candidate_check_shards(candidate, "-", "");
    else if (!json_object_get(sizes, ""))
        candidate_set_problem(candidate, others ? "it has no index" : "its files are missing");
}

/* What the tensors say. A number that is missing is -1. */
struct recorded {
    int64_t named; /* the one that ends the stem */
    int64_t global_step, saves;
    int64_t epoch, batch, batches; /* of tf-keras's BackupAndRestore */
    bool has_objects, is_of_keras, names_its_steps;

    const char *directory, *stem;
    json_t *ends;
};

static void note_tensor(void *context, const struct bundle_tensor *tensor)
{
    struct recorded *recorded = context;
    char data[PATH_MAX];
    text_format(data, sizeof data, "%s.data-%05" PRIu64 "-of-%05" PRIu64, recorded->stem,
                tensor->shard, tensor->shard_count);
    candidate_note_extent(recorded->ends, data, tensor->offset, tensor->size);
    recorded->has_objects |= strcmp(tensor->name, "_CHECKPOINTABLE_OBJECT_GRAPH") == 0;
    recorded->is_of_keras |= filename_matches(tensor->name, "layer_with_weights-*|keras_api/*");
    if (!tensor->is_integer_scalar)
        return;

    scoped_input input = input_open(recorded->directory, data);
    uint8_t bytes[sizeof(int64_t)];
    if (tensor->size == 0 || tensor->size > sizeof bytes ||
        !input_read(&input, tensor->offset, bytes, tensor->size) ||
        bytes[tensor->size - 1] >= INT8_MAX)
        return;
    int64_t value = (int64_t)input_decode(bytes, tensor->size);
    const struct {
        const char *name;
        int64_t *place;
    } wanted[] = {{"global_step", &recorded->global_step},
                  {"save_counter" VALUE, &recorded->saves},
                  {"ckpt_saved_epoch" VALUE, &recorded->epoch},
                  {"ckpt_saved_batch" VALUE, &recorded->batch},
                  {"train_counter" VALUE, &recorded->batches}};
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        if (strcmp(tensor->name, wanted[i].name) == 0)
            *wanted[i].place = value;
    recorded->names_its_steps |=
        value == recorded->named && filename_matches(tensor->name, "*step*|*/iter/*|*iterations/*");
}

/* Also holds the data files against it. */
static struct recorded read_index(json_t *candidate, const char *directory, const char *name)
{
    char stem[PATH_MAX];
    text_format(stem, sizeof stem, "%.*s", (int)(strlen(name) - strlen(".index")), name);
    const char *dash = strrchr(stem, '-');
    uint64_t number;
    const char *end = dash ? text_read_number(dash + 1, &number) : NULL;
    json_auto_t *ends = json_object();
    struct recorded recorded = {end && !*end ? (int64_t)number : -1,
                                -1,
                                -1,
                                -1,
                                -1,
                                -1,
                                .directory = directory,
                                .stem = stem,
                                .ends = ends};
    scoped_input index = input_open(directory, name);
    bundle_read(&index, note_tensor, &recorded);
    candidate_check_extents(candidate, directory, ends);
    recorded.stem = NULL;
    recorded.ends = NULL;
    return recorded;
}

void tensorflow_check_index(json_t *candidate, const char *directory, const char *name)
{
    char data[PATH_MAX];
    text_format(data, sizeof data, "%.*s.data-00000-of-00001",
                (int)(strlen(name) - strlen(".index")), name);
    char path[PATH_MAX];
    if (path_exists(directory, data) && files_join(path, directory, name))
        check_table(candidate, path);
    read_index(candidate, directory, name);
}

/* The backup does not say how long an epoch is, but the count of all batches may show it. */
static bool ends_epoch(const struct recorded *recorded)
{
    int64_t epochs = recorded->epoch + 1;
    return recorded->batch < 0 || (epochs > 1 && recorded->batches % epochs == 0 &&
                                   recorded->batches / epochs == recorded->batch + 1);
}

static void set_position(json_t *candidate, const char *stem, const struct recorded *recorded)
{
    bool is_numbered = recorded->named >= 0;
    bool counts_saves = is_numbered && recorded->named == recorded->saves;
    bool counts_epochs = filename_matches(stem, "ckpt-[0-9]*") && !counts_saves;
    if (recorded->epoch >= 0)
        position_set(candidate, recorded->epoch, ends_epoch(recorded) ? -1 : recorded->batch);
    else if (recorded->global_step >= 0)
        position_set_steps(candidate, 0, recorded->global_step);
    else if (recorded->saves < 0 && (recorded->is_of_keras || filename_matches(stem, "*.ckpt")))
        position_read_name(candidate, stem, CONVENTION_KERAS);
    else if (!is_numbered)
        position_read_name(candidate, stem, CONVENTION_NONE);
    else if (recorded->names_its_steps && !counts_saves)
        position_set_steps(candidate, 0, recorded->named);
    else if (counts_epochs)
        position_set_epochs(candidate, recorded->named);
    else if (counts_saves || (recorded->has_objects && recorded->saves < 0))
        position_set_serial(candidate, recorded->named);
    else
        position_assume_steps(candidate, recorded->named);
    json_object_set_new(candidate, "is_of_keras",
                        json_boolean(recorded->is_of_keras && recorded->saves < 0));
}

json_t *tensorflow_candidate(const char *directory, const json_t *names, const char *prefix)
{
    char stem[PATH_MAX];
    const char *pattern = strstr(prefix, ANY_SHARD "-of-");
    text_format(stem, sizeof stem, "%.*s",
                (int)(pattern ? (size_t)(pattern - prefix) : strlen(prefix)), prefix);
    json_t *candidate = candidate_new(directory, stem, LAYOUT_TENSORFLOW);
    json_object_set_new(candidate, "stem", json_string_nocheck(stem));
    size_t length = strlen(stem);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = text_at(names, i);
        char path[PATH_MAX];
        if (strncmp(name, stem, length) != 0 ||
            (name[length] && !tensorflow_is_suffix(name + length)) ||
            !files_join(path, directory, name) || path_is_directory(path))
            continue;
        const char *suffix = name + length;
        candidate_add_file(candidate, path, suffix);
        if (is_v1_shard(suffix))
            json_object_set_new(candidate, "shards",
                                json_sprintf(ANY_SHARD "%s", suffix + strlen(ANY_SHARD)));
        if (!*suffix || is_v1_shard(suffix) || strcmp(suffix, ".index") == 0)
            check_table(candidate, path);
    }
    check_files(candidate);
    char index[PATH_MAX];
    text_format(index, sizeof index, "%s.index", stem);
    struct recorded recorded = read_index(candidate, directory, index);
    set_position(candidate, stem, &recorded);
    return candidate;
}

json_t *tensorflow_candidate_of(const char *directory, const char *name)
{
    char stem[PATH_MAX];
    text_copy(stem, sizeof stem, name);
    for (char *at = stem; *at; at++)
        if (tensorflow_is_suffix(at)) {
            *at = '\0';
            break;
        }
    struct error ignored;
    json_auto_t *names = path_list(directory, &ignored);
    json_auto_t *candidate = tensorflow_candidate(directory, names, stem);
    /* A lone file is one only if it is a table. */
    const json_t *sizes = json_object_get(candidate, "sizes");
    bool is_alone = json_object_size(sizes) == (json_object_get(sizes, "") != NULL);
    return candidate_is_whole(candidate) || !is_alone ? json_incref(candidate) : NULL;
}

json_t *tensorflow_prefix(const json_t *candidate, const char *stem)
{
    char prefix[PATH_MAX];
    text_format(prefix, sizeof prefix, "%s%s", stem, text_of(candidate, "shards"));
    return json_string_nocheck(prefix);
}

/* A directory that cannot be listed has none of the files. */
static json_t *look_in(const char *directory, const char *prefix, json_t *listings)
{
    struct error ignored;
    if (!json_object_get(listings, directory))
        json_object_set_new_nocheck(listings, directory, path_list(directory, &ignored));
    return tensorflow_candidate(directory, json_object_get(listings, directory), prefix);
}

static bool has_files(const json_t *candidate)
{
    return json_array_size(json_object_get(candidate, "files")) > 0;
}

/* Since an absolute prefix was written, the directory may have been copied, even from Windows. */
static json_t *find(const char *home, const char *prefix, json_t *listings)
{
    const char *name = files_name(prefix);
    const char *backslash = strrchr(name, '\\');
    json_auto_t *at_home = look_in(home, backslash ? backslash + 1 : name, listings);
    char given[PATH_MAX];
    char directory[PATH_MAX];
    text_format(given, sizeof given, "%.*s", (int)(name - prefix), prefix);
    bool is_absolute = prefix[0] == '/';
    if (!*given || (is_absolute && has_files(at_home)) ||
        !files_join(directory, is_absolute ? "" : home, given))
        return json_incref(at_home);
    json_auto_t *there = look_in(directory, name, listings);
    return json_incref(has_files(there) ? there : at_home);
}

json_t *tensorflow_candidates(const char *directory, const char *state_file, struct error *error)
{
    char path[PATH_MAX];
    if (!files_join(path, directory, state_file)) {
        error_set_system(error, errno, "cannot read %s", directory);
        return NULL;
    }
    json_auto_t *state = tfstate_read(path, error);
    json_auto_t *listings = json_object();
    json_t *candidates = state ? tfstate_prefixes(state) : NULL;
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        json_array_set_new(candidates, i, find(directory, text_at(candidates, i), listings));
        position_set_listed(json_array_get(candidates, i), i);
        json_object_set_new(json_array_get(candidates, i), "home", json_string_nocheck(directory));
    }
    return candidates;
}
