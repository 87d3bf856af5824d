#include "clients.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

#define IDLE_CLIENTS_MAX 64
#define CONNECTIONS_PER_CLIENT 8L

struct clients {
    pthread_mutex_t lock;
    CURLM *idle[IDLE_CLIENTS_MAX];
    size_t idle_count;
};

struct clients *clients_new(void)
{
    struct clients *clients = calloc(1, sizeof *clients);
    if (clients)
        pthread_mutex_init(&clients->lock, NULL);
    return clients;
}

void clients_free(struct clients *clients)
{
    while (clients->idle_count > 0)
        curl_multi_cleanup(clients->idle[--clients->idle_count]);
    free(clients);
}

CURLM *clients_borrow(struct clients *clients)
{
    pthread_mutex_lock(&clients->lock);
    CURLM *client = clients->idle_count > 0 ? clients->idle[--clients->idle_count] : NULL;
    pthread_mutex_unlock(&clients->lock);
    if (client)
        return client;
    client = curl_multi_init();
    if (client)
        curl_multi_setopt(client, CURLMOPT_MAXCONNECTS, CONNECTIONS_PER_CLIENT);
    return client;
}

void clients_return(struct clients *clients, CURLM *client)
{
    pthread_mutex_lock(&clients->lock);
    bool kept = clients->idle_count < IDLE_CLIENTS_MAX;
    if (kept)
        clients->idle[clients->idle_count++] = client;
    pthread_mutex_unlock(&clients->lock);
    if (!kept)
        curl_multi_cleanup(client);
}
