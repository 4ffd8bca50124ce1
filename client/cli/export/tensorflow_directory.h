/* The export with --tensorflow: it adds a checkpoint to a directory, and to its state file. */
#pragma once

#include "client/cli/export/exporter.h"

bool export_to_tensorflow_directory(struct exporter *exporter, struct error *error);
