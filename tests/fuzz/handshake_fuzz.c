/* The handshake, with someone in the middle who has no secret. An end finishes only if every byte
 * that it read is what the other end wrote. */
#include <string.h>
#include <sys/param.h>

#include "fuzz/input.h"
#include "transport/handshake.h"

/* False if the message is refused. */
static bool deliver(input *script, handshake *to, const handshake_message *message)
{
    for (size_t done = 0; done < sizeof *message;) {
        size_t piece = 1 + (size_t)input_choice(script, sizeof *message);
        piece = MIN(piece, handshake_wanted(to));
        promise(piece > 0 && done + piece <= sizeof *message);
        if (handshake_take(to, (const char *)message + done, piece) != 0)
            return false;
        done += piece;
    }
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t nonce[NONCE_BYTES] = "listener";
    static const uint8_t challenges[2][NONCE_BYTES] = {"one", "two"};
    input script = {data, size};
    secret_key key = digest_key("secret", 6);
    call_greeting greeting = {CALL_DATA, 3, {1, 2}};
    handshake ends[2];
    handshake_start(&ends[0], &key, nonce, challenges[0], &greeting);
    handshake_start(&ends[1], &key, nonce, challenges[1], NULL);

    handshake_message heard[STEP_DONE];
    for (int step = 0; step < STEP_DONE; step++) {
        handshake *to = &ends[1 - step % 2];
        heard[step] = ends[step % 2].out;
        handshake_message passed = heard[step - input_choice(&script, step + 1)];
        input_patch(&script, &passed, sizeof passed);
        bool is_taken = deliver(&script, to, &passed);
        promise(is_taken == (memcmp(&passed, &heard[step], sizeof passed) == 0));
        if (!is_taken) {
            /* Nothing signed goes to a stranger, who could guess the secret against it. */
            promise(step != STEP_HELLO ||
                    !memcmp(&to->out.signature, &(digest){0}, sizeof(digest)));
            return 0;
        }
    }
    promise(ends[1].awaited == STEP_DONE && !memcmp(&ends[1].greeting, &greeting, sizeof greeting));
    return 0;
}
