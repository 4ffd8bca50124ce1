/* The value of the `catalog` setting. */
#pragma once

#include "common/error.h"
#include "daemon/base/memory.h"

#define EMBEDDED_CATALOG "embedded"
#define REMOTE_SCHEME "epochd://"
#define ETCD_SCHEME "etcd://"

bool catalog_check_name(const char *name, struct error *error);
/* Reads HOST:PORT,...[/PREFIX], and returns the prefix, or NULL. Clear `endpoints` even then. */
const char *catalog_split_etcd(const char *text, struct names *endpoints, struct error *error);
