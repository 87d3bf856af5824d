/* Runs libmicrohttpd on the daemon's loop. */
#pragma once

#include <netinet/in.h>

#include "base/base.h"

/* libmicrohttpd clears this much for every request. It holds the headers, and a body on its way through. */
#define CONNECTION_MEMORY_BYTES 16384
#define HEADER_BYTES_MAX 12288
/* Longer than the 60 s of many load balancers, which would otherwise send into a closing connection. */
#define SILENCE_SECONDS 75

bool pump_start(bool tls, GError **error);
/* Takes over an accepted socket. */
void pump_adopt(int fd, const struct sockaddr_in6 *peer);
/* Runs it once at the end of this turn, however often it is asked. */
void pump_soon(void);
/* During a run: what libmicrohttpd has just done may leave it work for another. */
void pump_expect_more(void);
/* The steady clock, read once for each run. */
int64_t pump_now_us(void);
void pump_stop(void);
