/* A session from its connection to its close, and what the coordinator hears of its worker. */
#pragma once

#include "common/error.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/event.h"
#include "daemon/model/message.h"

void session_open(struct core *core, uint32_t connection, struct caller caller);
void session_disconnect(struct core *core, uint32_t connection);

Pb__Presence session_describe_presence(const struct core *core, const struct session *session);
void session_leave(struct core *core, struct session *session);
/* Call when a hand-over has been passed on. Completes a departure that had to wait for it. */
void session_handed_over(struct core *core, struct session *session);
/* Says why, and closes. The session may be freed. */
void session_end(struct core *core, struct session *session, const struct error *error);
/* Tells the coordinator what its worker is about to end with, and how long ago that began. */
void session_report_error(struct core *core, struct session *session, const char *error,
                          int64_t age_ms);
void session_note_request(struct core *core, struct session *session, const Pb__Request *request);
void session_tick(struct core *core, struct session *session);
