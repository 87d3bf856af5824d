/* A socket's address. IPv4 is kept in its IPv6 form, so that both compare alike. */
#pragma once

#include <netinet/in.h>

#include "base/base.h"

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

bool address_is_v4(const struct address *address);
bool address_is_loopback(const struct address *address);
bool address_is_wildcard(const struct address *address);
bool address_same_ip(const struct address *a, const struct address *b);
/* Such as "127.0.0.1:8080" or "[::1]:8080". Free it. */
char *address_format(const struct address *address);
