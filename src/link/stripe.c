#include "link/stripe.h"

/* Chunks are used in order and few are in flight, so even one chunk on a much slower rail (a
 * management NIC, say) holds up the others. Such a rail is left out, and tried again now and then.
 */
#define TOO_SLOW 10.0
#define RETRY_AFTER SECOND
#define MEMORY 0.875
/* Less than this says more about the peer's scheduling than about the rail. */
#define EVIDENCE_NANOS (5.0 * MILLISECOND)

static double speed(const stripe_rail *rail)
{
    return rail->timed_nanos > 0 ? rail->timed_bytes / rail->timed_nanos : 0;
}

static unsigned without_slow_rails(const stripe *s, unsigned carriers, nanos now)
{
    double best = 0;
    for (int i = 0; carriers >> i; i++) {
        if ((carriers >> i & 1) && speed(&s->rails[i]) > best)
            best = speed(&s->rails[i]);
    }
    for (int i = 0; carriers >> i; i++) {
        const stripe_rail *rail = &s->rails[i];
        bool is_slow = rail->timed_nanos > EVIDENCE_NANOS && speed(rail) * TOO_SLOW < best;
        if (is_slow && (rail->backlog > 0 || now - rail->arrived_at < RETRY_AFTER))
            carriers &= ~(1U << i);
    }
    return carriers;
}

int stripe_choose(const stripe *s, unsigned carriers, unsigned full, size_t bytes, nanos now)
{
    if (carriers & (carriers - 1))
        carriers = without_slow_rails(s, carriers, now);
    carriers &= ~full;
    if (carriers == 0)
        return -1;
    if (bytes < STRIPE_FROM_BYTES)
        return __builtin_ctz(carriers);

    int best = -1;
    for (int turn = 0; turn < RAILS_MAX; turn++) {
        int i = (s->next + turn) % RAILS_MAX;
        if ((carriers >> i & 1) && (best < 0 || s->rails[i].backlog < s->rails[best].backlog))
            best = i;
    }
    return best;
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
