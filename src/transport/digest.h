/* Hashes, HMACs and random bytes. Nothing here allocates or keeps state. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "transport/address.h"

typedef struct digest {
    uint8_t bytes[32];
} digest;

/* SHA-256 */
secret_key digest_key(const void *secret, size_t bytes);
/* HMAC-SHA-256 */
digest digest_sign(const secret_key *key, const void *message, size_t bytes);
/* In constant time. */
bool digest_equals(const digest *a, const digest *b);
/* At most 256 bytes. Sets errno on failure. */
bool digest_random(void *out, size_t bytes);
