/* Who is at the other end of a connection. */
#pragma once

#include <sys/types.h>

#include "http/address.h"

enum standing { PEER_UNKNOWN, PEER_REMOTE, PEER_NEIGHBOUR, PEER_TRUSTED };

#define TRUSTED_GROUP "taskd"
#define NO_UID ((uid_t)-1)

struct peer {
    struct address address;
    struct address local; /* our end */
    enum standing standing;
    uid_t uid; /* NO_UID unless the kernel vouched for it */
};

/* Asks the kernel, the first time only. Trusted are root, the daemon's user and members of TRUSTED_GROUP. */
enum standing peer_standing(struct peer *peer);
void peer_close_lookups(void);
