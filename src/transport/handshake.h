/* How two ends prove the secret to each other, in three messages of fixed size:
 *
 *     dialler: hello (challenge, greeting)  ->  listener: answer (challenge)  ->  dialler: proof
 *
 * Each is signed over the listener's nonce and all that came before. The hello could be a replay,
 * so only the proof admits the dialler; but a stranger cannot make one, and so never gets an answer
 * against which to guess the secret.
 *
 * A state machine with no I/O and no clock. */
#pragma once

#include "transport/digest.h"
#include "transport/switchboard.h"

/* Covers everything that ranks exchange, in sockets, in shared memory and between GPUs. */
#define WIRE_VERSION 4
#define NONCE_BYTES 16

typedef enum handshake_refusal {
    REFUSAL_FOR_GOOD = 1,
    REFUSAL_FOR_NOW /* the port may soon be that of the dialler's own job */
} handshake_refusal;

typedef struct handshake_message {
    char magic[8];
    uint32_t version;
    uint32_t refusal; /* in an answer: 0, or a handshake_refusal */
    uint8_t challenge[NONCE_BYTES];
    call_greeting greeting;
    digest signature;
} handshake_message;

typedef enum handshake_step {
    STEP_HELLO,
    STEP_ANSWER,
    STEP_PROOF,
    STEP_DONE
} handshake_step;

typedef struct handshake {
    secret_key key;
    digest chain; /* the last signature */
    uint8_t challenge[NONCE_BYTES];
    handshake_step awaited;
    bool refuses_for_now; /* a listener may set it */
    call_greeting greeting;
    handshake_message in;
    size_t in_bytes;
    handshake_message out;
    bool has_out; /* the owner sends `out`, also after an error, and clears this */
} handshake;

/* nonce names the listener, and challenge is fresh and random. A listener gives no greeting. */
void handshake_start(handshake *state, const secret_key *key, const uint8_t nonce[NONCE_BYTES],
                     const uint8_t challenge[NONCE_BYTES], const call_greeting *greeting);
/* How many bytes it can take now. */
size_t handshake_wanted(const handshake *state);
/* 0, or: EPROTO, the other end is not Belay; EPROTONOSUPPORT, it has another wire version; EACCES,
 * it has another secret or meant another listener; EBUSY, the same with REFUSAL_FOR_NOW. */
int handshake_take(handshake *state, const void *data, size_t bytes);
