#include "http/tls.h"

#include <string.h>

#include "base/error.h"
#include "config/load.h"
#include "http/mhd_loop.h"

static char *certificate_file, *key_file;
/* Newest first. Open sessions refer to older ones, and renewals are rare, so all are kept. */
static GSList *certificates;

static void certificate_free(void *data)
{
    struct certificate *certificate = data;
    gnutls_certificate_free_credentials(certificate->credentials);
    g_free(certificate->text);
    g_free(certificate->key_text);
    g_free(certificate);
}

static char *read_file(const char *key, const char *path, GError **error)
{
    g_autoptr(GError) cause = NULL;
    char *text = NULL;
    if (!path)
        error_set(error, ERROR_INVALID, "TLS also needs %s", key);
    else if (!(text = read_text_file(path, &cause)))
        error_set(error, ERROR_INVALID, "%s: %s", key, cause->message);
    return text;
}

bool tls_refresh(GError **error)
{
    g_autofree char *text = read_file("server.ssl.certificate", certificate_file, error);
    if (!text)
        return false;
    if (certificates && strcmp(text, tls_certificate()->text) == 0)
        return true;
    g_autofree char *key_text = read_file("server.ssl.certificate-private-key", key_file, error);
    if (!key_text)
        return false;

    const gnutls_datum_t chain = {(unsigned char *)text, (unsigned)strlen(text)};
    const gnutls_datum_t key = {(unsigned char *)key_text, (unsigned)strlen(key_text)};
    struct certificate *certificate = g_new(struct certificate, 1);
    *certificate = (struct certificate){g_steal_pointer(&text), g_steal_pointer(&key_text), NULL};
    INVARIANT(gnutls_certificate_allocate_credentials(&certificate->credentials) == 0);
    int status =
        gnutls_certificate_set_x509_key_mem(certificate->credentials, &chain, &key, GNUTLS_X509_FMT_PEM);
    if (status < 0) {
        certificate_free(certificate);
        return error_set(error, ERROR_INVALID,
                         "cannot use the certificate %s with the key %s: %s Give a PEM certificate and its "
                         "own PEM key, with no passphrase",
                         certificate_file, key_file, gnutls_strerror(status));
    }
    certificates = g_slist_prepend(certificates, certificate);
    return true;
}

bool tls_open(const struct server_settings *settings, GError **error)
{
    certificate_file = g_strdup(settings->certificate_file);
    key_file = g_strdup(settings->private_key_file);
    return tls_refresh(error);
}

void tls_close(void)
{
    g_clear_slist(&certificates, certificate_free);
    g_clear_pointer(&certificate_file, g_free);
    g_clear_pointer(&key_file, g_free);
}

/* libmicrohttpd needs a run for each TLS record, and does not say so. */
static ssize_t report(ssize_t moved)
{
    if (moved > 0)
        mhd_loop_expect_more();
    return moved;
}

static ssize_t pull(gnutls_transport_ptr_t fd, void *data, size_t size)
{
    return report(recv(GPOINTER_TO_INT(fd), data, size, 0));
}

static ssize_t push(gnutls_transport_ptr_t fd, const giovec_t *pieces, int count)
{
    const struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = (size_t)count};
    return report(sendmsg(GPOINTER_TO_INT(fd), &message, MSG_NOSIGNAL));
}

void tls_prepare_session(gnutls_session_t session)
{
    gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, tls_certificate()->credentials);
    gnutls_transport_set_pull_function(session, pull);
    gnutls_transport_set_vec_push_function(session, push);
}

const struct certificate *tls_certificate(void)
{
    return certificates ? certificates->data : NULL;
}
