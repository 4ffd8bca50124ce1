/* Disk work that another node, or this one, has asked for as an errand. */
#pragma once

#include "daemon/core/cluster/errand.h"

void order_receive(struct core *core, struct asker asker, const struct job *job,
                   const Pb__Order *given);
void order_take_stock(struct core *core, struct asker asker, bool of_archive);
bool orders_are_taking_stock(const struct core *core);
void orders_tick(struct core *core);
