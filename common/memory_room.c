#include "common/memory_room.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/scope.h"
#include "common/text.h"

enum {
    /* One part in this many of a limit is left for the program's small needs, and for its files. */
    MARGIN_PARTS = 16,
    KIB = 1024,
};

/* Version 1 shows no limit as a number near the largest. */
#define NO_LIMIT (INT64_MAX / 2)

/* A number in a file, after the key that starts its line. */
struct field {
    const char *file, *key;
};

struct cgroup_version {
    const char *mount_type; /* as in mountinfo */
    struct field limits[2], usage, caches[2], shared;
};

static const struct cgroup_version version_1 = {
    " - cgroup ",
    {{"memory.limit_in_bytes", ""}, {"memory.stat", "hierarchical_memory_limit "}},
    {"memory.usage_in_bytes", ""},
    {{"memory.stat", "total_active_file "}, {"memory.stat", "total_inactive_file "}},
    {"memory.stat", "total_shmem "},
};

static const struct cgroup_version version_2 = {
    " - cgroup2 ",
    {{"memory.max", ""}, {"memory.high", ""}},
    {"memory.current", ""},
    {{"memory.stat", "active_file "}, {"memory.stat", "inactive_file "}},
    {"memory.stat", "shmem "},
};

static void close_file(FILE **file)
{
    if (*file)
        (void)fclose(*file);
}

static int64_t read_field(const char *directory, struct field field, int64_t otherwise)
{
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/%s", directory, field.file);
    SCOPED(close_file) FILE *file = fopen(path, "re");
    scoped_memory char *line = NULL;
    for (size_t size = 0; file && getline(&line, &size, file) > 0;) {
        const char *text = text_after(field.key, line);
        char *end = NULL;
        int64_t number = text ? strtoll(text, &end, 10) : 0;
        if (text)
            return end == text ? otherwise : number;
    }
    return otherwise;
}

/* Each line is NUMBER:CONTROLLERS:PATH. Version 2 has the memory unless version 1 does. */
static const struct cgroup_version *find_own_cgroup(char path[PATH_MAX])
{
    const struct cgroup_version *version = NULL;
    SCOPED(close_file) FILE *file = fopen("/proc/self/cgroup", "re");
    scoped_memory char *line = NULL;
    for (size_t size = 0; file && version != &version_1 && getline(&line, &size, file) > 0;) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (!rest || (*controllers && !strstr(controllers, "memory")))
            continue;
        version = *controllers ? &version_1 : &version_2;
        text_copy(path, PATH_MAX, strsep(&rest, "\n"));
    }
    return version;
}

/* In a container, a mount may show only the part of the hierarchy under its `root`. */
static bool find_in_mount(struct memory_room *room, const struct cgroup_version *version,
                          const char *own, char *line)
{
    const char *type = strstr(line, version->mount_type);
    if (!type || (version == &version_1 && !strstr(type, "memory")))
        return false;
    for (int skipped = 0; skipped < 3; skipped++)
        strsep(&line, " ");
    const char *root = strsep(&line, " ");
    const char *point = strsep(&line, " ");
    const char *below = point ? text_after(strcmp(root, "/") == 0 ? "" : root, own) : NULL;
    if (!below || (*below && *below != '/'))
        return false;
    text_format(room->directory, PATH_MAX, "%s%s", point, below);
    room->mount_length = strlen(point);
    return true;
}

void memory_room_find(struct memory_room *room)
{
    char own[PATH_MAX];
    const struct cgroup_version *version = find_own_cgroup(own);
    SCOPED(close_file) FILE *file = version ? fopen("/proc/self/mountinfo", "re") : NULL;
    scoped_memory char *line = NULL;
    room->version = NULL;
    /* The last one counts, since it may hide the others. */
    for (size_t size = 0; file && getline(&line, &size, file) > 0;)
        if (find_in_mount(room, version, own, line))
            room->version = version;
}

static int64_t bytes_left_in(const char *directory, const struct cgroup_version *version,
                             bool shared_twice)
{
    int64_t limit_bytes = NO_LIMIT;
    for (size_t i = 0; i < COUNT_OF(version->limits); i++) {
        int64_t found = read_field(directory, version->limits[i], NO_LIMIT);
        limit_bytes = found < limit_bytes ? found : limit_bytes;
    }
    if (limit_bytes == NO_LIMIT)
        return INT64_MAX;
    /* The kernel takes the cache of files back before it kills. Slots are not in these numbers. */
    int64_t used = read_field(directory, version->usage, 0);
    for (size_t i = 0; i < COUNT_OF(version->caches); i++)
        used -= read_field(directory, version->caches[i], 0);
    used += shared_twice ? read_field(directory, version->shared, 0) : 0;
    return limit_bytes - limit_bytes / MARGIN_PARTS - used;
}

static int64_t least_left(const struct memory_room *room, bool shared_twice)
{
    if (!room->version)
        return INT64_MAX;
    char directory[PATH_MAX];
    text_copy(directory, sizeof directory, room->directory);
    int64_t least = INT64_MAX;
    for (char *end = strchr(directory, '\0'); end && end >= directory + room->mount_length;
         end = strrchr(directory, '/')) {
        *end = '\0';
        int64_t left = bytes_left_in(directory, room->version, shared_twice);
        least = left < least ? left : least;
    }
    return least;
}

int64_t memory_room_cgroup_bytes(const struct memory_room *room)
{
    return least_left(room, false);
}

int64_t memory_room_proc_bytes(const char *file, const char *key)
{
    return read_field("/proc", (struct field){file, key}, 0) * KIB;
}

int64_t memory_room_spare_bytes(const struct memory_room *room)
{
    int64_t total = memory_room_proc_bytes("meminfo", "MemTotal:");
    if (total == 0)
        return -1;
    int64_t on_node = memory_room_proc_bytes("meminfo", "MemAvailable:") - total / MARGIN_PARTS -
                      memory_room_proc_bytes("meminfo", "Shmem:");
    int64_t in_cgroups = least_left(room, true);
    return on_node < in_cgroups ? on_node : in_cgroups;
}
