/* A save whose files the program writes itself. */
#pragma once

#include "client/lib/job/job.h"

/* These two accept NULL. */
void backup_spoil(epochd_backup *backup, const struct error *trouble);
void backup_free(epochd_backup *backup);
