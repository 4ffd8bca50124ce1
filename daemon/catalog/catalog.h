/* What every catalog offers. daemon/core/query.h says what each query must do. */
#pragma once

#include <uv.h>

#include "daemon/core/query.h"

/* Called on the loop, once for each query, and never from within submit(). */
typedef void catalog_answered(void *context, struct query *query);

struct catalog {
    void (*submit)(struct catalog *catalog, struct query *query);
    /* Only when no query is in flight. The loop must run once more to finish the job. */
    void (*close)(struct catalog *catalog);
};

/* SQLite, in a file of the state directory. */
struct catalog *catalog_open_embedded(uv_loop_t *loop, const char *state_dir,
                                      catalog_answered *answered, void *context,
                                      struct error *error);
