#include "client/lib/environment/variable_origin.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/scope.h"
#include "common/text.h"

enum {
    MAX_ANCESTORS = 32
};

/* Finds the record of a file in /proc that starts so, and gives its rest. The caller frees it. */
static char *find_record(uint64_t pid, const char *file, const char *start, char separator)
{
    char path[64];
    text_format(path, sizeof path, "/proc/%ju/%s", (uintmax_t)pid, file);
    FILE *in = fopen(path, "re");
    if (!in)
        return NULL;
    scoped_memory char *record = NULL;
    size_t size = 0;
    char *rest = NULL;
    while (!rest && getdelim(&record, &size, separator, in) > 0)
        if (strncmp(record, start, strlen(start)) == 0)
            rest = strdup(record + strlen(start));
    fclose(in);
    return rest;
}

static bool was_started_with(uint64_t pid, const char *name, const char *value)
{
    char start[64];
    text_format(start, sizeof start, "%s=", name);
    scoped_memory char *found = find_record(pid, "environ", start, '\0');
    return found && strcmp(found, value) == 0;
}

static uint64_t parent_of(uint64_t pid)
{
    scoped_memory char *text = find_record(pid, "status", "PPid:", '\n');
    uint64_t parent;
    return text && text_to_number(text, INT32_MAX, &parent) ? parent : 0;
}

unsigned variable_origin_distance(const char *name)
{
    const char *value = getenv(name);
    unsigned count = 0;
    for (uint64_t pid = (uint64_t)getppid();
         value && count < MAX_ANCESTORS && was_started_with(pid, name, value); pid = parent_of(pid))
        count++;
    return count;
}
