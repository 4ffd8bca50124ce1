/* An export under way, and what its two kinds share. commands/export.c has the sequence. */
#pragma once

#include "client/cli/files/copier.h"
#include "client/cli/invocation/invocation.h"
#include "client/lib/paths/path_template.h"
#include "client/lib/paths/pending_output.h"
#include "common/scope.h"

#define scoped_pending_output SCOPED(pending_output_remove) struct pending_output

struct exporter {
    struct invocation *invocation;
    pb_Restored leased; /* the checkpoint, and where its files are on this node */
    struct copier copier;
    char written_path[PATH_MAX];
};

/*
 * Has the daemon verify the checkpoint that the user means, and keep it from being pruned until the
 * connection closes. It blocks while parts are fetched. Call it before the others.
 */
bool exporter_lease(struct exporter *exporter, struct error *error);
/* Fills in the checkpoint's fields, as in ckpt-{epoch}. */
bool exporter_fill_template(const struct exporter *exporter, const char *template,
                            struct filled_template *filled, struct error *error);
/* Makes a hidden directory beside that path, to write in. */
bool exporter_open_output(struct pending_output *output, const struct filled_template *filled,
                          struct error *error);
