/* Nodes that have this one's identity, name or address. */
#pragma once

#include "common/error.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

/* Whether the record of this node's identity is really that of a copy of its state directory. */
bool name_clash_is_clone(const struct core *core, const Pb__NodeRecord *listed,
                         bool has_registered);

/* Whether it is this node's earlier self, whose disk was wiped. */
bool name_clash_is_predecessor(const struct core *core, const Pb__NodeRecord *other);

enum name_clash {
    NAME_CLASH_NONE,
    NAME_CLASH_UNKNOWN, /* a probe is under way */
    NAME_CLASH_FOUND,
};

/* For a node that the membership lacks: whether a live one has its name or its address. */
enum name_clash name_clash_find(struct core *core, bool has_registered, struct error *error);
