/* A hidden directory beside a target, from which what was written takes the target's place. */
#pragma once

#include "client/lib/template.h"

struct staging {
    char directory[PATH_MAX]; /* empty until it is made */
    char path[PATH_MAX];      /* in it, with the target's name */
    char target[PATH_MAX];    /* absolute */
    char home[PATH_MAX];      /* the target's deepest directory that no field has a part in */
    bool is_directory;        /* the template ended in a slash */
};

bool staging_plan(struct staging *staging, const struct filled_template *filled,
                  struct error *error);
/* Makes it, and removes those that the same owner has left in the same place on another run. */
bool staging_open(struct staging *staging, const char *owner, uint64_t run, struct error *error);
/* For a directory elsewhere, which has been made already and is never to be published. */
bool staging_furnish(struct staging *staging, struct error *error);
/* Replaces each entry atomically. On failure the staging directory stays, with its files. */
bool staging_publish(struct staging *staging, struct error *error);
void staging_remove(struct staging *staging);
