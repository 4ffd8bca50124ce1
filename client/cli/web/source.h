/*
 * The page's one connection to the daemon. It keeps each answer for a while, for all tabs, so as
 * not to keep the daemon busy, and connects again if the daemon has gone away.
 */
#pragma once

#include "client/cli/invocation/invocation.h"

struct source;

/* Blocks until the daemon's welcome. The caller owns the source, until source_close(). */
struct source *source_open(const struct invocation *invocation, struct error *error);
/* Makes the calls below give up, now and later. Safe from any thread. */
void source_interrupt(struct source *source);
void source_close(struct source *source);

/*
 * These give a document as text, which the caller frees. They block, and are safe from any thread.
 * A document has `as_of`, and `refresh_ms`, the time until there can be a newer one.
 */
char *source_overview(struct source *source, const char *filter, struct error *error);
char *source_job(struct source *source, uint32_t uid, const char *name, struct error *error);
