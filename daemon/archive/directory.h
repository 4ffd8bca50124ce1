/* An archive in a directory that all nodes have mounted. */
#pragma once

#include "daemon/archive/backend.h"

extern const struct archive_backend directory_backend;
