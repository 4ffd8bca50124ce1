#include "client/lib/base/api.h"

#include <assert.h>
#include <string.h>

#define SAME(code) ((int)EPOCHD_##code == (int)ERROR_##code)
static_assert(SAME(UNAVAILABLE) && SAME(TIMEOUT) && SAME(PEER_LOST) && SAME(FENCED) && SAME(BUSY) &&
                  SAME(MISMATCH) && SAME(LOST) && SAME(NO_SPACE) && SAME(DENIED) && SAME(INVALID) &&
                  SAME(INTERRUPTED),
              "epochd_status and enum error_code must agree");

enum {
    /* Anything larger is a struct that was never initialised. */
    MAX_OPTIONS_BYTES = 4096
};

struct error *api_error(void)
{
    static _Thread_local struct error error;
    return &error;
}

epochd_status api_status(bool succeeded)
{
    return succeeded ? EPOCHD_OK : (epochd_status)api_error()->code;
}

bool api_read_options(void *defaults, size_t size, const void *given, struct error *error)
{
    if (!given)
        return true;
    size_t given_size = *(const size_t *)given;
    if (given_size <= sizeof given_size || given_size > MAX_OPTIONS_BYTES)
        return fail(error, ERROR_INVALID,
                    "the options have no valid size; start from their EPOCHD_..._OPTIONS_INIT");
    /* A field that is added later is zero by default. */
    for (size_t i = size; i < given_size; i++)
        if (((const char *)given)[i])
            return fail(error, ERROR_INVALID,
                        "an option is newer than this libepochd, " PACKAGE_VERSION "; upgrade it");
    memcpy(defaults, given, given_size < size ? given_size : size);
    return true;
}
