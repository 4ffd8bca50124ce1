#include "daemon/net/network.h"

#include <unistd.h>

#include "common/error.h"
#include "common/key.h"
#include "common/tls.h"
#include "daemon/config/config.h"
#include "daemon/net/clients.h"
#include "daemon/net/connector.h"
#include "daemon/net/links.h"
#include "daemon/net/port.h"
#include "daemon/net/transfer.h"
#include "daemon/store/store.h"

bool network_open(struct network *network, uv_loop_t *loop, const struct config *config,
                  const struct store *store, event_handler *handle, void *context,
                  struct error *error)
{
    *network = (struct network){0};
    if (*config->listen && !keyring_read(config->key_file, &network->keys, error))
        return false;
    if (*config->listen && !network->keys.keys[0].for_cluster)
        return fail(error, ERROR_INVALID, "%s is one user's key; a daemon needs the cluster's",
                    config->key_file);
    int64_t timeout_ms = (int64_t)config->failure_timeout_ms;
    const struct key *key = *config->listen ? &network->keys.keys[0] : NULL;
    network->connector = connector_new(loop, key, timeout_ms);
    network->links = links_new(loop, network->connector, store->node, timeout_ms, handle, context);
    network->transfers = transfers_new(loop, store, key, timeout_ms);
    return true;
}

static void admitted(void *context, int fd, struct tls *tls)
{
    struct network *network = context;
    enum tls_purpose purpose = tls_purpose(tls);
    if (purpose == TLS_LINK) {
        links_add(network->links, fd, tls);
    } else if (purpose == TLS_CATALOG) {
        network->serve_catalog(network->catalog_context, fd, tls);
    } else if (purpose == TLS_TRANSFER) {
        transfers_serve(network->transfers, fd, tls);
    } else if (network->clients) {
        clients_add(network->clients, fd, tls);
    } else {
        tls_free(tls);
        close(fd);
    }
}

bool network_listen(struct network *network, uv_loop_t *loop, const struct config *config,
                    port_admitted *serve_catalog, void *context, struct error *error)
{
    if (!*config->listen)
        return true;
    network->serve_catalog = serve_catalog;
    network->catalog_context = context;
    network->port = port_open(loop, config->listen, &network->keys, admitted, network, error);
    return network->port != NULL;
}

void network_stop_listening(struct network *network)
{
    if (!network->port)
        return;
    port_close(network->port);
    network->port = NULL;
}

void network_close(struct network *network)
{
    network_stop_listening(network);
    transfers_free(network->transfers);
    connector_free(network->connector);
    links_free(network->links);
}
