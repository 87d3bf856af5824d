/*
 * A token decides a caller's rights. Without one they come from the socket's owner, but only while nothing
 * suggests that the owner speaks for somebody else: a proxy does (Forwarded), and so does a browser that a
 * web page has sent here under its own name (Host) or from its own origin (Origin, Sec-Fetch-Site).
 */
#include "http/access.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "base/error.h"
#include "http/server.h"

#define IN(audience) (1U << FOR_##audience)
#define EVERYONE IN(ANYONE)
#define VISITOR (EVERYONE | IN(VISITORS))
#define LOCAL_USER (VISITOR | IN(MONITORS))
#define SUBMITTER (VISITOR | IN(SUBMITTERS) | IN(FOLLOWERS))
#define ADMIN ((1U << AUDIENCE_COUNT) - 1)

static const unsigned role_audiences[] = {
    [ROLE_READ] = LOCAL_USER | IN(READERS) | IN(FOLLOWERS),
    [ROLE_SUBMIT] = SUBMITTER,
    [ROLE_APP] = SUBMITTER | IN(APPS),
    [ROLE_ADMIN] = ADMIN,
};

static const struct settings *settings;
static const char *scheme;
static char *private_token;

bool access_open(bool tls, GError **error)
{
    unsigned char random[32];
    if (getrandom(random, sizeof random, 0) != sizeof random)
        return error_set(error, ERROR_SYSTEM, "cannot make the private credential: %s", g_strerror(errno));
    private_token = g_compute_checksum_for_data(G_CHECKSUM_SHA256, random, sizeof random);
    scheme = tls ? "https://" : "http://";
    return true;
}

const char *http_private_token(void)
{
    return private_token;
}

void access_configure(const struct settings *next)
{
    const struct settings *old = settings;
    settings = next ? settings_ref(next) : NULL;
    if (old)
        settings_unref(old);
}

bool access_trusts_local(void)
{
    return settings->trust_local;
}

void access_close(void)
{
    access_configure(NULL);
    g_clear_pointer(&private_token, g_free);
}

/* Constant-time: the duration depends on the length of `given`, and not on where the two differ. */
static bool is_secret(const char *given, size_t size, const char *secret)
{
    size_t secret_size = strlen(secret);
    if (!secret_size)
        return false;
    volatile size_t difference = size ^ secret_size;
    for (size_t i = 0, j = 0; i < size; i++, j = j + 1 == secret_size ? 0 : j + 1)
        difference |= (unsigned char)(given[i] ^ secret[j]);
    return !difference;
}

static void match_secret(const char *given, size_t size, struct caller *caller)
{
    for (guint i = 0; i < settings->tokens->len; i++) {
        const struct token_settings *token = settings->tokens->pdata[i];
        if (is_secret(given, size, token->secret))
            *caller = (struct caller){.audiences = role_audiences[token->role], .token = token->name};
    }
    if (is_secret(given, size, private_token))
        *caller = (struct caller){.audiences = ADMIN, .is_private = true};
}

/* What follows the scheme's name, or NULL for another scheme. */
static const char *after_scheme(const char *authorization, const char *name)
{
    size_t length = strlen(name);
    if (g_ascii_strncasecmp(authorization, name, length) != 0 || authorization[length] != ' ')
        return NULL;
    return authorization + length + strspn(authorization + length, " ");
}

static void match_authorization(const char *authorization, struct caller *caller)
{
    const char *text = after_scheme(authorization, "Bearer");
    if (text) {
        size_t size = strlen(text);
        while (size && g_ascii_isspace(text[size - 1]))
            size--;
        match_secret(text, size, caller);
    } else if ((text = after_scheme(authorization, "Basic"))) {
        size_t size;
        g_autofree char *pair = (char *)g_base64_decode(text, &size);
        const char *colon = size ? memchr(pair, ':', size) : NULL;
        if (colon)
            match_secret(colon + 1, size - (size_t)(colon + 1 - pair), caller);
    }
}

/* Against DNS rebinding: only names that no stranger can point here. Tunnels change the port. */
static bool is_this_machine(const char *host, const struct peer *peer)
{
    if (!host)
        return true; /* browsers always send one */
    bool bracketed = *host == '[';
    host += bracketed;
    size_t length = strcspn(host, bracketed ? "]" : ":");
    const char *port = host + length + (bracketed && host[length]);
    char name[256];
    if (length >= sizeof name || (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")])))
        return false;
    memcpy(name, host, length);
    name[length && host[length - 1] == '.' ? length - 1 : length] = '\0';

    struct address address;
    if (strcasecmp(name, "localhost") == 0)
        return true;
    if (address_parse(name, &address))
        return address_is_loopback(&address) || address_is_wildcard(&address) ||
               address_same_ip(&address, &peer->local);
    return g_ascii_strcasecmp(name, g_get_host_name()) == 0 ||
           (settings->server.address && g_ascii_strcasecmp(name, settings->server.address) == 0);
}

static bool is_from_another_origin(const struct head *head)
{
    bool vouched = head->fetch_site && strcmp(head->fetch_site, "same-origin") == 0;
    if (head->fetch_site && !vouched && strcmp(head->fetch_site, "none") != 0)
        return true;
    /* A proxy may have changed the scheme and the host, so behind one, Sec-Fetch-Site decides. */
    if (!head->origin || (vouched && head->forwarded))
        return false;
    return !head->host || !g_str_has_prefix(head->origin, scheme) ||
           g_ascii_strcasecmp(head->origin + strlen(scheme), head->host) != 0;
}

static struct identity identify_by_socket(const struct head *head, const struct peer *peer)
{
    if (!is_this_machine(head->host, peer))
        return (struct identity){{.audiences = EVERYONE}, DENIAL_FOREIGN_HOST};
    if (head->forwarded)
        return (struct identity){{.audiences = VISITOR}, DENIAL_FORWARDED};
    if (!peer->is_local)
        return (struct identity){{.audiences = VISITOR}, DENIAL_REMOTE};
    if (!settings->trust_local)
        return (struct identity){{.audiences = LOCAL_USER}, DENIAL_TRUST_OFF};
    return (struct identity){{.audiences = peer_is_trusted(peer) ? ADMIN : LOCAL_USER}, DENIAL_OTHER_USER};
}

bool access_identify(const struct head *head, const struct peer *peer, struct identity *identity,
                     GError **error)
{
    *identity = (struct identity){{.audiences = EVERYONE}, DENIAL_BAD_TOKEN};
    if (is_from_another_origin(head))
        return error_set(error, ERROR_FORBIDDEN,
                         "a browser's request from another origin is always refused; type taskd's address "
                         "into the address bar, or call it from a program");
    if (!head->authorization) {
        *identity = identify_by_socket(head, peer);
        return true;
    }
    match_authorization(head->authorization, &identity->caller);
    if (identity->caller.audiences == EVERYONE)
        return true;
    identity->denial = DENIAL_ROLE;
    /* A token takes away nothing that every user of the machine has. */
    if (!(identity->caller.audiences & IN(MONITORS)))
        identity->caller.audiences |= identify_by_socket(head, peer).caller.audiences & LOCAL_USER;
    return true;
}

bool access_check(const struct identity *identity, enum audience audience, GError **error)
{
    static const char *const causes[] = {
        [DENIAL_BAD_TOKEN] = "the credential matches no token",
        [DENIAL_FOREIGN_HOST] = "the Host header does not name this machine; use localhost, or a token",
        [DENIAL_REMOTE] = "a caller on another machine needs a token",
        [DENIAL_FORWARDED] = "a request through a proxy needs a token",
        [DENIAL_OTHER_USER] =
            "use sudo or join the group named " TRUSTED_GROUP "; otherwise only the daemon's own user "
            "needs no token",
        [DENIAL_TRUST_OFF] = "taskd.security.trust-local is off, as it is by default once a token is "
                             "configured, so local users need a token too",
    };
    static const char *const roles[AUDIENCE_COUNT] = {
        [FOR_ADMINS] = "admin",
        [FOR_APPS] = "app or admin",
        [FOR_SUBMITTERS] = "submit, app or admin",
        [FOR_READERS] = "read or admin",
        [FOR_MONITORS] = "read or admin",
    };
    if (identity->caller.audiences & 1U << audience)
        return true;
    if (identity->denial == DENIAL_ROLE)
        return error_set(error, ERROR_FORBIDDEN, "the token %s may not do this; use one whose role is %s",
                         identity->caller.token, roles[audience]);
    return error_set(error, ERROR_ANONYMOUS,
                     "%s. Set taskd.security.tokens.<name>.secret and .role, and send the secret as "
                     "\"Authorization: Bearer <secret>\"",
                     causes[identity->denial]);
}

bool access_may_submit(const struct caller *caller, const char *type)
{
    return caller->audiences & IN(ADMINS) || settings_may_submit(settings, caller->token, ROLE_SUBMIT, type);
}

char *access_describe(const struct caller *caller, const struct peer *peer)
{
    g_autofree char *address = address_format(&peer->address);
    if (caller->token)
        return g_strdup_printf("token %s at %s", caller->token, address);
    if (caller->is_private)
        return g_strdup_printf("the private credential at %s", address);
    if (peer->uid != NO_UID)
        return g_strdup_printf("uid %u at %s", peer->uid, address);
    return g_strdup_printf("an unknown caller at %s", address);
}
