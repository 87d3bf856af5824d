#include "http/tls.h"

#include <string.h>

#include "base/error.h"
#include "config/files.h"
#include "http/mhd_loop.h"

#define CHAIN_MAX 16

struct certificate {
    char *text; /* as it was in the file */
    gnutls_pcert_st chain[CHAIN_MAX];
    unsigned length;
    gnutls_privkey_t key;
};

static char *certificate_file, *key_file;
/* Newest first. Handshakes under way point into older ones, and renewals are rare, so all are kept. */
static GSList *certificates;

static void certificate_free(void *data)
{
    struct certificate *certificate = data;
    for (unsigned i = 0; i < certificate->length; i++)
        gnutls_pcert_deinit(&certificate->chain[i]);
    gnutls_privkey_deinit(certificate->key);
    g_free(certificate->text);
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

/* Gives GnuTLS's status. */
static int import(struct certificate *certificate, char *key_text)
{
    const gnutls_datum_t chain = {(unsigned char *)certificate->text, (unsigned)strlen(certificate->text)};
    const gnutls_datum_t key = {(unsigned char *)key_text, (unsigned)strlen(key_text)};

    /* Only GnuTLS's credentials object checks that the certificate and the key belong together. */
    gnutls_certificate_credentials_t trial;
    int status = gnutls_certificate_allocate_credentials(&trial);
    if (status < 0)
        return status;
    status = gnutls_certificate_set_x509_key_mem(trial, &chain, &key, GNUTLS_X509_FMT_PEM);
    gnutls_certificate_free_credentials(trial);
    if (status < 0)
        return status;

    unsigned length = CHAIN_MAX;
    status = gnutls_pcert_list_import_x509_raw(certificate->chain, &length, &chain, GNUTLS_X509_FMT_PEM, 0);
    if (status < 0)
        return status;
    certificate->length = length;
    status = gnutls_privkey_init(&certificate->key);
    if (status < 0)
        return status;
    return gnutls_privkey_import_x509_raw(certificate->key, &key, GNUTLS_X509_FMT_PEM, NULL, 0);
}

bool tls_refresh(GError **error)
{
    g_autofree char *text = read_file("server.ssl.certificate", certificate_file, error);
    if (!text)
        return false;
    if (certificates && strcmp(text, ((struct certificate *)certificates->data)->text) == 0)
        return true;
    g_autofree char *key_text = read_file("server.ssl.certificate-private-key", key_file, error);
    if (!key_text)
        return false;

    struct certificate *certificate = g_new0(struct certificate, 1);
    certificate->text = g_steal_pointer(&text);
    int status = import(certificate, key_text);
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

void tls_report_progress(gnutls_session_t session)
{
    gnutls_transport_set_pull_function(session, pull);
    gnutls_transport_set_vec_push_function(session, push);
}

int tls_present(UNUSED gnutls_session_t session, UNUSED const struct gnutls_cert_retr_st *request,
                gnutls_pcert_st **chain, unsigned *length, gnutls_ocsp_data_st **ocsp, unsigned *ocsp_length,
                gnutls_privkey_t *key, unsigned *flags)
{
    struct certificate *newest = certificates->data;
    *chain = newest->chain;
    *length = newest->length;
    *key = newest->key;
    *ocsp = NULL;
    *ocsp_length = 0;
    *flags = 0;
    return 0;
}
