/* What passes between the daemon and a host outside the slots. */
#pragma once

#include <stdint.h>

/* The descriptors that a host starts with. */
enum {
    HOST_SUPERVISOR_FD = 3, /* the daemon shuts it to kill the host; struct host_end comes back on it */
    HOST_CONTROL_FD,        /* orders and reports; the daemon shuts it to ask for an orderly end */
    HOST_SETTINGS_FD,       /* a file of the plugin's settings */
    HOST_FIRST_FREE_FD,
};

/* Its arguments: the plugin's name, one of these three, the file to load, and the daemon's version. */
#define HOST_SHARED "shared"
#define HOST_PRIVATE "private"
#define HOST_AS_ASKED "auto" /* shared if the plugin asks for that */

/* In place of those three. The file is then a directory, and a command follows the version. */
#define HOST_PROGRAM "program"
enum { HOST_LISTENER_FD = HOST_CONTROL_FD, HOST_OUTPUT_FD = HOST_SETTINGS_FD };

/* LD_LIBRARY_PATH as the plugin's code is to see it, once the loader has read the real one. */
#define HOST_LIBRARY_PATH_VARIABLE "TASKD_HOST_LIBRARY_PATH"

/* The rest of the packet is what the plugin printed last, if its host had not passed that on. */
struct host_end {
    int32_t status;         /* the plugin process's wait status */
    int32_t start_error;    /* an errno, if the supervisor could not start that process */
    uint32_t has_survivors; /* not the end yet: the supervisor waits for a process that it cannot kill */
};

enum { HOST_LAST_OUTPUT_MAX = 32 * 1024 };

enum order_kind {
    ORDER_THREAD,    /* comes with the descriptor of its slot */
    ORDER_INTERRUPT, /* any order makes the host look for cancelled tasks; this one does nothing else */
};

struct order {
    uint32_t kind;
    int32_t nice;
    uint64_t serial;
    uint64_t stack_bytes;
    char thread_name[16];
};

enum report_kind {
    REPORT_READY = 0x52455000, /* text: the handlers, each followed by a newline */
    REPORT_FAILED,             /* text: why the plugin did not load */
    REPORT_CRASH,              /* text: a crash outside any handler */
    REPORT_NO_THREAD,          /* with `serial` and `error_number` */
};

enum { HANDLER_NAME_MAX = 64, HANDLERS_MAX = 1000, REPORT_TEXT_MAX = (HANDLER_NAME_MAX + 1) * HANDLERS_MAX };

/* The text fills the rest of the packet. */
struct report_header {
    uint32_t kind;
    int32_t error_number;
    uint64_t serial;
    uint64_t shared; /* with REPORT_READY: not 0 if it serves any number of threads */
    int64_t pid;     /* with REPORT_READY */
};
