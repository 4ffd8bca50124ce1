/* The embedded catalog's SQLite file. Calls block, and come from one thread at a time. */
#pragma once

#include <sqlite3.h>

#include "daemon/model/query.h"

/* Creates it if it is missing, or damaged and now set aside. Refuses a newer format, untouched. */
sqlite3 *database_open(const char *path, struct error *error);
void database_close(sqlite3 *database);

/* Answers a QUERY_WATCH at once, without waiting for a change. After Lost, open the file again. */
void database_answer(sqlite3 *database, struct query *query);
