#include "link/stripe.h"

/* Rails whose speeds differ by less count as equal: the measurements are rough. */
#define NOTABLY_SLOWER 2.0
/* A rail that is so slow that it gets nothing is tried again after this. */
#define RETRY_AFTER SECOND
#define MEMORY 0.875
/* Less than this says more about the peer's scheduling than about the rail. */
#define EVIDENCE_NANOS (5.0 * MILLISECOND)

static double speed(const stripe_rail *rail)
{
    return rail->timed_nanos > 0 ? rail->timed_bytes / rail->timed_nanos : 0;
}

static double best_speed(const stripe *s, unsigned carriers)
{
    double best = 0;
    for (int i = 0; carriers >> i; i++) {
        if ((carriers >> i & 1) && speed(&s->rails[i]) > best)
            best = speed(&s->rails[i]);
    }
    return best;
}

/* Chunks are used in order and few are in flight, so one chunk too many on a slow rail (a
 * management NIC, say) holds up the fast ones. Its backlog counts this many times. */
static double slowness(const stripe_rail *rail, double best, nanos now)
{
    bool is_outdated = rail->backlog == 0 && now - rail->arrived_at >= RETRY_AFTER;
    if (is_outdated || rail->timed_nanos < EVIDENCE_NANOS || speed(rail) * NOTABLY_SLOWER > best)
        return 1;
    return best / speed(rail);
}

int stripe_choose(const stripe *s, unsigned carriers, size_t bytes, nanos now)
{
    if ((carriers & (carriers - 1)) == 0)
        return carriers ? __builtin_ctz(carriers) : -1;

    bool is_small = bytes < STRIPE_FROM_BYTES;
    double best = best_speed(s, carriers);
    int chosen = -1;
    double least = 0;
    for (int turn = 0; turn < RAILS_MAX; turn++) {
        int i = is_small ? turn : (s->next + turn) % RAILS_MAX;
        if (!(carriers >> i & 1))
            continue;
        double cost = slowness(&s->rails[i], best, now);
        if (!is_small)
            cost *= (double)(s->rails[i].backlog + bytes);
        if (chosen < 0 || cost < least) {
            chosen = i;
            least = cost;
        }
    }
    return chosen;
}

void stripe_on_sent(stripe *s, int rail, size_t bytes)
{
    s->rails[rail].backlog += bytes;
    if (bytes >= STRIPE_FROM_BYTES)
        s->next = rail + 1;
}

void stripe_on_arrived(stripe *s, int rail, size_t bytes, nanos sent_at, nanos now)
{
    stripe_rail *r = &s->rails[rail];
    r->backlog -= bytes;
    if (bytes < STRIPE_FROM_BYTES)
        return;

    /* What was measured before a long pause may no longer hold. */
    double memory = sent_at - r->arrived_at >= RETRY_AFTER ? 0 : MEMORY;
    r->timed_bytes = r->timed_bytes * memory + (double)bytes;
    r->timed_nanos = r->timed_nanos * memory + (double)(now - nanos_max(sent_at, r->arrived_at));
    r->arrived_at = now;
}

void stripe_on_lost(stripe *s, int rail, size_t bytes)
{
    s->rails[rail] = (stripe_rail){.backlog = s->rails[rail].backlog - bytes};
}
