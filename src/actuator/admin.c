/*
 * A thread of its own repeats the registration, which also covers a restart of Admin, so a slow Admin holds
 * up neither the loop nor an errand. Like Spring's client, it does not deregister when the daemon stops:
 * Admin then shows the instance as offline and can raise the alarm.
 */
#include "actuator/admin.h"

#include <curl/curl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "actuator/reply.h"
#include "base/clock.h"
#include "base/log.h"
#include "metrics/process.h"

#define LOGGER "taskd.admin"
#define TIMEOUT_MS 5000L

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards `wanted` */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static const struct settings *wanted;
static char *own_url;
static atomic_bool stopping;
static pthread_t thread;
static bool started;

static bool is_enabled(const struct management_settings *management)
{
    return management->admin_enabled && management->admin_url && *management->admin_url;
}

static char *without_final_slashes(char *url)
{
    for (size_t length = strlen(url); length && url[length - 1] == '/';)
        url[--length] = '\0';
    return url;
}

/* An address that Admin can reach: on every interface, loopback would lead it to its own machine. */
static char *service_url(const struct settings *settings)
{
    const char *address = settings->server.address;
    if (settings->management.admin_instance_url)
        return without_final_slashes(g_strdup(settings->management.admin_instance_url));
    if (g_strcmp0(address, "0.0.0.0") != 0 && g_strcmp0(address, "::") != 0)
        return g_strdup(own_url);
    return g_strdup_printf("%.*s://%s%s", (int)strcspn(own_url, ":"), own_url, g_get_host_name(),
                           strrchr(own_url, ':'));
}

static char *describe_instance(const struct settings *settings)
{
    const struct management_settings *management = &settings->management;
    g_autofree char *base = service_url(settings);
    g_autofree char *service = g_strconcat(base, "/", NULL);
    g_autofree char *actuator = g_strconcat(base, management->base_path, NULL);
    g_autofree char *health = g_strconcat(actuator, "/health", NULL);
    const char *name = management->admin_instance_name ?: settings->application_name ?: "taskd";

    cJSON *json = cJSON_CreateObject();
    json_add_text(json, "name", name);
    json_add_text(json, "serviceUrl", service);
    json_add_text(json, "managementUrl", actuator);
    json_add_text(json, "healthUrl", health);
    cJSON *metadata = cJSON_AddObjectToObject(json, "metadata");
    json_add_instant(metadata, "startup", process_started_at());
    for (guint i = 0; i < management->admin_metadata->len; i++) {
        const struct setting *entry = &g_array_index(management->admin_metadata, struct setting, i);
        json_add_text(metadata, entry->name, entry->value);
    }
    char *text = cJSON_PrintUnformatted(json);
    cJSON_Delete(json);
    return text;
}

static size_t discard(char *data UNUSED, size_t size, size_t count, void *context UNUSED)
{
    return size * count;
}

static int should_abort(void *context UNUSED, curl_off_t a UNUSED, curl_off_t b UNUSED, curl_off_t c UNUSED,
                        curl_off_t d UNUSED)
{
    return stopping;
}

/* NULL on success; otherwise why not, without the address, which may hold a password. */
static char *post_instance(const struct management_settings *management, const char *url, const char *body)
{
    if (!g_regex_match_simple("^(https?://|(?!.*://))", url, G_REGEX_CASELESS, 0))
        return g_strdup("its address is neither http nor https");
    CURL *curl = curl_easy_init();
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: " MEDIA_JSON);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(curl, CURLOPT_USERNAME, management->admin_username);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, management->admin_password);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, discard);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, should_abort);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);

    long status = 0;
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    if (code != CURLE_OK)
        return g_strdup(curl_easy_strerror(code));
    return status / 100 == 2 ? NULL : g_strdup_printf("it answered %ld", status);
}

/* The addresses are replicas of one Admin, so the first that takes it is enough. */
static char *register_instance(const struct settings *settings)
{
    g_auto(GStrv) admins = g_strsplit(settings->management.admin_url, ",", -1);
    char *body = describe_instance(settings);
    char *problem = NULL;
    for (char **admin = admins; *admin && (admin == admins || problem); admin++) {
        g_autofree char *url = g_strconcat(without_final_slashes(g_strstrip(*admin)), "/instances", NULL);
        g_free(problem);
        problem = post_instance(&settings->management, url, body);
    }
    cJSON_free(body);
    return problem;
}

/* Logs only a change. `last` is NULL at first, then "" or the problem. */
static void report(char **last, const char *problem)
{
    if (stopping || g_strcmp0(*last, problem ?: "") == 0)
        return;
    if (problem)
        log_warn(
            "Cannot register with Spring Boot Admin: %s. Still trying; check spring.boot.admin.client.url, "
            ".username and .password.",
            problem);
    else
        log_info("Registered with Spring Boot Admin.");
    g_free(*last);
    *last = g_strdup(problem ?: "");
}

static void wait_for_change(const struct settings *settings)
{
    int64_t due_us = clock_steady_us() + settings->management.admin_period_ms * 1000;
    struct timespec due = {due_us / 1000000, due_us % 1000000 * 1000};
    pthread_mutex_lock(&lock);
    for (int timed_out = 0; !timed_out && !stopping && wanted == settings;)
        timed_out = is_enabled(&settings->management)
                        ? pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &due)
                        : pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

static void *keep_registered(void *argument UNUSED)
{
    g_autofree char *last_report = NULL;
    pthread_setname_np(pthread_self(), "taskd-admin");
    while (!stopping) {
        pthread_mutex_lock(&lock);
        const struct settings *settings = settings_ref(wanted);
        pthread_mutex_unlock(&lock);
        if (is_enabled(&settings->management)) {
            g_autofree char *problem = register_instance(settings);
            report(&last_report, problem);
        }
        wait_for_change(settings);
        settings_unref(settings);
    }
    return NULL;
}

void admin_configure(const struct settings *settings, const char *url)
{
    pthread_mutex_lock(&lock);
    const struct settings *previous = wanted;
    wanted = settings_ref(settings);
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    if (previous)
        settings_unref(previous);
    if (started || !is_enabled(&settings->management))
        return;

    own_url = own_url ?: g_strdup(url);
    curl_global_init(CURL_GLOBAL_DEFAULT); /* safe among threads since libcurl 7.84 */
    int failure = pthread_create(&thread, NULL, keep_registered, NULL);
    started = !failure;
    if (failure)
        log_error("Cannot start registering with Spring Boot Admin: %s. Reload to try again.",
                  g_strerror(failure));
}

void admin_stop(void)
{
    pthread_mutex_lock(&lock);
    stopping = true;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    if (started)
        pthread_join(thread, NULL);
    settings_unref(g_steal_pointer(&wanted));
    g_clear_pointer(&own_url, g_free);
}
