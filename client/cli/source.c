#include "client/cli/source.h"

#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/entry.h"
#include "client/cli/field.h"
#include "client/cli/receipt.h"
#include "client/cli/report.h"
#include "client/cli/scan.h"
#include "client/cli/tensorflow.h"
#include "client/cli/tree.h"
#include "client/lib/api.h"
#include "client/lib/files.h"
#include "proto/scope.h"
#include "proto/text.h"

static json_t *newest_whole(const json_t *entries, const char *directory, struct error *error)
{
    for (size_t i = 1; i < json_array_size(entries); i++) {
        const json_t *first = json_array_get(entries, 0);
        const json_t *other = json_array_get(entries, i);
        bool has_files = json_array_size(json_object_get(other, "files")) &&
                         json_array_size(json_object_get(first, "files"));
        if (has_files && strcmp(text_of(first, "layout"), text_of(other, "layout")) != 0) {
            error_set(error, ERROR_INVALID,
                      "%s has both %s and %s, so its newest is in doubt; give the path of one",
                      directory, text_of(first, "name"), text_of(other, "name"));
            return NULL;
        }
    }
    for (size_t i = json_array_size(entries); i-- > 0;) {
        json_t *entry = json_array_get(entries, i);
        if (entry_is_whole(entry))
            return json_incref(entry);
        json_auto_t *name = report_name(text_of(entry, "name"));
        fprintf(stderr, "epochctl: skipped %s: %s\n", json_string_value(name),
                text_of(entry, "problem"));
    }
    error_set(error, ERROR_INVALID, "%s has no whole checkpoint", directory);
    return NULL;
}

static bool is_named(const json_t *entry, const char *name)
{
    const json_t *files = json_object_get(entry, "files");
    for (size_t i = 0; i < json_array_size(files); i++)
        if (strcmp(files_name(text_at(files, i)), name) == 0)
            return true;
    return strcmp(text_of(entry, "name"), name) == 0;
}

/* The path is itself one checkpoint: a prefix, a known name, or any other file or directory. */
static json_t *take_as_named(const char *directory, const char *name, const char *path,
                             struct error *error)
{
    if (scan_knows_name(name)) {
        json_auto_t *entries = scan_names(directory, error);
        for (size_t i = 0; i < json_array_size(entries); i++)
            if (is_named(json_array_get(entries, i), name))
                return json_incref(json_array_get(entries, i));
        if (!entries)
            return NULL;
    }
    json_auto_t *of_tensorflow = tensorflow_entry_of(directory, name);
    if (of_tensorflow)
        return json_incref(of_tensorflow);
    if (access(path, F_OK) < 0) {
        error_set_system(error, errno, "cannot read %s", path);
        return NULL;
    }
    json_t *entry = entry_new(directory, name, "plain");
    entry_add_file(entry, path, "");
    return entry;
}

static json_t *find(const struct invocation *invocation, struct error *error)
{
    const char *path = invocation->path;
    scoped_memory char *head = strdup(path);
    scoped_memory char *tail = strdup(path);
    if (!head || !tail) {
        (void)fail_memory(error);
        return NULL;
    }
    const char *name = basename(tail);
    if (!invocation->state_file && receipt_is_in(path))
        return receipt_entry("", path, error);
    if (invocation->state_file || (tree_is_directory(path) && !scan_knows_name(name))) {
        json_auto_t *entries = scan_directory(path, invocation->state_file, error);
        if (!entries || json_array_size(entries))
            return entries ? newest_whole(entries, path, error) : NULL;
    }
    return take_as_named(dirname(head), name, path, error);
}

static bool complete(const struct invocation *invocation, json_t *entry, struct error *error)
{
    const char *path = text_of(entry, "path");
    if (!entry_is_whole(entry) && !invocation->yes)
        return fail(error, ERROR_INVALID,
                    "%s looks incomplete: %s; to take it all the same, give --yes", path,
                    text_of(entry, "problem"));
    if (invocation->epoch != EPOCHD_UNSET || invocation->step != EPOCHD_UNSET) {
        json_object_set_new(
            entry, "epoch",
            json_integer(invocation->epoch == EPOCHD_UNSET ? 0 : invocation->epoch));
        json_object_set_new(entry, "step",
                            invocation->step == EPOCHD_UNSET ? json_null()
                                                             : json_integer(invocation->step));
    }
    return json_is_integer(json_object_get(entry, "epoch")) ||
           fail(error, ERROR_INVALID,
                "nothing says how far %s has got; give its last finished --epoch or --step", path);
}

json_t *source_find(const struct invocation *invocation, struct error *error)
{
    json_auto_t *entry = find(invocation, error);
    return entry && complete(invocation, entry, error) ? json_incref(entry) : NULL;
}
