/* The embedded catalog's SQLite file. Calls block, and come from one thread at a time. */
#pragma once

#include <sqlite3.h>

#include "daemon/model/query.h"

/* Creates it if it is missing. Refuses one that is damaged or of a newer format, untouched. */
sqlite3 *database_open(const char *path, struct error *error);
void database_close(sqlite3 *database);

/* Answers a QUERY_WATCH at once, without waiting for a change. */
void database_answer(sqlite3 *database, struct query *query);
