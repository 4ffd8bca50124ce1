#include "client/cli/files/tree.h"

#include "client/cli/files/path.h"
#include "client/cli/json/field.h"
#include "client/lib/base/files.h"
#include "common/rules.h"

/* The limit on depth also ends a loop of links. */
static bool walk(const char *path, const char *relative_path, int depth, tree_visitor *visit,
                 void *context, struct error *error)
{
    struct tree_entry entry = {path, relative_path};
    if (stat(path, &entry.status) < 0)
        return fail_errno(error, "cannot read %s", path);
    if (!S_ISREG(entry.status.st_mode) && !S_ISDIR(entry.status.st_mode))
        return fail(error, ERROR_INVALID, "%s is neither a file nor a directory", path);
    if (depth > LIMIT_PART_DEPTH)
        return fail(error, ERROR_INVALID, "%s is over %d directories deep", path, LIMIT_PART_DEPTH);
    if (!visit(context, &entry, error))
        return false;
    if (S_ISREG(entry.status.st_mode))
        return true;

    json_auto_t *names = path_list(path, error);
    for (size_t i = 0; i < json_array_size(names); i++) {
        char inner[PATH_MAX];
        char inner_relative[PATH_MAX];
        if (!files_join(inner, path, text_at(names, i)) ||
            !files_join(inner_relative, relative_path, text_at(names, i)))
            return fail_errno(error, "cannot read %s", path);
        if (!walk(inner, inner_relative, depth + 1, visit, context, error))
            return false;
    }
    return names != NULL;
}

bool tree_walk(const char *path, tree_visitor *visit, void *context, struct error *error)
{
    return walk(path, "", 0, visit, context, error);
}

struct measurement {
    const char *name;
    json_t *sizes;
};

static bool measure(void *context, const struct tree_entry *entry, struct error *error)
{
    const struct measurement *measurement = context;
    char name[PATH_MAX];
    if (!files_join(name, measurement->name, entry->relative_path))
        return fail_errno(error, "cannot read %s", entry->path);
    if (S_ISREG(entry->status.st_mode))
        json_object_set_new_nocheck(measurement->sizes, name, json_integer(entry->status.st_size));
    return rules_check_count(json_object_size(measurement->sizes), LIMIT_PART_ENTRIES, "files",
                             error);
}

bool tree_measure(const char *path, const char *name, json_t *sizes, struct error *error)
{
    return tree_walk(path, measure, &(struct measurement){name, sizes}, error);
}

uint64_t tree_total(const json_t *sizes)
{
    uint64_t total = 0;
    json_t *object = (json_t *)sizes;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        total += (uint64_t)json_integer_value(json_object_iter_value(at));
    return total;
}
