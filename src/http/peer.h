/* Who is at the other end of a connection. */
#pragma once

#include <netinet/in.h>
#include <sys/types.h>

#include "base/base.h"

/* A socket's address. IPv4 is kept in its IPv6 form, so that both compare alike. */
struct address {
    struct in6_addr ip;
    in_port_t port; /* in network order */
};

/* `ip` is an in_addr or an in6_addr, by `family`. */
struct address address_make(int family, const void *ip, in_port_t port);
struct address address_from_sockaddr(const struct sockaddr_in6 *either /* or a sockaddr_in */);
struct address address_of_socket(int fd); /* its own end */
/* A literal, with no brackets or port. */
bool address_parse(const char *text, struct address *address);

bool address_is_loopback(const struct address *address);
bool address_is_wildcard(const struct address *address);
bool address_same_ip(const struct address *a, const struct address *b);
/* Such as "127.0.0.1:8080" or "[::1]:8080". Free it. */
char *address_format(const struct address *address);

#define TRUSTED_GROUP "taskd"
#define NO_UID ((uid_t)-1)

struct peer {
    struct address address;
    struct address local; /* our end */
    bool is_local;
    uid_t uid;               /* NO_UID unless the kernel vouched for it */
    struct account *account; /* NULL unless its groups were looked up */
};

struct peer peer_identify(struct address address, struct address local);
/* Off the loop, if they matter. `on_settled` follows when peer_awaits_groups turns false. */
void peer_look_up_groups(struct peer *peer, void (*on_settled)(void));
bool peer_awaits_groups(const struct peer *peer);
/* Root, the daemon's user and members of TRUSTED_GROUP. */
bool peer_is_trusted(const struct peer *peer);
