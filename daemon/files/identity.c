#include "daemon/files/identity.h"

#include <inttypes.h>
#include <string.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/model/layout.h"

enum {
    STORE_FORMAT = 1
};

char *identity_format(struct identity identity)
{
    return memory_format("format %d\nnode %" PRIu64 "\ncatalog %" PRIu64 "\n", STORE_FORMAT,
                         identity.node, identity.catalog);
}

static bool read_line(char **rest, const char *key, uint64_t *value)
{
    const char *line = strsep(rest, "\n");
    const char *digits = line ? text_after(key, line) : NULL;
    return digits && text_to_number(digits, UINT64_MAX, value);
}

bool identity_parse(struct blob contents, const char *place, struct identity *identity,
                    struct error *error)
{
    scoped_memory char *text = memory_format("%.*s", (int)contents.size, (char *)contents.data);
    char *rest = text;
    uint64_t format = 0;
    identity->is_newer = read_line(&rest, "format", &format) && format > STORE_FORMAT;
    if (identity->is_newer)
        return fail(error, ERROR_INVALID,
                    "the store in %s has format %" PRIu64
                    ", and this epochd knows up to %d; upgrade epochd",
                    place, format, STORE_FORMAT);
    if (format != STORE_FORMAT || !read_line(&rest, "node", &identity->node) ||
        !read_line(&rest, "catalog", &identity->catalog))
        return fail(error, ERROR_INVALID,
                    "%s/" IDENTITY_FILE " is damaged; it should have the lines \"format %d\", "
                    "\"node NUMBER\" and \"catalog NUMBER\"",
                    place, STORE_FORMAT);
    return true;
}

bool identity_fail_missing(const char *place, struct error *error)
{
    return fail(error, ERROR_INVALID,
                "%s has \"" LAYOUT_USERS "\" or \"" LAYOUT_INDEXES "\" but no file " IDENTITY_FILE
                "; put that file back, or give epochd a directory of its own",
                place);
}
