/* XXH3-128, which guards against accidents and not against forgery. */
#pragma once

#include <xxhash.h>
#ifdef HAVE_XXH_X86DISPATCH_H
/* Only through this header does the shared library choose vector code at run time. */
#include <xxh_x86dispatch.h>
#endif

typedef XXH128_canonical_t checksum;

static inline checksum checksum_canonical(XXH128_hash_t hash)
{
    checksum sum;
    XXH128_canonicalFromHash(&sum, hash);
    return sum;
}

static inline checksum checksum_of(const void *data, size_t size)
{
    return checksum_canonical(XXH3_128bits(data, size));
}
