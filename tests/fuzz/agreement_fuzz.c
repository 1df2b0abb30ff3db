/* The messages of agree, shrink and grow. */
#include <stdlib.h>
#include <string.h>

#include "fuzz/lookout.h"
#include "member/ballot.h"

static lookout rank;

static void on_peer(void *arg, int peer)
{
    (void)arg;
    promise(peer >= 0 && peer < rank.group.size);
}

static void on_send(void *arg, int peer, const void *said, size_t bytes)
{
    on_peer(arg, peer);
    promise(bytes <= agreement_message_bytes(rank.group.size));
    free(exact_copy(said, bytes));
}

static void on_leave(void *arg)
{
    (void)arg;
}

static void say(input *script, agreement *self, int peer)
{
    int size = rank.group.size;
    message *draft = calloc(1, agreement_message_bytes(size));
    promise(draft);
    draft->kind = (uint32_t)input_choice(script, MESSAGE_KINDS);
    draft->instance = self->instance;
    draft->serial = (uint64_t)rank.now;
    draft->summary.accepted_in = (uint32_t)input_choice(script, 3);
    memcpy(draft->view, self->view.sets, message_bytes(size, 0) - sizeof *draft);
    int motions = message_motion_count(draft);
    for (int i = 0; i < motions; i++)
        motion_clear(message_motion(draft, size, i), size);
    size_t bytes = message_bytes(size, motions);
    input_patch(script, draft, bytes);
    if (input_choice(script, 16) == 1)
        bytes = (size_t)input_choice(script, (int)bytes);

    void *said = exact_copy(draft, bytes);
    agreement_receive(self, peer, said, bytes, rank.now);
    free(said);
    free(draft);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input script = {data, size};
    lookout_open(&rank, &script);
    agreement_port port = {.send = on_send, .disown = on_peer, .leave = on_leave};
    agreement *self = agreement_new(&rank.judge.gossip, &port, input_choice(&script, 2));
    promise(self);
    while (script.left) {
        int peer = lookout_pick_peer(&rank, &script);
        int action = input_choice(&script, 8);
        if (action == 0 && agreement_outcome(self) != BELAY_IN_PROGRESS)
            agreement_start(self, &(agreement_call){.topic = TOPIC_AGREE,
                                                    .patience = rank.now + SECOND,
                                                    .deadline = rank.now + 2 * SECOND});
        else if (action == 1)
            agreement_note_proof(self, peer);
        else if (action == 2)
            agreement_note_connection(self, peer);
        else
            say(&script, self, peer);
        lookout_pass_time(&rank, &script, peer);
        agreement_tick(self, rank.now);
    }
    agreement_free(self);
    lookout_close(&rank);
    return 0;
}
