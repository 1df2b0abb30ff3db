#include "member/meeting_point.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "link/nic.h"
#include "member/root.h"
#include "util/refusal.h"

#define DIGITS "0123456789"
#define LIST_SEPARATORS ", \t\r\n"
#define HOST_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"

static belay_status parse_host(const char *text, size_t length, char host[ROOT_HOST_MAX])
{
    bool is_bracketed = length >= 2 && text[0] == '[' && text[length - 1] == ']';
    if (length >= ROOT_HOST_MAX)
        return refuse(BELAY_ERR_INVALID, "the host name is longer than %d bytes",
                      ROOT_HOST_MAX - 1);
    snprintf(host, ROOT_HOST_MAX, "%.*s", (int)length - 2 * is_bracketed, text + is_bracketed);

    struct in6_addr v6;
    if (is_bracketed ? inet_pton(AF_INET6, host, &v6) == 1
                     : length && strspn(host, HOST_CHARACTERS) == length)
        return BELAY_OK;
    return refuse(BELAY_ERR_INVALID, "\"%s\" is no host name or address%s", host,
                  !is_bracketed && strchr(host, ':') ? "; write IPv6 as [fd00::1]:29400" : "");
}

belay_status root_parse(const char *text, root_location *location)
{
    const char *colon = strrchr(text, ':');
    if (!colon || !colon[1] || colon[1 + strspn(colon + 1, DIGITS)])
        return refuse(BELAY_ERR_INVALID, "\"%.80s\" is not host:port, such as node7:29400", text);
    long port = strtol(colon + 1, NULL, 10);
    if (port < 1 || port > UINT16_MAX)
        return refuse(BELAY_ERR_INVALID, "the port %.20s is not from 1 to 65535", colon + 1);

    *location = (root_location){.board.port = (uint16_t)port};
    return parse_host(text, (size_t)(colon - text), location->host);
}

bool root_list_is_empty(const char *list)
{
    return !list[strspn(list, LIST_SEPARATORS)];
}

belay_status root_list_take(const char **list, root_location *location)
{
    const char *first = *list + strspn(*list, LIST_SEPARATORS);
    size_t length = strcspn(first, LIST_SEPARATORS);
    char one[BELAY_ADDRESSES_MAX];
    snprintf(one, sizeof one, "%.*s", (int)length, first);
    *list = first + length;
    return root_parse(one, location);
}

/* ---- Unique ids ---- */

typedef struct id_layout {
    uint8_t check[6]; /* of all that follows */
    uint16_t port;
    uint8_t secret[24];
    uint8_t addresses[96]; /* each a version and its bytes, up to a version 0 */
} id_layout;

_Static_assert(sizeof(id_layout) == sizeof(belay_unique_id), "an id has no spare bytes");

static secret_key hash_of(const id_layout *layout)
{
    return digest_key((const char *)layout + sizeof layout->check,
                      sizeof *layout - sizeof layout->check);
}

/* The nonce is public, as the name of a local socket. */
static digest nonce_of(const secret_key *key)
{
    return digest_sign(key, "root", 4);
}

static void pack_addresses(const nic_list *nics, id_layout *layout)
{
    size_t used = 0;
    for (uint32_t i = 0; i < nics->count; i++) {
        const ip_address *address = &nics->nics[i].address;
        size_t bytes = address->version == 4 ? 4 : 16;
        if (nics->nics[i].transport != TRANSPORT_TCP || address_is_loopback(address) ||
            used + 1 + bytes > sizeof layout->addresses)
            continue;
        layout->addresses[used] = address->version;
        memcpy(layout->addresses + used + 1, address->bytes, bytes);
        used += 1 + bytes;
    }
}

static void unpack_addresses(const id_layout *layout, root_location *location)
{
    size_t used = 0;
    while (location->count < ROOT_ADDRESSES_MAX && used < sizeof layout->addresses) {
        uint8_t version = layout->addresses[used];
        size_t bytes = version == 4 ? 4 : 16;
        if ((version != 4 && version != 6) || used + 1 + bytes > sizeof layout->addresses)
            return;
        ip_address *address = &location->addresses[location->count++];
        address->version = version;
        memcpy(address->bytes, layout->addresses + used + 1, bytes);
        used += 1 + bytes;
    }
}

belay_status unique_id_make(const secret_key *key, const char *rails, int first_port, int last_port,
                            belay_unique_id *id)
{
    nic_list nics;
    belay_status status = nics_find(rails, 1U << TRANSPORT_TCP, &nics);
    return status == BELAY_OK ? unique_id_make_on(key, &nics, first_port, last_port, id) : status;
}

belay_status unique_id_make_on(const secret_key *key, const nic_list *nics, int first_port,
                               int last_port, belay_unique_id *id)
{
    id_layout layout = {0};
    pack_addresses(nics, &layout);
    if (!digest_random(layout.secret, sizeof layout.secret))
        return refuse_errno("get random bytes");

    secret_key own = digest_key(layout.secret, sizeof layout.secret);
    digest nonce = nonce_of(&own);
    belay_status status =
        root_open_for_id(key ? key : &own, nonce.bytes, first_port, last_port, &layout.port);
    if (status != BELAY_OK)
        return status;
    secret_key hash = hash_of(&layout);
    memcpy(layout.check, hash.bytes, sizeof layout.check);
    memcpy(id, &layout, sizeof layout);
    return BELAY_OK;
}

belay_status unique_id_parse(const belay_unique_id *id, root_location *location, secret_key *key)
{
    id_layout layout;
    memcpy(&layout, id, sizeof layout);
    secret_key hash = hash_of(&layout);
    if (memcmp(layout.check, hash.bytes, sizeof layout.check) != 0)
        return refuse(BELAY_ERR_INVALID,
                      "the unique id is damaged, or did not come from belay_unique_id_new");

    *key = digest_key(layout.secret, sizeof layout.secret);
    digest nonce = nonce_of(key);
    *location = (root_location){.board.port = layout.port};
    memcpy(location->board.nonce, nonce.bytes, NONCE_BYTES);
    unpack_addresses(&layout, location);
    return BELAY_OK;
}

void unique_id_discard(const belay_unique_id *id)
{
    root_location location;
    secret_key key;
    root *host = unique_id_parse(id, &location, &key) == BELAY_OK
                     ? root_hold_id(location.board.nonce)
                     : NULL;
    if (host)
        root_release(host);
}
