#pragma once

#include "client/cli/invocation/invocation.h"

/* All of `epochctl run`. Gives its exit status. */
int run_supervise(const struct invocation *invocation);
