/* The server's side of TLS: its certificate, which a reload can replace, and each session's socket. */
#pragma once

#include <gnutls/gnutls.h>

#include "config/settings.h"

#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

struct certificate {
    char *text, *key_text; /* as they were in the files */
    gnutls_certificate_credentials_t credentials;
};

bool tls_open(const struct server_settings *settings, GError **error);
/* Reads the same files again. On failure the certificate in use stays. */
bool tls_refresh(GError **error);
void tls_close(void);

/* The newest, or NULL without TLS. */
const struct certificate *tls_certificate(void);
/* Before the handshake. */
void tls_prepare_session(gnutls_session_t session);
