/* The usual export: a new directory with the chief's files, each rank's shard and a manifest. */
#pragma once

#include "client/cli/export/exporter.h"

/* `contents` are the fields for the manifest. */
bool export_plain(struct exporter *exporter, const json_t *contents, struct error *error);
