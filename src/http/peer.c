#include "http/peer.h"

#include <arpa/inet.h>
#include <errno.h>
#include <grp.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/work_queue.h"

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

static bool address_is_v4(const struct address *address)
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

#define LOGGER "taskd.http"
#define ENTRY_BYTES_MAX (1 << 20) /* a group's entry holds the names of all its members */
#define GROUPS_TIMEOUT_US (INT64_C(3) * G_USEC_PER_SEC)

/* A local user. Its connections share one look-up at a time, and the latest result. */
struct account {
    uid_t uid;
    void (*on_settled)(void);
    bool is_member, is_busy;
    bool found_member; /* written by the helper thread */
    struct async_work lookup;
    struct timer timeout;
};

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

static void put_ip(uint32_t out[4], const struct address *address)
{
    if (address_is_v4(address))
        out[0] = address->ip.s6_addr32[3];
    else
        memcpy(out, &address->ip, sizeof address->ip);
}

static bool matches(const struct address *wanted, int family, const void *ip, in_port_t port)
{
    struct address found = address_make(family, ip, port);
    return address_same_ip(&found, wanted) && found.port == wanted->port;
}

/* The kernel answers before send returns, so this never waits. */
static uid_t look_up_owner(const struct peer *peer)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {
        .header = {.nlmsg_len = sizeof question,
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST},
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
    if (recv(kernel, &answer, sizeof answer, 0) != sizeof answer ||
        answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return NO_UID;

    /* A closed socket reports uid 0 with inode 0, and a missing one may be answered for by a listener. */
    const struct inet_diag_msg *found = &answer.body;
    bool exact = found->idiag_inode &&
                 matches(&peer->address, found->idiag_family, found->id.idiag_src, found->id.idiag_sport) &&
                 matches(&peer->local, found->idiag_family, found->id.idiag_dst, found->id.idiag_dport);
    return exact ? found->idiag_uid : NO_UID;
}

/* The name service may ask a remote directory. */
static void read_groups(struct async_work *async)
{
    struct account *account = CONTAINER_OF(async, struct account, lookup);
    g_autofree char *buffer = g_malloc(ENTRY_BYTES_MAX);
    g_autofree gid_t *groups = g_new(gid_t, NGROUPS_MAX);
    struct group group, *found_group;
    struct passwd user, *found_user;
    int count = NGROUPS_MAX;
    account->found_member = false;
    if (getgrnam_r(TRUSTED_GROUP, &group, buffer, ENTRY_BYTES_MAX, &found_group) || !found_group ||
        getpwuid_r(account->uid, &user, buffer, ENTRY_BYTES_MAX, &found_user) || !found_user ||
        getgrouplist(user.pw_name, user.pw_gid, groups, &count) < 0)
        return;
    while (count--)
        account->found_member |= groups[count] == group.gr_gid;
}

static void on_groups_read(struct async_work *async)
{
    struct account *account = CONTAINER_OF(async, struct account, lookup);
    account->is_member = account->found_member;
    account->is_busy = false;
    timer_stop(&account->timeout);
    account->on_settled();
}

static void on_timeout(struct timer *timer)
{
    struct account *account = CONTAINER_OF(timer, struct account, timeout);
    log_warn("the name service is slow to give the groups of uid %u; until it does, that user %s",
             account->uid, account->is_member ? "stays trusted" : "needs a token");
    account->on_settled();
}

void peer_look_up_groups(struct peer *peer, void (*on_settled)(void))
{
    static struct work_queue queue = WORK_QUEUE("taskd-groups", 4);
    static GHashTable *accounts;
    if (peer->uid == NO_UID || peer_is_trusted(peer))
        return;
    accounts = accounts ? accounts : g_hash_table_new(NULL, NULL);
    struct account *account = g_hash_table_lookup(accounts, GUINT_TO_POINTER(peer->uid));
    if (!account) {
        account = g_new(struct account, 1);
        *account = (struct account){peer->uid, on_settled, .lookup = {read_groups, on_groups_read},
                                    .timeout.fire = on_timeout};
        g_hash_table_insert(accounts, GUINT_TO_POINTER(peer->uid), account);
    }
    peer->account = account;
    if (account->is_busy)
        return;
    account->is_busy = true;
    timer_start(&account->timeout, GROUPS_TIMEOUT_US);
    work_queue_add(&queue, &account->lookup);
}

bool peer_awaits_groups(const struct peer *peer)
{
    return peer->account && peer->account->timeout.source;
}

struct peer peer_identify(struct address address, struct address local)
{
    struct peer peer = {.address = address, .local = local};
    peer.is_local = address_is_loopback(&address) || address_same_ip(&address, &local);
    peer.uid = peer.is_local ? look_up_owner(&peer) : NO_UID;
    return peer;
}

bool peer_is_trusted(const struct peer *peer)
{
    return peer->account ? peer->account->is_member : peer->uid == 0 || peer->uid == geteuid();
}
