#include "inspect/findings.h"

#include "util/array.h"

static bool is_same_operation(const op_label *a, const op_label *b)
{
    return a->kind == b->kind && a->number == b->number && a->root == b->root &&
           a->short_number == b->short_number && a->is_captured == b->is_captured &&
           a->count == b->count;
}

static bool group_wait(verdict *found, const job_wait *wait)
{
    size_t index = 0;
    while (index < found->group_count &&
           (found->groups[index].comm != wait->comm ||
            !is_same_operation(found->groups[index].label, &wait->is->label)))
        index++;
    wait_group fresh = {.comm = wait->comm, .label = &wait->is->label};
    if (index == found->group_count && !array_append(found->groups, found->group_count, &fresh))
        return false;

    wait_group *group = &found->groups[index];
    group->awaited |= job_ranks_of(wait->comm, wait->awaited);
    group->waiting |= rank_bit(wait->seat->job_rank);
    if (wait->is->has_attendance)
        group->waiting |= job_ranks_of(wait->comm, ~wait->awaited);
    group->age = nanos_max(group->age, wait->is->age);
    group->is_stuck |= wait->is_stuck;
    return true;
}

static bool group_rail(verdict *found, const job_comm *comm, const job_seat *seat,
                       const rail_record *rail)
{
    const char *host = seat->report->is.host;
    size_t index = 0;
    while (index < found->rail_count &&
           (strcmp(found->rails[index].host, host) != 0 ||
            strcmp(found->rails[index].is->name, rail->name) != 0 ||
            strcmp(found->rails[index].is->transport, rail->transport) != 0))
        index++;
    rail_group fresh = {.host = host, .is = rail};
    if (index == found->rail_count && !array_append(found->rails, found->rail_count, &fresh))
        return false;

    rail_group *group = &found->rails[index];
    uint64_t lost_to = job_ranks_of(comm, rail->lost & ~seat->report->is.left);
    group->seat = group->seat || !lost_to ? group->seat : seat;
    group->is_unplugged |= rail->is_unplugged != 0;
    group->ranks |= rank_bit(seat->job_rank);
    group->up_to |= job_ranks_of(comm, rail->up);
    group->lost_to |= lost_to;
    group->never_up_to |= job_ranks_of(comm, rail->never_up);
    group->failovers += rail->failovers;
    group->bytes_sent += rail->bytes_sent;
    group->bytes_received += rail->bytes_received;
    return true;
}

static void count_ranks(const job *whole, verdict *found)
{
    uint64_t heard = 0;
    each_comm (comm, whole) {
        each_seat (seat, comm) {
            uint64_t bit = comm->is_history ? 0 : rank_bit(seat->job_rank);
            found->ranks |= bit;
            heard |= seat_is_heard(seat) ? bit : 0;
            found->silent |= seat_is_silent(seat) ? bit : 0;
            found->left |= seat->presence == PRESENCE_LEFT ? bit : 0;
        }
    }
    found->left &= ~heard & ~found->silent;
    found->unasked = found->ranks & ~heard & ~found->silent & ~found->left;
}

bool findings_gather(const job *whole, verdict *found)
{
    count_ranks(whole, found);
    found->late = lateness_measure(whole);
    for (size_t i = 0; i < found->waits.count; i++)
        if (!group_wait(found, &found->waits.waits[i]))
            return false;
    each_comm (comm, whole) {
        each_seat (seat, comm) {
            size_t count = seat_is_heard(seat) && !comm->is_history ? seat->report->rail_count : 0;
            for (size_t i = 0; i < count; i++)
                if (!group_rail(found, comm, seat, &seat->report->rails[i]))
                    return false;
        }
    }
    return true;
}

const char *rail_group_state(const rail_group *rail)
{
    if (rail->lost_to)
        return "down";
    if (rail->up_to)
        return "up";
    return rail->never_up_to ? "never_up" : "unused";
}
