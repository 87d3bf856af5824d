/* The server's certificate, which a reload can replace. */
#pragma once

#include <gnutls/abstract.h>

#include "config/settings.h"

#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

bool tls_open(const struct server_settings *settings, GError **error);
/* Reads the same files again. On failure the certificate in use stays. */
bool tls_refresh(GError **error);
void tls_close(void);

gnutls_certificate_retrieve_function3 tls_present;
