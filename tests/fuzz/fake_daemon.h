/*
 * A daemon that sends the lines of a Dialogue, on a socket pair. The library's connect(), poll(),
 * mkdir() and clock are wrapped: so it reaches no other socket, makes no directory outside the
 * scratch one, and never really waits.
 */
#pragma once

#include "tests/fuzz/structured.h"

void fake_daemon_open(const Pb__Dialogue *dialogue);
/* Sends the lines before the next call, and gives that, or NULL. */
const Pb__Line *fake_daemon_next_call(void);
/* On the library's clock. */
int64_t fake_daemon_ms_in_call(void);
void fake_daemon_close(void);
