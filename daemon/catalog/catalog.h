/* What every catalog offers. daemon/model/query.h says what each query must do. */
#pragma once

#include "daemon/config.h"
#include "daemon/model/query.h"
#include "daemon/net/calls.h"

#define REMOTE_SCHEME "epochd://"
#define ETCD_SCHEME "etcd://"

struct catalog {
    /* Calls query->answered on the loop, once, and never from within any of these calls. */
    void (*submit)(struct catalog *catalog, struct query *query);
    /* From now on watches end at once, and a catalog that is out of reach is not waited for. */
    void (*interrupt)(struct catalog *catalog);
    /* Only after calls_free(), with no query in flight. The loop must then run once more. */
    void (*close)(struct catalog *catalog);
};

/* The one that config->catalog names. The config must outlive it. */
struct catalog *catalog_open(uv_loop_t *loop, const struct config *config, struct calls *calls,
                             struct error *error);
/* Also if the setting names this very node, so that all nodes can share one file of settings. */
bool catalog_is_embedded(const struct config *config);
bool catalog_check_name(const char *name, struct error *error);

/* SQLite, in a file of the state directory. */
struct catalog *catalog_open_embedded(uv_loop_t *loop, const char *state_dir, struct error *error);
/* The embedded catalog of another daemon. */
struct catalog *catalog_open_remote(uv_loop_t *loop, const char *address, struct calls *calls,
                                    int64_t timeout_ms);
struct catalog *catalog_open_etcd(uv_loop_t *loop, const struct config *config,
                                  struct error *error);
