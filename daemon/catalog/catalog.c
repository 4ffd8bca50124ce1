#include "daemon/catalog/catalog.h"

#include <strings.h>

#include "common/address.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/catalog/gateway.h"

bool catalog_check_name(const char *name, struct error *error)
{
    if (text_after(REMOTE_SCHEME, name))
        return address_split(text_after(REMOTE_SCHEME, name), &(struct endpoint){0}, error);
    if (text_after(ETCD_SCHEME, name)) {
        SCOPED(names_clear) struct names endpoints = {0};
        return gateway_split(text_after(ETCD_SCHEME, name), &endpoints, error) != NULL;
    }
    return strcasecmp(name, EMBEDDED_CATALOG) == 0 ||
           fail(error, ERROR_INVALID,
                "there is no catalog \"%s\"; use " EMBEDDED_CATALOG ", " REMOTE_SCHEME
                "HOST:PORT or " ETCD_SCHEME "HOST:PORT,...",
                name);
}

bool catalog_is_embedded(const struct config *config)
{
    const char *address = text_after(REMOTE_SCHEME, config->catalog);
    return strcasecmp(config->catalog, EMBEDDED_CATALOG) == 0 ||
           (address && strcasecmp(address, config->advertise) == 0);
}

struct catalog *catalog_open(uv_loop_t *loop, const struct config *config, struct calls *calls,
                             struct error *error)
{
    if (catalog_is_embedded(config))
        return catalog_open_embedded(loop, config->state_dir, error);
    if (text_after(ETCD_SCHEME, config->catalog))
        return catalog_open_etcd(loop, config, error);
    return catalog_open_remote(loop, text_after(REMOTE_SCHEME, config->catalog), calls,
                               (int64_t)config->failure_timeout_ms);
}
