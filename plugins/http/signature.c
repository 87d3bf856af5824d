#include "signature.h"

#include <nettle/base64.h>
#include <nettle/hmac.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define SECRET_PREFIX "whsec_"
#define SECRET_MAX_CHARACTERS 1024
#define ENTRY_PREFIX "v1,"
#define ENTRY_BYTES \
    (sizeof ENTRY_PREFIX + BASE64_ENCODE_RAW_LENGTH(SHA256_DIGEST_SIZE)) /* with a separator */

/* Like the specification's libraries, it takes a secret without the prefix or the padding too. */
static bool set_key(struct hmac_sha256_ctx *hmac, const char *secret)
{
    if (strncmp(secret, SECRET_PREFIX, strlen(SECRET_PREFIX)) == 0)
        secret += strlen(SECRET_PREFIX);
    uint8_t key[BASE64_DECODE_LENGTH(SECRET_MAX_CHARACTERS)];
    size_t size = sizeof key;
    struct base64_decode_ctx base64;
    base64_decode_init(&base64);
    if (strlen(secret) > SECRET_MAX_CHARACTERS ||
        !base64_decode_update(&base64, &size, key, strlen(secret), secret) || size == 0)
        return false;
    hmac_sha256_set_key(hmac, size, key);
    return true;
}

static void add_field(struct hmac_sha256_ctx *hmac, const char *text)
{
    hmac_sha256_update(hmac, strlen(text), (const uint8_t *)text);
    hmac_sha256_update(hmac, 1, (const uint8_t *)".");
}

int signature_make(taskd_task *task, const char *timestamp, const char *body, size_t body_size, char **header)
{
    size_t count = 1;
    while (taskd_setting_item(task, "signing-secret", count))
        count++;
    char *entries = malloc(count * ENTRY_BYTES);
    if (!entries)
        return taskd_fail(task, "out of memory");

    for (size_t i = 0; i < count; i++) {
        struct hmac_sha256_ctx hmac;
        if (!set_key(&hmac, taskd_setting_item(task, "signing-secret", i))) {
            free(entries);
            return taskd_give_up(task,
                                 "settings.signing-secret must be whsec_ followed by base64; make one with "
                                 "echo whsec_$(openssl rand -base64 32)");
        }
        add_field(&hmac, taskd_id(task));
        add_field(&hmac, timestamp);
        hmac_sha256_update(&hmac, body_size, (const uint8_t *)body);
        uint8_t digest[SHA256_DIGEST_SIZE];
        hmac_sha256_digest(&hmac, sizeof digest, digest);
        char *entry = entries + i * ENTRY_BYTES;
        base64_encode_raw(stpcpy(entry, ENTRY_PREFIX), sizeof digest, digest);
        entry[ENTRY_BYTES - 1] = i + 1 < count ? ' ' : '\0';
    }
    *header = entries;
    return TASKD_OK;
}
