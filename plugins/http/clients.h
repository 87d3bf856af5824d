/* Idle libcurl multi handles, which keep their connections open. One task uses a client at a time. */
#pragma once

#include <curl/curl.h>

struct clients;

struct clients *clients_new(void);
void clients_free(struct clients *clients);

/* NULL without memory. */
CURLM *clients_borrow(struct clients *clients);
void clients_return(struct clients *clients, CURLM *client);
