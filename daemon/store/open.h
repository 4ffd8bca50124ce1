/* Opening and closing this node's store. */
#pragma once

#include "common/error.h"
#include "daemon/store/store.h"

#define STORE_LOCK_FILE "epochd.lock"

/*
 * Creates the state directory if need be, locks it, and removes the temporary files of the last
 * daemon. Refuses one that is in use, of a newer format, or new and in the place of a mount that
 * is missing, and then changes nothing in it.
 */
bool store_open(struct store *store, const char *path, struct error *error);
void store_close(struct store *store);
