#include "http/peer.h"

#include <errno.h>
#include <grp.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"

#define LOGGER "taskd.http"
#define ACCOUNT_BUFFER_BYTES (1 << 20) /* a group's entry holds the names of all its members */

static int kernel = -1;

static bool connect_kernel(void)
{
    static bool warned;
    if (kernel < 0)
        kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
    if (kernel < 0 && !warned) {
        warned = true;
        log_warn("cannot ask the kernel who local callers are (%s), so they need a token; allow AF_NETLINK",
                 g_strerror(errno));
    }
    return kernel >= 0;
}

void peer_close_lookups(void)
{
    if (kernel >= 0)
        close(kernel);
    kernel = -1;
}

static void put_ip(uint32_t out[4], const struct address *address)
{
    if (address_is_v4(address))
        out[0] = address->ip.s6_addr32[3];
    else
        memcpy(out, &address->ip, sizeof address->ip);
}

static bool is_end(const struct address *wanted, int family, const void *ip, in_port_t port)
{
    struct address found = address_make(family, ip, port);
    return address_same_ip(&found, wanted) && found.port == wanted->port;
}

/* The kernel answers before sendto returns, so this never waits. */
static uid_t look_up_owner(const struct peer *peer)
{
    static uint32_t sequence;
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {
        .header = {.nlmsg_len = sizeof question,
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST,
                   .nlmsg_seq = ++sequence},
        .body = {.sdiag_family = address_is_v4(&peer->address) ? AF_INET : AF_INET6,
                 .sdiag_protocol = IPPROTO_TCP,
                 .idiag_states = UINT32_MAX,
                 .id = {.idiag_sport = peer->address.port,
                        .idiag_dport = peer->local.port,
                        .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    put_ip(question.body.id.idiag_src, &peer->address);
    put_ip(question.body.id.idiag_dst, &peer->local);
    if (!connect_kernel() || send(kernel, &question, sizeof question, 0) < 0)
        return NO_UID;

    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;
    ssize_t size;
    do
        size = recv(kernel, &answer, sizeof answer, 0);
    while (size >= (ssize_t)sizeof answer.header && answer.header.nlmsg_seq != sequence);
    if (size != sizeof answer || answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return NO_UID;

    /* A closed socket reports uid 0 with inode 0, and a missing one may be answered for by a listener. */
    const struct inet_diag_msg *found = &answer.body;
    bool exact = found->idiag_inode &&
                 is_end(&peer->address, found->idiag_family, found->id.idiag_src, found->id.idiag_sport) &&
                 is_end(&peer->local, found->idiag_family, found->id.idiag_dst, found->id.idiag_dport);
    return exact ? found->idiag_uid : NO_UID;
}

static bool is_in_trusted_group(uid_t uid)
{
    g_autofree char *buffer = g_malloc(ACCOUNT_BUFFER_BYTES);
    struct group group, *found_group;
    if (getgrnam_r(TRUSTED_GROUP, &group, buffer, ACCOUNT_BUFFER_BYTES, &found_group) || !found_group)
        return false;
    gid_t trusted = group.gr_gid;

    struct passwd user, *found_user;
    if (getpwuid_r(uid, &user, buffer, ACCOUNT_BUFFER_BYTES, &found_user) || !found_user)
        return false;
    int count = NGROUPS_MAX;
    g_autofree gid_t *groups = g_new(gid_t, NGROUPS_MAX);
    if (getgrouplist(user.pw_name, user.pw_gid, groups, &count) < 0)
        return false;
    for (int i = 0; i < count; i++)
        if (groups[i] == trusted)
            return true;
    return false;
}

static enum standing judge(struct peer *peer)
{
    if (!address_is_loopback(&peer->address) && !address_same_ip(&peer->address, &peer->local))
        return PEER_REMOTE;
    peer->uid = look_up_owner(peer);
    if (peer->uid == NO_UID)
        return PEER_NEIGHBOUR;
    return peer->uid == 0 || peer->uid == geteuid() || is_in_trusted_group(peer->uid) ? PEER_TRUSTED
                                                                                      : PEER_NEIGHBOUR;
}

enum standing peer_standing(struct peer *peer)
{
    if (peer->standing == PEER_UNKNOWN)
        peer->standing = judge(peer);
    return peer->standing;
}
