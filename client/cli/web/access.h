/* Who may see the page: any user of this machine can connect, and any site can make a browser try.
 */
#pragma once

#include "common/error.h"

enum {
    ACCESS_TOKEN_DIGITS = 32
};

struct token {
    char text[ACCESS_TOKEN_DIGITS + 1];
};

bool access_make_token(struct token *token, struct error *error);
/* These accept NULL, which is refused. */
bool access_allows_token(const struct token *token, const char *given);
bool access_allows_host(const char *host);
