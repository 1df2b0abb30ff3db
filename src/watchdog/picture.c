#include "watchdog/picture.h"

/* Returns a number that grows with every post and finish. */
static uint64_t take_transfers(picture *picture, const ledger *ledger, int size)
{
    workload *work = &picture->work;
    uint64_t moves = 0;
    for (ledger_queue queue = QUEUE_FIRST_TRANSFER; queue < ledger_queue_count(size); queue++) {
        uint64_t finished = ledger_transfers_finished(ledger, queue);
        uint64_t posted = ledger_transfers_posted(ledger, queue);
        picture->finished.counts[queue - QUEUE_FIRST_TRANSFER] = (uint32_t)finished;
        picture->posted.counts[queue - QUEUE_FIRST_TRANSFER] = (uint32_t)posted;
        moves += posted + finished;
        work->other_count += ledger_view_head(ledger, queue, &picture->others[work->other_count]);
    }
    if (moves) {
        work->transfers_posted = &picture->posted;
        work->transfers_finished = &picture->finished;
    }
    return moves;
}

bool picture_take(picture *picture, const ledger *ledger, int size)
{
    workload *work = &picture->work;
    *work = (workload){.posted = ledger_posted(ledger),
                       .finished = ledger_finished(ledger),
                       .others = picture->others};
    for (ledger_queue queue = 0; queue < COLLECTIVE_QUEUES; queue++)
        work->has_head[queue] = ledger_view_head(ledger, queue, &work->heads[queue]);

    uint64_t before = picture->moves;
    picture->moves = work->posted + work->finished;
    if (ledger_view_head(ledger, QUEUE_REPLAY, &picture->others[0])) {
        work->other_count++;
        picture->moves += (uint64_t)picture->others[0].since;
    }
    picture->moves += take_transfers(picture, ledger, size);
    return picture->moves != before;
}
