/* How a launcher shows that it is restarting a run, and not making a new one. */
#pragma once

#include "client/lib/base/wire.h"

/* From the environment. Returns how many. */
pb_size_t run_tags_read(pb_RunTag tags[LIMIT_RUN_TAGS]);
