/* OpenSSL 3's HMAC() loads providers, which takes milliseconds, and its exit handler frees them
 * under Belay's threads. The bare SHA-256 functions touch no global state. */
#define OPENSSL_API_COMPAT 10101

#include "transport/digest.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <sys/random.h>

secret_key digest_key(const void *secret, size_t bytes)
{
    secret_key key;
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, secret, bytes);
    SHA256_Final(key.bytes, &context);
    return key;
}

static digest hash_after_key(const secret_key *key, uint8_t pad, const void *message, size_t bytes)
{
    uint8_t block[SHA256_CBLOCK];
    for (size_t i = 0; i < sizeof block; i++)
        block[i] = (i < sizeof key->bytes ? key->bytes[i] : 0) ^ pad;

    digest hash;
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, block, sizeof block);
    SHA256_Update(&context, message, bytes);
    SHA256_Final(hash.bytes, &context);
    return hash;
}

digest digest_sign(const secret_key *key, const void *message, size_t bytes)
{
    digest inner = hash_after_key(key, 0x36, message, bytes);
    return hash_after_key(key, 0x5c, &inner, sizeof inner);
}

bool digest_equals(const digest *a, const digest *b)
{
    return CRYPTO_memcmp(a, b, sizeof *a) == 0;
}

bool digest_random(void *out, size_t bytes)
{
    return getrandom(out, bytes, 0) == (ssize_t)bytes;
}
