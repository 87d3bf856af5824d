/* Who a caller is and what it may do. */
#pragma once

#include "config/settings.h"
#include "http/peer.h"
#include "http/request.h"

/* The headers that the server itself acts on. Text is NULL where one is absent. */
struct head {
    const char *host;
    const char *origin;
    const char *fetch_site;
    const char *fetch_mode;
    const char *requested_with;
    const char *authorization;
    const char *forwarded; /* either header that a proxy adds */
    const char *content_length;
    const char *transfer_encoding;
    const char *content_encoding;
    unsigned content_encoding_count;
    bool malformed;       /* a name ends in a blank */
    const char *repeated; /* the name of one that came twice, with different values */
};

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
