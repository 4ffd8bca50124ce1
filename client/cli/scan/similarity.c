#include "client/cli/scan/similarity.h"

#include <inttypes.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/formats/input.h"
#include "client/cli/formats/pickle.h"
#include "client/cli/formats/pytorch.h"
#include "client/cli/json/field.h"
#include "client/cli/scan/grouping.h"
#include "client/cli/scan/integrity.h"
#include "client/lib/base/files.h"
#include "common/text.h"

enum {
    /* Smaller files have the same size by chance. */
    SIGNIFICANT_SIZE_BYTES = 1024
};

/* The names in a directory, the keys given to torch.save(), or else a file's type and size. */
static void describe_contents(const char *path, char *text, size_t size)
{
    json_auto_t *names = path_list(path, &(struct error){0});
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!filename_looks_auxiliary(text_at(names, i)))
            text_append(text, size, "/%s", text_at(names, i));
    scoped_pickle saved = pytorch_read(path, "");
    char key[NAME_MAX + 1];
    for (const struct pickle_item *item = pickle_items(saved.root); item; item = item->next)
        if (pickle_copy_text(item->key, key, sizeof key))
            text_append(text, size, "/%s", key);
    scoped_input input = input_open(path, "");
    const char *extension = strrchr(files_name(path), '.');
    if (!*text && input.size >= SIGNIFICANT_SIZE_BYTES)
        text_format(text, size, "//%s/%" PRIu64, extension ? extension : "", input.size);
}

/* Two traits: the pattern of its name, and its contents. One that it lacks is empty. */
static json_t *list_traits(const char *directory, const char *name)
{
    char path[PATH_MAX];
    char pattern[NAME_MAX + 1];
    char contents[PATH_MAX] = "";
    if (*name == '.' || !files_join(path, directory, name) ||
        (path_is_link(path) && !filename_has_digit(name)))
        return json_array();
    filename_pattern(name, pattern);
    if (!filename_read_numbers(name).has_shard)
        describe_contents(path, contents, sizeof contents);
    return json_pack("[o, o]", json_string_nocheck(pattern), json_string_nocheck(contents));
}

/* With the files that differ from it only in their extensions. */
static json_t *make_candidate(const char *directory, const char *name, const json_t *same_stem)
{
    json_t *candidate = grouping_as_one(directory, name);
    char path[PATH_MAX];
    for (size_t i = 0; i < json_array_size(same_stem); i++)
        if (strcmp(text_at(same_stem, i), name) != 0 &&
            files_join(path, directory, text_at(same_stem, i)))
            candidate_add_file(candidate, path, text_at(same_stem, i));
    integrity_check(candidate);
    return candidate;
}

json_t *similarity_find_candidates(const char *directory, const json_t *names, bool with_logs)
{
    json_auto_t *by_stem = json_object();
    json_auto_t *by_trait = json_object(); /* of each, a name for each stem that has it */
    for (size_t i = 0; i < json_array_size(names); i++) {
        char stem[NAME_MAX + 1];
        filename_stem(text_at(names, i), stem);
        json_array_append(field_get_or_add(by_stem, stem, json_array), json_array_get(names, i));
        if (!with_logs && filename_looks_auxiliary(text_at(names, i)))
            continue;
        json_auto_t *traits = list_traits(directory, text_at(names, i));
        for (size_t j = 0; j < json_array_size(traits); j++)
            if (*text_at(traits, j))
                json_object_set_nocheck(field_get_or_add(by_trait, text_at(traits, j), json_object),
                                        stem, json_array_get(names, i));
    }
    json_auto_t *similar = json_object();
    const char *key;
    json_t *value;
    json_object_foreach (by_trait, key, value)
        if (json_object_size(value) > 1)
            json_object_update(similar, value);
    json_t *candidates = json_array();
    json_object_foreach (similar, key, value)
        json_array_append_new(candidates, make_candidate(directory, json_string_value(value),
                                                         json_object_get(by_stem, key)));
    return candidates;
}
