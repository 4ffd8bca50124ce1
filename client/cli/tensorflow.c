/*
 *   V2           STEM.index, and STEM.data-00000-of-0000N
 *   V1           STEM
 *   V1, sharded  STEM-00000-of-0000N, for which a state file says STEM-?????-of-0000N
 *
 * Each may have a STEM.meta. An index and a V1 file are tables, which end in a magic number.
 */
#include "client/cli/tensorflow.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/entry.h"
#include "client/cli/field.h"
#include "client/cli/tfstate.h"
#include "client/cli/tree.h"
#include "client/lib/files.h"
#include "proto/io.h"
#include "proto/scope.h"
#include "proto/text.h"

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"
#define SHARD "-" DIGITS "-of-" DIGITS
#define ANY_SHARD "-?????" /* as a state file has it */
#define TABLE_MAGIC "\x57\xfb\x80\x8b\x24\x75\x47\xdb"

static bool is_v1_shard(const char *suffix)
{
    return fnmatch(SHARD, suffix, 0) == 0;
}

bool tensorflow_is_suffix(const char *suffix)
{
    return strcmp(suffix, ".index") == 0 || strcmp(suffix, ".meta") == 0 ||
           fnmatch(".data" SHARD, suffix, 0) == 0 || is_v1_shard(suffix);
}

static void check_table(json_t *entry, const char *path)
{
    char end[sizeof TABLE_MAGIC - 1];
    scoped_fd fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    off_t offset = lseek(fd, -(off_t)sizeof end, SEEK_END);
    if (offset < 0 || !io_read_all_at(fd, end, sizeof end, (uint64_t)offset) ||
        memcmp(end, TABLE_MAGIC, sizeof end) != 0)
        entry_set_problem(entry, "%s is cut short, or cannot be read", files_name(path));
}

static void check_files(json_t *entry)
{
    const json_t *sizes = json_object_get(entry, "sizes");
    size_t others = json_object_size(sizes) - (json_object_get(sizes, ".meta") != NULL);
    if (json_object_get(sizes, ".index"))
        entry_check_shards(entry, ".data-", "");
    else if (*text_of(entry, "shards"))
        entry_check_shards(entry, "-", "");
    else if (!json_object_get(sizes, ""))
        entry_set_problem(entry, others ? "it has no index" : "its files are missing");
}

static void set_position(json_t *entry, const char *stem)
{
    const char *dash = strrchr(stem, '-');
    uint64_t number;
    const char *end = dash ? text_read_number(dash + 1, &number) : NULL;
    if (end && !*end)
        entry_set_number(entry, stem, number);
}

json_t *tensorflow_entry(const char *directory, const json_t *names, const char *prefix)
{
    char stem[PATH_MAX];
    const char *pattern = strstr(prefix, ANY_SHARD "-of-");
    text_format(stem, sizeof stem, "%.*s",
                (int)(pattern ? (size_t)(pattern - prefix) : strlen(prefix)), prefix);
    json_t *entry = entry_new(directory, stem, LAYOUT_TENSORFLOW);
    json_object_set_new(entry, "stem", json_string_nocheck(stem));
    set_position(entry, stem);
    size_t length = strlen(stem);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = text_at(names, i);
        char path[PATH_MAX];
        if (strncmp(name, stem, length) != 0 ||
            (name[length] && !tensorflow_is_suffix(name + length)) ||
            !files_join(path, directory, name) || tree_is_directory(path))
            continue;
        const char *suffix = name + length;
        entry_add_file(entry, path, suffix);
        if (is_v1_shard(suffix))
            json_object_set_new(entry, "shards",
                                json_sprintf(ANY_SHARD "%s", suffix + strlen(ANY_SHARD)));
        if (!*suffix || is_v1_shard(suffix) || strcmp(suffix, ".index") == 0)
            check_table(entry, path);
    }
    check_files(entry);
    return entry;
}

json_t *tensorflow_entry_of(const char *directory, const char *name)
{
    char stem[PATH_MAX];
    text_copy(stem, sizeof stem, name);
    for (char *at = stem; *at; at++)
        if (tensorflow_is_suffix(at)) {
            *at = '\0';
            break;
        }
    struct error ignored;
    json_auto_t *names = tree_list(directory, &ignored);
    json_auto_t *entry = tensorflow_entry(directory, names, stem);
    /* A lone file is one only if it is a table. */
    const json_t *sizes = json_object_get(entry, "sizes");
    bool is_alone = json_object_size(sizes) == (json_object_get(sizes, "") != NULL);
    return entry_is_whole(entry) || !is_alone ? json_incref(entry) : NULL;
}

json_t *tensorflow_prefix(const json_t *entry, const char *stem)
{
    char prefix[PATH_MAX];
    text_format(prefix, sizeof prefix, "%s%s", stem, text_of(entry, "shards"));
    return json_string_nocheck(prefix);
}

/* A directory that cannot be listed has none of the files. */
static json_t *look_in(const char *directory, const char *prefix, json_t *listings)
{
    struct error ignored;
    if (!json_object_get(listings, directory))
        json_object_set_new_nocheck(listings, directory, tree_list(directory, &ignored));
    return tensorflow_entry(directory, json_object_get(listings, directory), prefix);
}

static bool has_files(const json_t *entry)
{
    return json_array_size(json_object_get(entry, "files")) > 0;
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

json_t *tensorflow_entries(const char *directory, const char *state_file, struct error *error)
{
    char path[PATH_MAX];
    if (!files_join(path, directory, state_file)) {
        error_set_system(error, errno, "cannot read %s", directory);
        return NULL;
    }
    json_auto_t *state = tfstate_read(path, error);
    json_auto_t *listings = json_object();
    json_t *entries = state ? tfstate_prefixes(state) : NULL;
    for (size_t i = 0; i < json_array_size(entries); i++)
        json_array_set_new(entries, i, find(directory, text_at(entries, i), listings));
    return entries;
}
