#include "client/cli/scan/integrity.h"

#include <inttypes.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/require.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/files/tree.h"
#include "client/cli/formats/truncation.h"
#include "client/cli/json/field.h"
#include "client/cli/layouts/dcp.h"
#include "client/cli/layouts/deepspeed.h"
#include "client/cli/layouts/keras.h"
#include "client/cli/layouts/layout.h"
#include "client/cli/layouts/orbax.h"
#include "client/cli/layouts/tensorflow_index.h"
#include "client/lib/base/files.h"
#include "common/scope.h"
#include "common/text.h"

/* Transformers has one shard for each tensor, and Keras a list of them. */
static json_t *list_shards(json_t *candidate, const char *directory, const char *index)
{
    json_auto_t *document = require_json(candidate, directory, index);
    json_t *shards = json_object();
    const char *tensor;
    json_t *files;
    json_object_foreach (json_object_get(document, "weight_map"), tensor, files) {
        json_object_set_nocheck(shards, json_string_value(files), json_true());
        for (size_t i = 0; i < json_array_size(files); i++)
            json_object_set_nocheck(shards, text_at(files, i), json_true());
    }
    return shards;
}

static void check_index(json_t *candidate, const char *directory, const char *name)
{
    json_auto_t *shards = list_shards(candidate, directory, name);
    const char *shard;
    json_t *listed;
    json_object_foreach (shards, shard, listed)
        if (!path_exists(directory, shard))
            candidate_set_problem(candidate, "it lacks %s, which %s lists", shard, name);
}

/* Of model-00001-of-00003.safetensors. The last has no next, and the first none before it. */
static void check_neighbours(json_t *candidate, const char *directory, const char *name)
{
    const char *of = strstr(name, "-of-");
    const int width = 5;
    uint64_t index;
    uint64_t count;
    if (of - name < width || !text_read_number(of - width, &index) ||
        !text_read_number(of + strlen("-of-"), &count))
        return;
    for (uint64_t other = index > 1 ? index - 1 : 1; other <= index + 1 && other <= count;
         other++) {
        char shard[NAME_MAX + 1];
        char from_zero[NAME_MAX + 1];
        int before = (int)(of - name) - width;
        text_format(shard, sizeof shard, "%.*s%0*" PRIu64 "%s", before, name, width, other, of);
        text_format(from_zero, sizeof from_zero, "%.*s%0*d%s", before, name, width, 0, of);
        if (!path_exists(directory, shard) &&
            !(other == count && path_exists(directory, from_zero)))
            candidate_set_problem(candidate, "it lacks %s", shard);
    }
}

/* These files refer to others, wherever in a checkpoint they lie. */
static const struct {
    const char *names;
    layout_check *check;
} reference_checks[] = {
    {"*.index.json|*.weights.json", check_index},
    {"*-[0-9]*-of-[0-9]*.safetensors|*-[0-9]*-of-[0-9]*.bin", check_neighbours},
    {KERAS_SHARDS, keras_check_shard},
    {"*.index", tensorflow_index_check},
    {".metadata|__*.metadata", dcp_check_metadata},
    {"*.distcp", dcp_check_data},
    {DEEPSPEED_FILES, deepspeed_check},
    {"_CHECKPOINT_METADATA", orbax_check_commit},
    {"_METADATA", orbax_check_item},
};

static void check_file(json_t *candidate, const char *path)
{
    const char *name = files_name(path);
    char directory[PATH_MAX];
    text_format(directory, sizeof directory, "%.*s", (int)(name - path), path);
    if (truncation_check("", path) == TRUNCATION_FOUND)
        candidate_set_problem(candidate, "%s is cut short", name);
    for (size_t i = 0; i < COUNT_OF(reference_checks); i++)
        if (filename_matches(name, reference_checks[i].names))
            reference_checks[i].check(candidate, *directory ? directory : ".", name);
}

void integrity_check(json_t *candidate)
{
    json_auto_t *sizes = json_object();
    const json_t *files = json_object_get(candidate, "files");
    for (size_t i = 0; i < json_array_size(files) && candidate_is_complete(candidate); i++)
        tree_measure(text_at(files, i), text_at(files, i), sizes, &(struct error){0});
    const char *path;
    json_t *size;
    json_object_foreach (sizes, path, size)
        /* What a save has left behind is never loaded. */
        if (candidate_is_complete(candidate) && !filename_matches(path, "*.tmp|*.bkp|*.part"))
            check_file(candidate, path);
}
