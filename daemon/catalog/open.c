#include "daemon/catalog/open.h"

#include <strings.h>

#include "common/text.h"
#include "daemon/catalog/embedded.h"
#include "daemon/catalog/etcd.h"
#include "daemon/catalog/remote.h"
#include "daemon/config/catalog_name.h"

bool catalog_is_embedded(const struct config *config)
{
    const char *address = text_after(REMOTE_SCHEME, config->catalog);
    return strcasecmp(config->catalog, EMBEDDED_CATALOG) == 0 ||
           (address && strcasecmp(address, config->advertise) == 0);
}

struct catalog *catalog_open(uv_loop_t *loop, const struct config *config,
                             struct connector *connector, struct error *error)
{
    if (catalog_is_embedded(config))
        return catalog_open_embedded(loop, config->state_dir, error);
    if (text_after(ETCD_SCHEME, config->catalog))
        return catalog_open_etcd(loop, config, error);
    return catalog_open_remote(loop, text_after(REMOTE_SCHEME, config->catalog), connector,
                               (int64_t)config->failure_timeout_ms);
}
