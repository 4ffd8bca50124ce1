/*
 * What this node's store remembers: its catalog, and that catalog's other nodes. If the catalog is
 * lost, a rebuild is safe once they have all come to the new one.
 */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/settings.h"

struct known_nodes *known_nodes_new(const struct core_settings *settings);
void known_nodes_free(struct known_nodes *known);

/* Has the store belong to that catalog, with the nodes that the membership has now. */
void known_nodes_bind(struct core *core, uint64_t catalog, completion *done, void *owner);
/* With a membership of the store's own catalog: remembers new nodes, and forgets gone ones. */
void known_nodes_update(struct core *core);
/* The store is a copy of another node's. It becomes a node of its own, and the daemon restarts. */
void known_nodes_take_new_identity(struct core *core);

/* The name of one that the membership has neither itself nor a successor of, or NULL. */
const char *known_nodes_find_absent(const struct core *core);
/* False for a node of a cluster whose store has lost the list, or has never had one. */
bool known_nodes_are_known(const struct core *core);
/* Whether the membership has one of them, that is not set apart. */
bool known_nodes_are_here(const struct core *core);
