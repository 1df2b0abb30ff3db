/* The handshake's state machine, with no sockets. */
#include <errno.h>
#include <openssl/hmac.h>
#include <string.h>

#include "harness/check.h"
#include "transport/handshake.h"

static const secret_key key = {{1}};
static const uint8_t nonce[NONCE_BYTES] = {2};
static const call_greeting greeting = {CALL_DATA, 7, {11, 13}};

/* ends[0] dials. */
static void start(handshake ends[2], uint8_t challenge_byte)
{
    uint8_t challenges[2][NONCE_BYTES] = {{3}, {challenge_byte}};
    handshake_start(&ends[0], &key, nonce, challenges[0], &greeting);
    handshake_start(&ends[1], &key, nonce, challenges[1], NULL);
}

/* Byte by byte, as a network may. */
static int pass(handshake ends[2], int message)
{
    handshake *from = &ends[message % 2];
    expect(from->has_out);
    from->has_out = false;
    int error = 0;
    for (size_t i = 0; i < sizeof from->out && !error; i++)
        error = handshake_take(&ends[1 - message % 2], (const char *)&from->out + i, 1);
    return error;
}

TEST(the_signature_is_hmac_sha256)
{
    uint8_t message[200];
    for (size_t length = 0; length < sizeof message; length++) {
        message[length] = (uint8_t)(length * 37);
        digest expected;
        expect(HMAC(EVP_sha256(), &key, sizeof key, message, length, expected.bytes, NULL));
        digest actual = digest_sign(&key, message, length);
        expect(memcmp(&actual, &expected, sizeof actual) == 0);
    }
}

TEST(three_messages_admit_the_dialler_and_carry_its_greeting)
{
    handshake ends[2];
    start(ends, 4);
    for (int message = 0; message < 3; message++) {
        expect(ends[1].awaited != STEP_DONE);
        expect_equal(pass(ends, message), 0);
    }
    expect(ends[0].awaited == STEP_DONE && ends[1].awaited == STEP_DONE && !ends[1].has_out);
    expect(memcmp(&ends[1].greeting, &greeting, sizeof greeting) == 0);
}

TEST(any_changed_byte_of_any_message_is_noticed)
{
    for (int changed = 0; changed < 3; changed++) {
        for (size_t byte = 0; byte < sizeof(handshake_message); byte++) {
            handshake ends[2];
            start(ends, 4);
            for (int message = 0; message < changed; message++)
                expect_equal(pass(ends, message), 0);
            ((uint8_t *)&ends[changed % 2].out)[byte] ^= 1;
            expect(pass(ends, changed) != 0);
        }
    }
}

TEST(another_secret_or_listener_is_refused_with_nothing_signed)
{
    for (int is_other_key = 0; is_other_key < 2; is_other_key++) {
        const secret_key other_key = {{9}};
        const uint8_t other_nonce[NONCE_BYTES] = {9};
        handshake ends[2];
        start(ends, 4);
        handshake_start(&ends[1], is_other_key ? &other_key : &key,
                        is_other_key ? nonce : other_nonce, nonce, NULL);
        expect_equal(pass(ends, 0), EACCES);
        expect(digest_equals(&ends[1].out.signature, &(digest){{0}}));
        expect_equal(pass(ends, 1), EACCES);
    }
}

TEST(a_refusal_for_now_reaches_the_dialler_as_such)
{
    handshake ends[2];
    start(ends, 4);
    handshake_start(&ends[1], &(secret_key){{9}}, nonce, nonce, NULL);
    ends[1].refuses_for_now = true;
    expect_equal(pass(ends, 0), EACCES);
    expect(digest_equals(&ends[1].out.signature, &(digest){{0}}));
    expect_equal(pass(ends, 1), EBUSY);
}

TEST(a_recorded_call_cannot_be_replayed)
{
    handshake recorded[2];
    handshake replay[2];
    start(recorded, 4);
    expect(pass(recorded, 0) == 0 && pass(recorded, 1) == 0);
    start(replay, 5);
    expect_equal(pass(replay, 0), 0);
    expect_equal(handshake_take(&replay[1], &recorded[0].out, sizeof recorded[0].out), EACCES);
}

TEST(other_versions_and_protocols_are_told_apart)
{
    handshake ends[2];
    start(ends, 4);
    ends[0].out.version++;
    expect_equal(pass(ends, 0), EPROTONOSUPPORT);

    start(ends, 4);
    expect_equal(handshake_take(&ends[1], "G", 1), EPROTO);
    expect(!ends[1].has_out);
    /* A socket that has connected to itself. */
    expect_equal(handshake_take(&ends[0], &ends[0].out, sizeof ends[0].out), EPROTO);
}
