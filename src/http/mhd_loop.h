/* Runs libmicrohttpd on the daemon's loop. */
#pragma once

#include <netinet/in.h>

#include "base/base.h"

/* libmicrohttpd clears this much for every request. It holds the headers, and a body on its way through. */
#define CONNECTION_MEMORY_BYTES 16384
#define HEADER_BYTES_MAX 12288
/* Longer than the 60 s of many load balancers, which would otherwise send into a closing connection. */
#define SILENCE_SECONDS 75

bool mhd_loop_start(GError **error);
void mhd_loop_adopt(int fd, const struct sockaddr_in6 *peer);
/* Runs libmicrohttpd once at the end of this turn, however often this is called. */
void mhd_loop_soon(void);
/* During a run: what libmicrohttpd has just done may leave it work for another. */
void mhd_loop_expect_more(void);
void mhd_loop_stop(void);
