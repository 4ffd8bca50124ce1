/* What every catalog offers. daemon/model/query.h says what each query must do. */
#pragma once

#include "daemon/model/query.h"

struct catalog {
    /* Calls query->answered on the loop, once, and never from within any of these calls. */
    void (*submit)(struct catalog *catalog, struct query *query);
    /* From now on watches end at once, and a catalog that is out of reach is not waited for. */
    void (*interrupt)(struct catalog *catalog);
    /* Only after connector_free(), with no query in flight. The loop must then run once more. */
    void (*close)(struct catalog *catalog);
};
