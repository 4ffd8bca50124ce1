/*
 * A daemon that says the lines of a Dialogue, on a socket pair. The library's connect(), poll(),
 * mkdir() and clock are wrapped: so it reaches no other socket, makes no directory outside the
 * scratch one, and never really waits.
 */
#pragma once

#include "tests/fuzz/structured.h"

void standin_open(const Pb__Dialogue *dialogue);
/* Says the lines before the next call, and gives that, or NULL. */
const Pb__Line *standin_next_call(void);
/* On the library's clock. */
int64_t standin_ms_in_call(void);
void standin_close(void);
