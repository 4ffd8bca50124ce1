#include "daemon/io/authorities.h"

#include <unistd.h>

static const char *const SYSTEM_FILES[] = {
    "/etc/ssl/certs/ca-certificates.crt", /* Debian, Ubuntu, Arch */
    "/etc/pki/tls/certs/ca-bundle.crt",   /* Red Hat, Amazon Linux */
    "/etc/ssl/ca-bundle.pem",             /* SUSE */
    "/etc/ssl/cert.pem",
};

/* NULL if libcurl's own choice is to stand. The wheel's libcurl names a file that is not there. */
static const char *find_system_file(CURL *curl)
{
    char *built_in = NULL;
    curl_easy_getinfo(curl, CURLINFO_CAINFO, &built_in);
    if (!built_in || access(built_in, R_OK) == 0)
        return NULL;
    for (size_t i = 0; i < sizeof SYSTEM_FILES / sizeof *SYSTEM_FILES; i++)
        if (access(SYSTEM_FILES[i], R_OK) == 0)
            return SYSTEM_FILES[i];
    return NULL;
}

void authorities_trust(CURL *curl, const char *file)
{
    if (!file || !*file)
        file = find_system_file(curl);
    if (!file)
        return;
    curl_easy_setopt(curl, CURLOPT_CAINFO, file);
    /* Or else those in the system's directory would be trusted too. */
    curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
}
