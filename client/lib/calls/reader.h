#pragma once

#include "client/lib/connection/channel.h"

/* Blocks, and leaves the answer in channel->reply. A request that waits survives restarts. */
bool reader_ask(struct channel *channel, const pb_Read *request, struct error *error);
