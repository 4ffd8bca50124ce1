/* The calls that concern no job. */
#include "client/lib/base/api.h"

const char *epochd_last_error(void)
{
    return api_error()->text;
}

const char *epochd_status_name(epochd_status status)
{
    return error_code_name((enum error_code)status);
}

const char *epochd_version(void)
{
    return PACKAGE_VERSION;
}
