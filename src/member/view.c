#include "member/view.h"

#include "watchdog/silence.h"

void view_put_out(view *seen, int rank, view_set reason)
{
    if (view_is_out(seen, rank))
        return;
    bits_add(view_ranks(seen, VIEW_OUT), rank);
    bits_add(view_ranks(seen, reason), rank);
    seen->has_news = true;
}

void view_merge(view *seen, const uint64_t *sets)
{
    seen->has_news |= bits_merge(seen->sets, sets, VIEW_SETS * seen->words);
}

bool view_is_valid(const uint64_t *sets, int size)
{
    size_t words = bits_words(size);
    return sets[words - 1] >> ((size - 1) % 64) <= 1 &&
           bits_cover(sets, sets + VIEW_GONE * words, words) &&
           bits_cover(sets, sets + VIEW_BARRED * words, words);
}

static bool is_judged(const view *seen, const gossip *gossip, const contact *peer)
{
    return !view_is_out(seen, peer->rank) && silence_owes_beats(gossip, peer);
}

/* All that fell silent together go together. One at a time, a minority would first spread views
 * that look like a majority's, and harm it if the partition healed. */
static void put_out_the_silent(view *seen, const gossip *gossip, nanos now)
{
    nanos long_enough = gossip->peer_timeout - 2 * silence_beat(gossip->peer_timeout);
    for (int i = 0; i < gossip->contact_count; i++) {
        const contact *peer = &gossip->contacts[i];
        if (is_judged(seen, gossip, peer) && now - peer->heard_at >= long_enough &&
            !silence_is_known_alive(gossip, peer->rank, now))
            view_put_out(seen, peer->rank, VIEW_OUT);
    }
}

view_review view_review_contacts(view *seen, gossip *gossip, bool may_go_alone, nanos now)
{
    view_review review = {.next = NANOS_NEVER, .standing = BELAY_OK};
    nanos timeout = gossip->peer_timeout;
    for (int i = 0; i < gossip->contact_count; i++) {
        const contact *peer = &gossip->contacts[i];
        if (!gossip_is_present(gossip, peer->rank))
            view_put_out(seen, peer->rank, VIEW_GONE);
        if (!is_judged(seen, gossip, peer))
            continue;

        bool is_cut = silence_is_known_alive(gossip, peer->rank, now);
        bool must_yield = is_cut && peer->rank < gossip->roster->rank;
        /* The lower rank gets the time to say so first, since it knows the reason. */
        nanos limit = peer->heard_at + timeout + (must_yield ? timeout / 4 : 0);
        if (now < limit) {
            if (now - peer->heard_at >= timeout / 2)
                silence_doubt(gossip, peer->rank, now);
            review.next = nanos_min(review.next, limit);
        } else if (must_yield) {
            review.standing = BELAY_ERR_EXCLUDED;
        } else if (is_cut) {
            view_put_out(seen, peer->rank, VIEW_OUT);
        } else if (!may_go_alone && silence_is_cut_off(gossip, now)) {
            review.standing = BELAY_ERR_NO_QUORUM;
        } else {
            put_out_the_silent(seen, gossip, now);
        }
    }
    return review;
}
