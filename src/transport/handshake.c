#include "transport/handshake.h"

#include <errno.h>
#include <string.h>

/* They differ, so that no message can be sent back in place of the next. */
static const char magics[STEP_DONE][9] = {"BELAY:hi", "BELAY:an", "BELAY:pr"};

static digest sign(const handshake *state, const handshake_message *message)
{
    handshake_message chained = *message;
    chained.signature = state->chain;
    return digest_sign(&state->key, &chained, sizeof chained);
}

static void compose(handshake *state, handshake_step step)
{
    state->out = (handshake_message){.version = WIRE_VERSION};
    memcpy(state->out.magic, magics[step], sizeof state->out.magic);
    state->has_out = true;
}

static void say(handshake *state, handshake_step step)
{
    compose(state, step);
    memcpy(state->out.challenge, state->challenge, NONCE_BYTES);
    state->out.greeting = state->greeting;
    state->out.signature = sign(state, &state->out);
    state->chain = state->out.signature;
    state->awaited = step + 1;
}

void handshake_start(handshake *state, const secret_key *key, const uint8_t nonce[NONCE_BYTES],
                     const uint8_t challenge[NONCE_BYTES], const call_greeting *greeting)
{
    *state = (handshake){.key = *key, .awaited = STEP_HELLO};
    memcpy(state->chain.bytes, nonce, NONCE_BYTES);
    memcpy(state->challenge, challenge, NONCE_BYTES);
    if (greeting) {
        state->greeting = *greeting;
        say(state, STEP_HELLO);
    }
}

size_t handshake_wanted(const handshake *state)
{
    return state->awaited == STEP_DONE ? 0 : sizeof state->in - state->in_bytes;
}

static int judge(const handshake *state)
{
    if (state->in.version != WIRE_VERSION)
        return EPROTONOSUPPORT;
    if (state->awaited == STEP_ANSWER && state->in.refusal == REFUSAL_FOR_NOW)
        return EBUSY;
    digest expected = sign(state, &state->in);
    return digest_equals(&expected, &state->in.signature) && !state->in.refusal ? 0 : EACCES;
}

int handshake_take(handshake *state, const void *data, size_t bytes)
{
    if (state->awaited == STEP_DONE || bytes > handshake_wanted(state))
        return EPROTO;
    memcpy((char *)&state->in + state->in_bytes, data, bytes);
    state->in_bytes += bytes;

    size_t known =
        state->in_bytes < sizeof state->in.magic ? state->in_bytes : sizeof state->in.magic;
    if (memcmp(state->in.magic, magics[state->awaited], known) != 0)
        return EPROTO;
    if (state->in_bytes < sizeof state->in)
        return 0;

    int error = judge(state);
    if (error && state->awaited == STEP_HELLO) {
        /* Unsigned: it only lets the dialler tell its user what is wrong. */
        compose(state, STEP_ANSWER);
        state->out.refusal = state->refuses_for_now ? REFUSAL_FOR_NOW : REFUSAL_FOR_GOOD;
    }
    if (error)
        return error;

    state->in_bytes = 0;
    state->chain = state->in.signature;
    if (state->awaited == STEP_HELLO)
        state->greeting = state->in.greeting;
    if (state->awaited == STEP_PROOF)
        state->awaited = STEP_DONE;
    else
        say(state, state->awaited + 1);
    return 0;
}
