#include "common/error.h"

#include <string.h>

void error_set(struct error *error, enum error_code code, const char *format, ...)
{
    char text[sizeof error->text];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(text, sizeof text, format, arguments);
    va_end(arguments);

    text_clean(text);
    text_copy(error->text, sizeof error->text, text);
    error->code = code;
}

void error_set_system(struct error *error, int errnum, const char *format, ...)
{
    char reason[128];
    char what[sizeof error->text - sizeof reason];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(what, sizeof what, format, arguments);
    va_end(arguments);

    error_set(error, error_code_of_errno(errnum), "%s: %s", what,
              strerror_r(errnum, reason, sizeof reason));
}

void error_set_received(struct error *error, unsigned code, const char *text)
{
    bool known = code > ERROR_NONE && code < ERROR_CODE_COUNT;
    error_set(error, known ? (enum error_code)code : ERROR_UNAVAILABLE, "%s", text);
}

enum error_code error_code_of_errno(int errnum)
{
    switch (errnum) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return ERROR_NO_SPACE;
    case EACCES:
    case EPERM:
        return ERROR_DENIED;
    default:
        return ERROR_UNAVAILABLE;
    }
}

const char *error_code_name(enum error_code code)
{
    static const char *const names[ERROR_CODE_COUNT] = {
        [ERROR_NONE] = "OK",           [ERROR_UNAVAILABLE] = "Unavailable",
        [ERROR_TIMEOUT] = "Timeout",   [ERROR_PEER_LOST] = "PeerLost",
        [ERROR_FENCED] = "Fenced",     [ERROR_BUSY] = "Busy",
        [ERROR_MISMATCH] = "Mismatch", [ERROR_LOST] = "Lost",
        [ERROR_NO_SPACE] = "NoSpace",  [ERROR_DENIED] = "Denied",
        [ERROR_INVALID] = "Invalid",   [ERROR_INTERRUPTED] = "Interrupted",
    };
    return (unsigned)code < ERROR_CODE_COUNT ? names[code] : "Unknown";
}
