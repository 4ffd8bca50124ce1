/* A save whose files the program writes itself. save.c has the sequence. */
#pragma once

#include "client/lib/job/job.h"

/* Frees one that may never have been ended. Needs the job locked. Accepts NULL. */
void backup_free(epochd_backup *backup);
