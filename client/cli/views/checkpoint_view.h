/* Reports for people. */
#pragma once

#include <jansson.h>

void show_ping(const json_t *daemon);
void show_checkpoint(const json_t *checkpoint);
void show_entries(const json_t *candidates);
void show_save(const json_t *save);
void show_rollback(const json_t *rollback);
void show_pin(const json_t *checkpoint);
void show_export(const json_t *result);
void show_import(const json_t *result);
void show_checkpoints(const json_t *checkpoints);
void show_verdicts(const json_t *checkpoints);
void show_deletion(const json_t *deletion);
void show_nodes(const json_t *nodes);
void show_mode(const json_t *change);
void show_key(const json_t *key);
