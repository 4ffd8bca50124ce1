/*
 * A listing costs the catalog as much as it is long, and a commit waits behind all that came first.
 * So each user has only a few at the catalog, and the rest wait here, in order.
 */
#pragma once

#include "daemon/catalog/catalog.h"

/* The same catalog, which this takes over. Gives NULL for NULL. */
struct catalog *listings_limit(struct catalog *catalog);
