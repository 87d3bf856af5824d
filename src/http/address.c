#include "http/address.h"

#include <arpa/inet.h>
#include <string.h>

struct address address_make(int family, const void *ip, in_port_t port)
{
    struct address address = {.port = port};
    if (family == AF_INET) {
        address.ip.s6_addr16[5] = 0xffff;
        memcpy(&address.ip.s6_addr32[3], ip, sizeof(struct in_addr));
    } else {
        memcpy(&address.ip, ip, sizeof address.ip);
    }
    return address;
}

struct address address_from_sockaddr(const struct sockaddr_in6 *either)
{
    struct sockaddr_in v4;
    memcpy(&v4, either, sizeof v4);
    return either->sin6_family == AF_INET ? address_make(AF_INET, &v4.sin_addr, v4.sin_port)
                                          : address_make(AF_INET6, &either->sin6_addr, either->sin6_port);
}

struct address address_of_socket(int fd)
{
    struct sockaddr_in6 either = {0};
    getsockname(fd, (struct sockaddr *)&either, &(socklen_t){sizeof either});
    return address_from_sockaddr(&either);
}

bool address_parse(const char *text, struct address *address)
{
    int family = strchr(text, ':') ? AF_INET6 : AF_INET;
    struct in6_addr ip;
    if (inet_pton(family, text, &ip) != 1)
        return false;
    *address = address_make(family, &ip, 0);
    return true;
}

bool address_is_v4(const struct address *address)
{
    return IN6_IS_ADDR_V4MAPPED(&address->ip);
}

bool address_is_loopback(const struct address *address)
{
    return address_is_v4(address) ? address->ip.s6_addr[12] == IN_LOOPBACKNET
                                  : IN6_IS_ADDR_LOOPBACK(&address->ip);
}

bool address_is_wildcard(const struct address *address)
{
    return address_is_v4(address) ? !address->ip.s6_addr32[3] : IN6_IS_ADDR_UNSPECIFIED(&address->ip);
}

bool address_same_ip(const struct address *a, const struct address *b)
{
    return IN6_ARE_ADDR_EQUAL(&a->ip, &b->ip);
}

char *address_format(const struct address *address)
{
    char ip[INET6_ADDRSTRLEN];
    if (address_is_v4(address))
        return g_strdup_printf("%s:%u", inet_ntop(AF_INET, &address->ip.s6_addr32[3], ip, sizeof ip),
                               ntohs(address->port));
    return g_strdup_printf("[%s]:%u", inet_ntop(AF_INET6, &address->ip, ip, sizeof ip), ntohs(address->port));
}
