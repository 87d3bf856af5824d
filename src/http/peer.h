/* Who is at the other end of a connection. */
#pragma once

#include <sys/types.h>

#include "http/address.h"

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
