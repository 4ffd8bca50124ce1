/* Warnings and questions, on standard error. They clear the progress line first. */
#pragma once

#include "common/error.h"
#include "common/text.h"

void prompt_warn(const char *text);
/* The same, for text that may have anything in it. */
PRINTF_LIKE(1) void prompt_say(const char *format, ...);
/* Only on a terminal, and without --yes. Otherwise prompt_confirm() just agrees. */
bool prompt_would_ask(bool assume_yes);
/* Blocks until the user answers. Anything but yes is an error. */
PRINTF_LIKE(3) bool prompt_confirm(bool assume_yes, struct error *error, const char *question, ...);
