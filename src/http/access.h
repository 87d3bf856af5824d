/* Who a caller is and what it may do. */
#pragma once

#include "config/settings.h"
#include "http/head.h"
#include "http/peer.h"
#include "http/request.h"

/* Makes the private token. */
bool access_open(bool tls, GError **error);
void access_configure(const struct settings *settings);
bool access_trusts_local(void);
void access_close(void);

/* Why a caller lacks rights, which decides what a refusal advises. */
enum denial {
    DENIAL_ROLE,
    DENIAL_BAD_TOKEN,
    DENIAL_FOREIGN_HOST,
    DENIAL_REMOTE,
    DENIAL_FORWARDED,
    DENIAL_OTHER_USER,
    DENIAL_TRUST_OFF,
};

struct identity {
    struct caller caller;
    enum denial denial;
};

/* Fails for a browser's request from another origin, whatever its credentials. */
bool access_identify(const struct head *head, const struct peer *peer, struct identity *identity,
                     GError **error);
bool access_check(const struct identity *identity, enum audience audience, GError **error);
bool access_may_submit(const struct caller *caller, const char *type);
/* For the log, such as "token ci at 10.0.0.7:4312". Free it. */
char *access_describe(const struct caller *caller, const struct peer *peer);
