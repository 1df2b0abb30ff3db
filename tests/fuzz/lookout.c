#include "fuzz/lookout.h"

#include <string.h>

static void check_rank(const lookout *self, int rank)
{
    promise(rank >= 0 && rank < self->group.size);
}

static void on_send(void *arg, int peer, const note *said)
{
    const lookout *self = arg;
    check_rank(self, peer);
    promise(note_is_valid(said, self->group.size));
}

static void on_watch(void *arg, int peer, bool is_wanted)
{
    (void)is_wanted;
    check_rank(arg, peer);
}

static void on_left(void *arg, int rank)
{
    check_rank(arg, rank);
}

static void on_nic(void *arg, int rank, int index, bool is_up)
{
    (void)is_up;
    check_rank(arg, rank);
    promise(index >= 0 && index < NICS_MAX);
}

static void on_compare(void *arg, int peer, uint64_t number, const op_signature *signature)
{
    check_rank(arg, peer);
    promise(strlen(signature_describe_run(signature, number).text) > 0);
}

static bool on_recall(void *arg, uint64_t number, op_signature *signature)
{
    const workload *work = &((const lookout *)arg)->work;
    *signature = work->heads[QUEUE_HOST].signature;
    return work->has_head[QUEUE_HOST] && number == work->finished;
}

static void post_work(lookout *self, input *script)
{
    ledger_view head = {.signature = {.count = 8, .kind = OP_ALLREDUCE},
                        .stage = STAGE_RUNNING,
                        .waiting_for = lookout_pick_peer(self, script),
                        .since = self->now,
                        .deadline = self->now + input_choice(script, 64) * 20 * MILLISECOND};
    self->work.posted = self->work.has_head[QUEUE_HOST] = input_choice(script, 2);
    self->work.heads[QUEUE_HOST] = head;
    if (input_choice(script, 2))
        return;
    self->transfer = head;
    self->transfer.signature = (op_signature){.root = (uint16_t)head.waiting_for, .kind = OP_RECV};
    self->work.others = &self->transfer;
    self->work.other_count = 1;
    self->work.transfers_posted = self->work.transfers_finished = &self->transfers;
}

void lookout_open(lookout *self, input *script)
{
    int size = 2 + input_choice(script, RANKS_MAX - 1);
    *self =
        (lookout){.group = {input_choice(script, size), size, self->cards, NULL}, .now = SECOND};
    for (int rank = 0; rank < size; rank++)
        self->cards[rank] =
            (rank_card){.host = "node", .pid = rank, .peer_timeout = SECOND, .nics.count = 2};
    detector_port port = {on_send, on_watch, on_left, on_nic, on_compare, on_recall, self};
    promise(detector_init(&self->judge, &self->group, &port, self->now));
    post_work(self, script);
    detector_observe(&self->judge, &self->work);
}

void lookout_close(lookout *self)
{
    detector_free(&self->judge);
}

int lookout_pick_peer(const lookout *self, input *script)
{
    return (self->group.rank + 1 + input_choice(script, self->group.size - 1)) % self->group.size;
}

void lookout_pass_time(lookout *self, input *script, int peer)
{
    self->now += input_choice(script, 32) * 10 * MILLISECOND;
    int event = input_choice(script, 16);
    if (event == 1)
        detector_note_connection(&self->judge, peer, self->now);
    if (event == 2)
        detector_note_gone(&self->judge, peer, self->now);
    if (event == 3 && !self->judge.gossip.is_leaving)
        detector_leave(&self->judge, self->now);
    detector_tick(&self->judge, self->now);
    const note *verdict = detector_verdict(&self->judge, self->now);
    promise(!verdict || note_is_valid(verdict, self->group.size));
}
