/* The server's side of TLS: its certificate, which a reload can replace, and each session's socket. */
#pragma once

#include <gnutls/abstract.h>

#include "config/settings.h"

#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

bool tls_open(const struct server_settings *settings, GError **error);
/* Reads the same files again. On failure the certificate in use stays. */
bool tls_refresh(GError **error);
void tls_close(void);

/* Has the pump go on whenever bytes move: libmicrohttpd takes a step for each record, and tells of none. */
void tls_report_progress(gnutls_session_t session);

gnutls_certificate_retrieve_function3 tls_present;
