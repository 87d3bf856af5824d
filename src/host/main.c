#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "host/host.h"

static const char closed_descriptor[] = "the plugin closed a descriptor that belongs to its host";

void report_send(struct report_header header, const char *text)
{
    struct iovec parts[] = {{&header, sizeof header}, {(void *)text, strlen(text)}};
    TEMP_FAILURE_RETRY(
        sendmsg(HOST_CONTROL_FD, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL));
}

static struct pairs read_settings(void)
{
    off_t size = lseek(HOST_SETTINGS_FD, 0, SEEK_END);
    char *bytes = size > 0 ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, HOST_SETTINGS_FD, 0) : NULL;
    if (size < 0 || bytes == MAP_FAILED)
        _exit(EXIT_FAILURE);
    close(HOST_SETTINGS_FD);
    return (struct pairs){bytes, size};
}

/* False at the end of the orders. `*fd` is -1 if none came, or if the plugin has left no room for it. */
static bool receive_order(struct order *order, int *fd)
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof *fd)];
    struct msghdr message = {.msg_iov = &(struct iovec){order, sizeof *order},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(HOST_CONTROL_FD, &message, MSG_CMSG_CLOEXEC));
    if (size < 0)
        crash_now(closed_descriptor);
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *fd = -1;
    if (rights && rights->cmsg_len == CMSG_LEN(sizeof *fd))
        memcpy(fd, CMSG_DATA(rights), sizeof *fd);
    return size == sizeof *order;
}

static void await_order(int printed)
{
    struct pollfd events[] = {{HOST_CONTROL_FD, POLLIN, 0}, {printed, POLLIN, 0}};
    while (!events[0].revents) {
        if (poll(events, 2, -1) <= 0)
            continue;
        if (events[1].revents & POLLNVAL)
            crash_now(closed_descriptor);
        if (events[1].revents)
            output_forward();
    }
}

static void take_orders(int printed)
{
    struct order order;
    int fd;
    for (await_order(printed); receive_order(&order, &fd); await_order(printed)) {
        int error = order.kind != ORDER_THREAD ? 0 : fd < 0 ? EMFILE : threads_add(&order, fd);
        if (fd >= 0)
            close(fd);
        if (error)
            report_send((struct report_header){.kind = REPORT_NO_THREAD,
                                               .error_number = error,
                                               .serial = order.serial},
                        "");
        threads_interrupt_cancelled();
    }
}

/* The loader has read LD_LIBRARY_PATH, which leads to the plugin's libraries and is not for its commands. */
static void restore_library_path(void)
{
    const char *configured = getenv(HOST_LIBRARY_PATH_VARIABLE);
    if (configured)
        setenv("LD_LIBRARY_PATH", configured, true);
    unsetenv(configured ? HOST_LIBRARY_PATH_VARIABLE : "LD_LIBRARY_PATH");
}

static bool is_of_this_release(const char *version)
{
    return strcmp(version, TASKD_VERSION) == 0;
}

/* What goes wrong is printed, and the daemon shows that as the program's own output. */
static int run_program(const char *directory, const char *version, char **command)
{
    enum { EXIT_NOT_RUN = 127 };
    supervisor_start();
    restore_library_path();
    dup2(HOST_LISTENER_FD, STDIN_FILENO);
    dup2(HOST_OUTPUT_FD, STDOUT_FILENO);
    dup2(HOST_OUTPUT_FD, STDERR_FILENO);
    closefrom(HOST_SUPERVISOR_FD);
    if (!is_of_this_release(version)) {
        fputs("taskd has been upgraded; restart it\n", stderr);
    } else if (chdir(directory) < 0) {
        fprintf(stderr, "taskd: cannot enter %s: %m; correct the plugin's `directory`\n", directory);
    } else {
        execvp(command[0], command);
        fprintf(stderr, "taskd: cannot run %s: %m; %s\n", command[0],
                strchr(command[0], ' ')
                    ? "write `command` as a list: [program, argument]"
                    : "install it where taskd's PATH leads, or give its full path in `command`");
    }
    return EXIT_NOT_RUN;
}

int main(int count, char **arguments)
{
    if (count > 5 && strcmp(arguments[2], HOST_PROGRAM) == 0)
        return run_program(arguments[3], arguments[4], arguments + 5);
    if (count != 5 || fcntl(HOST_CONTROL_FD, F_SETFD, FD_CLOEXEC) < 0) {
        fputs("taskd-host is started by taskd. To run a plugin by hand, use `taskd try`.\n", stderr);
        return 2;
    }
    const char *name = arguments[1];
    const char *path = arguments[3];
    if (!is_of_this_release(arguments[4])) {
        report_send((struct report_header){.kind = REPORT_FAILED}, "taskd has been upgraded; restart it");
        return EXIT_FAILURE;
    }
    supervisor_start();
    setlinebuf(stdout);
    restore_library_path();
    crash_catch(path, name);
    crash_catch_exit();

    static struct module module;
    char *handlers = module_start(&module, path, read_settings()) ? module_list_handlers(&module) : NULL;
    if (!handlers) {
        report_send((struct report_header){.kind = REPORT_FAILED}, module.error);
        module_stop(&module);
        _exit(EXIT_FAILURE);
    }
    crash_catch_exit();
    bool shared = strcmp(arguments[2], HOST_AS_ASKED) == 0 ? module.wants_shared_host
                                                           : strcmp(arguments[2], HOST_SHARED) == 0;
    threads_prepare(&module, shared);
    int printed = output_redirect(!shared);
    report_send((struct report_header){.kind = REPORT_READY, .shared = shared, .pid = getpid()}, handlers);
    free(handlers);

    take_orders(printed);
    output_restore();
    threads_end();
    module_stop(&module);
    crash_allow_exit();
    return EXIT_SUCCESS;
}
