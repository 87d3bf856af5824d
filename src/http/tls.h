/* The server's side of TLS: its certificate, which a reload can replace, and each session's socket. */
#pragma once

#include <gnutls/abstract.h>

#include "config/settings.h"

#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

bool tls_open(const struct server_settings *settings, GError **error);
/* Reads the same files again. On failure the certificate in use stays. */
bool tls_refresh(GError **error);
void tls_close(void);

/* libmicrohttpd needs a run for each TLS record and does not say so: this asks for one when bytes move. */
void tls_report_progress(gnutls_session_t session);

gnutls_certificate_retrieve_function3 tls_present;
