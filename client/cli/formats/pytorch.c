#include "client/cli/formats/pytorch.h"

#include <string.h>

#include "client/cli/formats/zip.h"
#include "client/lib/base/files.h"
#include "common/text.h"

#define PICKLE_NAME "data.pkl"

/* All members lie in one directory, and the pickle is the first. */
static const char *first_name(json_t *members)
{
    const char *name = json_object_iter_key(json_object_iter(members));
    return name ? name : "";
}

static struct pickle read_pickle(const struct input *input, json_t *members)
{
    const char *name = first_name(members);
    if (strcmp(files_name(name), PICKLE_NAME) != 0)
        return (struct pickle){0};
    uint64_t size = 0;
    void *bytes = zip_load(input, json_object_get(members, name), &size);
    return pickle_parse(bytes, size);
}

struct pickle pytorch_read(const char *directory, const char *name)
{
    scoped_input input = input_open(directory, name);
    json_auto_t *members = zip_list(&input);
    return read_pickle(&input, members);
}

bool pytorch_lacks_storages(const struct input *input, json_t *members)
{
    scoped_pickle pickle = read_pickle(input, members);
    const char *first = first_name(members);
    for (const struct pickle_item *id = pickle.persistent_ids; id; id = id->next) {
        /* An id is ("storage", type, key, device, size). */
        char key[NAME_MAX];
        char name[PATH_MAX];
        if (!pickle_copy_text(pickle_at(id->value, 2), key, sizeof key))
            continue;
        text_format(name, sizeof name, "%.*sdata/%s", (int)(files_name(first) - first), first, key);
        if (!json_object_get(members, name))
            return true;
    }
    return false;
}
