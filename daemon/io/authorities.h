/* Which certificate authorities an HTTPS request trusts. */
#pragma once

#include <curl/curl.h>

/* Those in the PEM file and no others. If `file` is NULL or empty, the system's. */
void authorities_trust(CURL *curl, const char *file);
