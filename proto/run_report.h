/*
 * What a worker tells the `epochctl run` that has launched it, in one datagram each. Exit statuses
 * would not do, since launchers such as torchrun hide them.
 */
#pragma once

#include <stdint.h>

#include "proto/limits.h"

/* Has the name of an abstract Unix socket. */
#define RUN_SOCKET_VARIABLE "EPOCHD_RUN_SOCKET"

/* Numbers are only added: the library may be of another release than epochctl. */
enum run_report_kind {
    RUN_REPORT_JOINED = 1,
    RUN_REPORT_LEFT = 2,
    RUN_REPORT_PROGRESS = 3,
    RUN_REPORT_STOPPING = 4, /* the ranks have agreed to save and stop */
    RUN_REPORT_SAVED = 5,    /* a backup is committed, and the program will not stop by itself */
    RUN_REPORT_FINISHED = 6,
    RUN_REPORT_TOLD_TO_STOP = 7, /* through the daemon, as by `epochctl stop` */
};

struct run_report {
    uint32_t kind, rank;
    char job[LIMIT_JOB_NAME_BYTES + 1];
};
