/* Daemons work together only if they have the same PEER_PROTOCOL_VERSION. */
#pragma once

#include "common/tls.h"

/*
 * As tls_check_versions(), and logs "refused a connection DIRECTION ADDRESS" with both versions.
 * Such a node is tried again and again until it is upgraded, so each line is logged only once. Any
 * thread may call this.
 */
bool versions_check(const struct tls *tls, const char *direction, const char *address,
                    struct error *error);
