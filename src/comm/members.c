#include "comm/members.h"

#include <stdio.h>
#include <string.h>

#include "comm/call.h"
#include "util/refusal.h"

#define ADDRESSES_PER_RANK 4

/* ---- Addresses ---- */

/* Loopback comes last in a card, and serves only if there is nothing else. */
static const ip_address *find_address(const rank_card *card, int index)
{
    int found = 0;
    for (uint32_t i = 0; i < card->nics.count; i++) {
        const nic *each = &card->nics.nics[i];
        bool is_of_use =
            each->transport == TRANSPORT_TCP && (!found || !address_is_loopback(&each->address));
        if (is_of_use && found++ == index)
            return &each->address;
    }
    return NULL;
}

/* Each rank's first address comes before any second, in case not all fit. */
static void list_addresses(const assembly *parts, int only, char text[BELAY_ADDRESSES_MAX])
{
    size_t used = 0;
    for (int index = 0; index < ADDRESSES_PER_RANK; index++) {
        for (int rank = 0; rank < parts->roster.size; rank++) {
            const ip_address *address = find_address(&parts->roster.cards[rank], index);
            uint16_t port = lobby_sign_port(parts->recovery.lobby_signs[rank]);
            if (!address || !port || (only != BELAY_ALL_RANKS && rank != only))
                continue;
            size_t length = (size_t)snprintf(text + used, BELAY_ADDRESSES_MAX - used,
                                             address->version == 6 ? "%s[%s]:%d" : "%s%s:%d",
                                             used ? "," : "", address_describe(address).text, port);
            /* One byte is kept for the line end of a members_file. */
            used += used + length + 1 < BELAY_ADDRESSES_MAX ? length : 0;
        }
    }
    text[used] = '\0';
}

void members_publish(const assembly *parts)
{
    if (!parts->settings.members_file[0])
        return;
    char text[BELAY_ADDRESSES_MAX];
    list_addresses(parts, BELAY_ALL_RANKS, text);
    members_file_write(parts->settings.members_file, text);
}

static belay_status refuse_rank(const belay_comm *comm, int rank)
{
    return refuse(BELAY_ERR_INVALID, "rank: %d is no rank of a group of %d", rank, comm->size);
}

/* comm_enter, for a communicator whose create has ended OK. */
static belay_status enter_created(belay_comm *comm)
{
    belay_status status = comm_enter(comm);
    if (status != BELAY_OK)
        return status;
    status = comm_check_created(comm);
    if (status != BELAY_OK)
        comm_leave(comm);
    return status;
}

belay_status belay_comm_address(belay_comm *comm, int rank, char *text, size_t capacity)
{
    if (!text)
        return refuse(BELAY_ERR_INVALID, "text is NULL");
    belay_status status = enter_created(comm);
    if (status != BELAY_OK)
        return status;
    char list[BELAY_ADDRESSES_MAX];
    list_addresses(comm->assembly, rank, list);
    comm_leave(comm);

    size_t bytes = strlen(list) + 1;
    if (rank < BELAY_ALL_RANKS || rank >= comm->size)
        return refuse_rank(comm, rank);
    if (!list[0])
        return refuse(BELAY_ERR_UNSUPPORTED, "it listens for no joiner: with the option ports, "
                                             "that takes a free port and the option members_file");
    if (bytes > capacity)
        return refuse(BELAY_ERR_INVALID, "the addresses need a capacity of %zu", bytes);
    memcpy(text, list, bytes);
    return BELAY_OK;
}

/* ---- Slots and losses ---- */

int belay_comm_slot(const belay_comm *comm, int rank)
{
    if (!comm)
        return refuse(BELAY_ERR_INVALID, "comm is NULL");
    if (atomic_load(&comm->scope.is_tentative) || comm->size == NOT_YET_KNOWN)
        return refuse(BELAY_ERR_AGAIN, "comm is not ready: wait for the token that makes it");
    return rank >= 0 && rank < comm->size ? comm->slots[rank] : refuse_rank(comm, rank);
}

int belay_comm_loss_count(belay_comm *comm)
{
    belay_status status = enter_created(comm);
    if (status != BELAY_OK)
        return status;
    int count = comm->assembly->recovery.group.loss_count;
    comm_leave(comm);
    return count;
}

belay_status belay_comm_get_loss(belay_comm *comm, int index, belay_loss *loss)
{
    belay_status status = call_check_output("loss", (size_t *)loss, sizeof *loss);
    if (status == BELAY_OK)
        status = enter_created(comm);
    if (status != BELAY_OK)
        return status;

    const membership *group = &comm->assembly->recovery.group;
    if (index >= 0 && index < group->loss_count) {
        const lost_rank *lost = &group->losses[index];
        *loss = (belay_loss){loss->size, lost->rank, lost->slot, loss_cause(lost->reason), ""};
        snprintf(loss->message, sizeof loss->message, "rank %d (%s, pid %d) %s", lost->rank,
                 lost->host, lost->pid, loss_describe(lost->reason));
    } else {
        status = refuse(BELAY_ERR_INVALID, "index: %d is not one of the %d losses", index,
                        group->loss_count);
    }
    comm_leave(comm);
    return status;
}
