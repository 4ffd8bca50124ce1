#include "daemon/config/catalog_name.h"

#include <string.h>
#include <strings.h>

#include "common/address.h"
#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"

#define DEFAULT_PREFIX "/epochd"

const char *catalog_split_etcd(const char *text, struct names *endpoints, struct error *error)
{
    const char *prefix = strchrnul(text, '/');
    scoped_memory char *list = memory_require(strndup(text, (size_t)(prefix - text)));
    for (char *rest = list, *item; (item = strsep(&rest, ","));) {
        item += strspn(item, " ");
        if (!address_split(item, &(struct endpoint){0}, error))
            return NULL;
        item[strcspn(item, " ")] = '\0';
        names_add(endpoints, item);
    }
    return prefix[strspn(prefix, "/")] ? prefix : DEFAULT_PREFIX;
}

bool catalog_check_name(const char *name, struct error *error)
{
    if (text_after(REMOTE_SCHEME, name))
        return address_split(text_after(REMOTE_SCHEME, name), &(struct endpoint){0}, error);
    if (text_after(ETCD_SCHEME, name)) {
        SCOPED(names_clear) struct names endpoints = {0};
        return catalog_split_etcd(text_after(ETCD_SCHEME, name), &endpoints, error) != NULL;
    }
    return strcasecmp(name, EMBEDDED_CATALOG) == 0 ||
           fail(error, ERROR_INVALID,
                "there is no catalog \"%s\"; use " EMBEDDED_CATALOG ", " REMOTE_SCHEME
                "HOST:PORT or " ETCD_SCHEME "HOST:PORT,...",
                name);
}
