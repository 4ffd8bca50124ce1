/* A hidden directory beside a target, from which what was written takes the target's place. */
#pragma once

#include "client/lib/paths/path_template.h"

struct pending_output {
    char directory[PATH_MAX]; /* empty until it is made */
    char path[PATH_MAX];      /* in it, with the target's name */
    char target[PATH_MAX];    /* absolute */
    char base[PATH_MAX];      /* the target's deepest directory that no field has a part in */
    bool is_directory;        /* the template ended in a slash */
};

bool pending_output_plan(struct pending_output *pending, const struct filled_template *filled,
                         struct error *error);
/* Makes it, and removes those that the same owner has left in the same place in another launch. */
bool pending_output_open(struct pending_output *pending, const char *owner, uint64_t launch,
                         struct error *error);
/* For a directory elsewhere, which has been made already and is never to be published. */
bool pending_output_make_path(struct pending_output *pending, struct error *error);
/* Replaces each entry atomically. On failure the temporary directory stays, with its files. */
bool pending_output_publish(struct pending_output *pending, struct error *error);
void pending_output_remove(struct pending_output *pending);
