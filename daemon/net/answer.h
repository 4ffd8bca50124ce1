/* The holder's answer to one Fetch. It never waits for the socket, and goes on where it stopped. */
#pragma once

#include "common/tls.h"
#include "daemon/base/memory.h"
#include "daemon/io/throttle.h"
#include "daemon/store/store.h"

struct answer;

/* Any request has an answer, if only an error. */
struct answer *answer_new(const struct store *store, struct blob request);
/*
 * Sends one frame, and may wait for the disk and the throttle. Fails with EAGAIN if the socket is
 * full. After any other failure the connection is of no more use.
 */
bool answer_send_frame(struct answer *answer, struct tls *tls, struct throttle *throttle);
bool answer_is_sent(const struct answer *answer);
/* Accepts NULL. */
void answer_free(struct answer *answer);
