#include "client/cli/contents.h"

#include <inttypes.h>

#include "client/cli/entry.h"
#include "client/cli/field.h"
#include "client/cli/formats/ending.h"
#include "client/cli/layouts/layouts.h"
#include "client/cli/naming.h"
#include "client/cli/tensorflow.h"
#include "client/cli/tree.h"
#include "client/lib/files.h"
#include "common/text.h"

/* Transformers has one shard for each tensor, and Keras a list of them. */
static json_t *list_shards(json_t *entry, const char *directory, const char *index)
{
    json_auto_t *document = layouts_read_record(entry, directory, index);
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

static void check_index(json_t *entry, const char *directory, const char *name)
{
    json_auto_t *shards = list_shards(entry, directory, name);
    const char *shard;
    json_t *listed;
    json_object_foreach (shards, shard, listed)
        if (!tree_has(directory, shard))
            entry_set_problem(entry, "it lacks %s, which %s lists", shard, name);
}

/* Of model-00001-of-00003.safetensors. The last has no next, and the first none before it. */
static void check_neighbours(json_t *entry, const char *directory, const char *name)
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
        if (!tree_has(directory, shard) && !(other == count && tree_has(directory, from_zero)))
            entry_set_problem(entry, "it lacks %s", shard);
    }
}

/* These files speak of others, wherever in a checkpoint they lie. */
static const struct {
    const char *names;
    void (*check)(json_t *entry, const char *directory, const char *name);
} referrers[] = {
    {"*.index.json|*.weights.json", check_index},
    {"*-[0-9]*-of-[0-9]*.safetensors|*-[0-9]*-of-[0-9]*.bin", check_neighbours},
    {KERAS_SHARDS, keras_check_shard},
    {"*.index", tensorflow_check_index},
    {".metadata|__*.metadata", dcp_check_metadata},
    {"*.distcp", dcp_check_data},
    {DEEPSPEED_FILES, deepspeed_check},
    {"_CHECKPOINT_METADATA", orbax_check_commit},
    {"_METADATA", orbax_check_item},
};

static void check_file(json_t *entry, const char *path)
{
    const char *name = files_name(path);
    char directory[PATH_MAX];
    text_format(directory, sizeof directory, "%.*s", (int)(name - path), path);
    if (ending_of("", path) == ENDING_CUT_SHORT)
        entry_set_problem(entry, "%s is cut short", name);
    for (size_t i = 0; i < COUNT_OF(referrers); i++)
        if (naming_matches(name, referrers[i].names))
            referrers[i].check(entry, *directory ? directory : ".", name);
}

void contents_check(json_t *entry)
{
    json_auto_t *sizes = json_object();
    const json_t *files = json_object_get(entry, "files");
    for (size_t i = 0; i < json_array_size(files) && entry_is_whole(entry); i++)
        tree_measure(text_at(files, i), text_at(files, i), sizes, &(struct error){0});
    const char *path;
    json_t *size;
    json_object_foreach (sizes, path, size)
        /* What a save has left behind is never loaded. */
        if (entry_is_whole(entry) && !naming_matches(path, "*.tmp|*.bkp|*.part"))
            check_file(entry, path);
}
