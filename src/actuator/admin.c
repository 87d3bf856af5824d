/*
 * The registration is repeated, which also covers a restart of Admin. Like Spring's client, taskd does not
 * deregister when it stops: Admin then shows the instance as offline and can raise the alarm.
 */
#include <curl/curl.h>
#include <stdatomic.h>
#include <string.h>

#include "actuator/endpoints.h"
#include "base/log.h"
#include "http/server.h"
#include "metrics/machine.h"

#define LOGGER "taskd.admin"
#define TIMEOUT_MS 5000L

static const struct settings *sent; /* what the registration under way reads; NULL between them */
static char *problem;               /* its outcome */
static atomic_bool stopping;

static char *without_final_slashes(char *url)
{
    for (size_t length = strlen(url); length && url[length - 1] == '/';)
        url[--length] = '\0';
    return url;
}

/* An address that Admin can reach: on every interface, loopback would lead it to its own machine. */
static char *service_url(const struct settings *settings)
{
    const char *address = settings->server.address, *own_url = http_url();
    if (settings->management.admin_instance_url)
        return without_final_slashes(g_strdup(settings->management.admin_instance_url));
    if (g_strcmp0(address, "0.0.0.0") != 0 && g_strcmp0(address, "::") != 0)
        return g_strdup(own_url);
    return g_strdup_printf("%.*s://%s%s", (int)strcspn(own_url, ":"), own_url, g_get_host_name(),
                           strrchr(own_url, ':'));
}

static GString *describe_instance(const struct settings *settings)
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
    return json_print(json);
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
static void register_instance(UNUSED struct async_work *async)
{
    g_auto(GStrv) admins = g_strsplit(sent->management.admin_url, ",", -1);
    g_autoptr(GString) body = describe_instance(sent);
    for (char **admin = admins; *admin && (admin == admins || problem); admin++) {
        g_autofree char *url = g_strconcat(without_final_slashes(g_strstrip(*admin)), "/instances", NULL);
        g_free(problem);
        problem = post_instance(&sent->management, url, body->str);
    }
}

static void log_if_changed(void)
{
    static char *last; /* NULL at first, then "" or the problem */
    if (g_strcmp0(last, problem ?: "") == 0)
        return;
    if (problem)
        log_warn(
            "Cannot register with Spring Boot Admin: %s. Still trying; check spring.boot.admin.client.url, "
            ".username and .password.",
            problem);
    else
        log_info("Registered with Spring Boot Admin.");
    g_free(last);
    last = g_strdup(problem ?: "");
}

static void start_registration(struct timer *timer);
static struct timer period = {.fire = start_registration};

static void on_registered(UNUSED struct async_work *async)
{
    if (!stopping) {
        log_if_changed();
        timer_start(&period, sent == actuator_settings() ? sent->management.admin_period_ms * 1000 : 0);
    }
    settings_unref(g_steal_pointer(&sent));
}

static void start_registration(UNUSED struct timer *timer)
{
    static struct work_queue queue = WORK_QUEUE("taskd-admin", 1);
    static struct async_work async = {.work = register_instance, .done = on_registered};
    const struct settings *settings = actuator_settings();
    if (sent || !settings->management.admin_enabled || !settings->management.admin_url)
        return;
    sent = settings_ref(settings);
    work_queue_add(&queue, &async);
}

void admin_configure(void)
{
    start_registration(&period);
}

void admin_stop(void)
{
    stopping = true;
    timer_stop(&period);
    while (sent)
        loop_turn(-1);
}
