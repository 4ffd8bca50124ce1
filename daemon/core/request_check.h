/* What each kind of request must satisfy beyond its schema, so that handlers can trust it. */
#pragma once

#include "common/error.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/message.h"

bool request_check_hello(const struct session *session, const Pb__Request *request,
                         struct error *error);
bool request_check_join(const struct session *session, const Pb__Request *request,
                        struct error *error);
bool request_check_exit(const struct session *session, const Pb__Request *request,
                        struct error *error);
bool request_check_hand_over(const struct session *session, const Pb__Request *request,
                             struct error *error);
bool request_check_restore(const struct session *session, const Pb__Request *request,
                           struct error *error);
bool request_check_proposal(const struct session *session, const Pb__Request *request,
                            struct error *error);
bool request_check_promise(const struct session *session, const Pb__Request *request,
                           struct error *error);
bool request_check_reject(const struct session *session, const Pb__Request *request,
                          struct error *error);
bool request_check_selection(const struct session *session, const Pb__Request *request,
                             struct error *error);
bool request_check_any_selection(const struct session *session, const Pb__Request *request,
                                 struct error *error);
bool request_check_read(const struct session *session, const Pb__Request *request,
                        struct error *error);
bool request_check_open_shard(const struct session *session, const Pb__Request *request,
                              struct error *error);
bool request_check_save_request(const struct session *session, const Pb__Request *request,
                                struct error *error);
bool request_check_stall_report(const struct session *session, const Pb__Request *request,
                                struct error *error);
bool request_check_drain(const struct session *session, const Pb__Request *request,
                         struct error *error);
