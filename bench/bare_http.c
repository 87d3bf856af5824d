/* The yardstick for taskd's HTTP path: libmicrohttpd, driven the same way, giving one fixed answer. */
#include <arpa/inet.h>
#include <microhttpd.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static enum MHD_Result answer(void *response, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *data, size_t *size,
                              void **request)
{
    (void)path, (void)method, (void)version, (void)data;
    /* An answer in the first call would close the connection. */
    if (!*request || *size) {
        *request = connection;
        *size = 0;
        return MHD_YES;
    }
    return MHD_queue_response(connection, MHD_HTTP_ACCEPTED, response);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: bare_http PORT\n", stderr);
        return 2;
    }
    static char body[] = "{\"id\":\"0KX3M9T2A7Q1C\",\"state\":\"QUEUED\"}";
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(body), body, MHD_RESPMEM_PERSISTENT);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "application/json");

    struct sockaddr_in place = {.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)strtoul(argv[1], NULL, 10)),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct MHD_Daemon *server =
        MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_ERROR_LOG, ntohs(place.sin_port), NULL, NULL, answer,
                         response, MHD_OPTION_SOCK_ADDR, &place, MHD_OPTION_END);
    if (!server)
        return 1;
    struct pollfd events = {MHD_get_daemon_info(server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, POLLIN, 0};
    for (;;) {
        MHD_UNSIGNED_LONG_LONG timeout_ms;
        poll(&events, 1, MHD_get_timeout(server, &timeout_ms) == MHD_YES ? (int)timeout_ms : -1);
        MHD_run(server);
    }
}
