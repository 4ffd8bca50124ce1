/* Where a user's own daemon keeps its state, when it is not told. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* In that directory. */
#define OWN_STORE_SOCKET "on-demand.sock"
#define OWN_STORE_LOG "on-demand.log"
/* A link to the store of the daemon that the user starts by hand, with settings of their own. */
#define OWN_STORE_BY_HAND "epochd.by-hand"

/* These fail for a user with no home. */

/* $XDG_STATE_HOME/epochd. Each node that shares the home has this, with "-" and its name. */
bool own_store_base(char path[PATH_MAX]);
bool own_store_path(char path[PATH_MAX]);
/* A store at the base of a shared home is then this node's, unless another has claimed it. */
void own_store_claim(void);

bool own_store_config_file(char path[PATH_MAX]);
/* Whether a daemon has ever had this as its state directory. */
bool own_store_exists_at(const char *directory);
