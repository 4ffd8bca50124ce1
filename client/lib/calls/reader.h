#pragma once

#include "client/lib/connection/channel.h"

/* Leaves the answer in channel->reply. A request that waits rides out the restart of any daemon. */
bool reader_ask(struct channel *channel, const pb_Read *request, struct error *error);
