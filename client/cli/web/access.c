#include "client/cli/web/access.h"

#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <string.h>

#include "common/scope.h"

bool access_make_token(struct token *token, struct error *error)
{
    unsigned char bytes[ACCESS_TOKEN_DIGITS / 2];
    if (RAND_bytes(bytes, sizeof bytes) != 1)
        return fail(error, ERROR_UNAVAILABLE, "cannot make a token: OpenSSL has no random bytes");
    *token = (struct token){0};
    for (size_t i = 0; i < sizeof bytes; i++)
        text_append(token->text, sizeof token->text, "%02x", bytes[i]);
    return true;
}

bool access_allows_token(const struct token *token, const char *given)
{
    return given && strlen(given) == ACCESS_TOKEN_DIGITS &&
           CRYPTO_memcmp(given, token->text, ACCESS_TOKEN_DIGITS) == 0;
}

/* Any other name may be a site's, pointed at loopback. The port can be any, as that of a tunnel. */
bool access_allows_host(const char *host)
{
    static const char *const names[] = {"127.0.0.1", "localhost", "[::1]"};
    for (size_t i = 0; host && i < COUNT_OF(names); i++) {
        const char *rest = text_after(names[i], host);
        uint64_t port;
        if (rest && (!*rest || (*rest == ':' && text_to_number(rest + 1, UINT16_MAX, &port))))
            return true;
    }
    return false;
}
