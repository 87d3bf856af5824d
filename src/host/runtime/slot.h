/*
 * The memory through which one pool thread talks to the handlers that it runs.
 *
 * The daemon fills in `request`. From then on the handler's side leads: it asks for an operation, the
 * daemon serves it, and the last is OP_DONE. In a host each side signals the other's event; inside the daemon
 * an operation is a function call. An ordinary task asks for none but the last.
 *
 * A slot has one size whatever the limits are: what does not fit goes through a window, a piece at a time.
 * Pages that no task has touched cost nothing. To the daemon, all that it reads here is input.
 */
#pragma once

#include <stdalign.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/futex_event.h"

enum {
    SLOT_ID_SIZE = 16,
    SLOT_INPUT_SIZE = 32 * 1024,
    SLOT_WINDOW_SIZE = 64 * 1024,
    SLOT_LOG_SIZE = 16 * 1024,
    SLOT_ERROR_SIZE = 8 * 1024,
    CONTEXT_MAX_BYTES = 32 * 1024,
    REASON_MAX_BYTES = 1024,
};

enum phase { PHASE_POSTED = 0x504f5354, PHASE_RUNNING, PHASE_FINISHED, PHASE_LEAVE };

/* What the handler's side can fetch. Those before PIECE_SETTINGS come in `input` if they fit. */
enum piece { PIECE_PAYLOAD, PIECE_TYPE, PIECE_CONTEXT, PIECE_KEY, PIECE_SETTINGS, PIECE_REPLY, PIECE_COUNT };
#define NOT_IN_SLOT UINT32_MAX

struct request {
    struct {
        uint64_t size;
        uint32_t offset;
    } inputs[PIECE_SETTINGS];
    char id[SLOT_ID_SIZE];
    uint32_t handler;
    uint32_t attempt;
    int64_t timeout_ms;
    int64_t kill_after_ms;
    uint64_t result_limit;
    uint64_t memory_limit;
    uint64_t settings_stamp; /* equal stamps mean equal settings; 0 promises nothing */
    bool has_settings;
    bool measures_cpu;
    bool follows_log; /* wants each line at once */
};

enum slot_op {
    OP_NONE,
    OP_DONE = 0x41534b00,
    OP_FETCH,        /* `piece` from offset `number` into `window`; `op_result` is its whole size */
    OP_UPLOAD,       /* `number` bytes of `window`, for the next OP_SUBMIT or step */
    OP_FLUSH_RESULT, /* empty `result` */
    OP_FLUSH_LOG,    /* empty `log` */
    OP_REASON,       /* `number` bytes of `window` are the new reason */
    OP_CONTEXT,      /* `number` bytes of `window` are the new context */
    OP_SUBMIT,       /* ends the upload: the texts of upload_options, each with a NUL, then the payload */
    OP_AWAIT,        /* child `number`, counted from 0 */

    /* Each ends an upload that begins with the step's name and a NUL. */
    OP_RECALL,
    OP_CHECKPOINT, /* then the value */
    OP_STEP,
    OP_STEP_SLEEP,  /* for `delay_ms` */
    OP_STEP_SIGNAL, /* likewise */
    OP_STEP_MAP,    /* then as for OP_SUBMIT, but each payload follows a line with its size */
};

/*
 * A step's `op_result` is a status for the handler, with the error in PIECE_REPLY, or this, with the value
 * there. A map's value has each child's id, state, size and result, each with a NUL.
 */
enum { STEP_HAS_VALUE = 0x100 };
/* OP_SUBMIT gives this in place of 1 if the id is that of a twin. */
enum { CHILD_IS_DUPLICATE = 2 };

/* For OP_CONTEXT to OP_AWAIT, `op_result` is 1 or 0. PIECE_REPLY holds the id, the result or the error. */
struct op_arguments {
    uint64_t number;
    uint32_t piece;
    int32_t priority;
    int64_t delay_ms;
    int64_t timeout_ms;
};

/* Comes with OP_DONE. */
struct slot_outcome {
    int32_t status;
    uint32_t error_size;
    int64_t cpu_us;
    int64_t retry_in_ms;
    int64_t used_cpu_ms; /* this and the next are the handler's own word, if `has_usage` */
    int64_t peak_bytes;
    int32_t exit_code;
    uint8_t has_usage;
    uint8_t has_exit_code;
    uint8_t timed_out;
    uint8_t complete;
    uint8_t overflowed;
    uint8_t brief;       /* it took less time than waking a thread does */
    uint8_t retire_host; /* the host should take no more tasks */
};

struct slot {
    futex_event to_host;
    futex_event to_daemon;
    _Atomic uint32_t phase;
    _Atomic uint32_t op;
    _Atomic uint32_t cancelled;
    _Atomic uint32_t crashed;     /* in this handler; `error` says how, and ends with a NUL */
    _Atomic int32_t task_process; /* see taskd_set_process */
    _Atomic uint32_t result_size;
    _Atomic uint32_t log_size;
    _Atomic double progress; /* negative: none */
    struct slot_outcome outcome;
    struct request request;
    struct op_arguments arguments;
    uint64_t op_result;
    uint64_t reply_size; /* of PIECE_REPLY, whose first part comes in `window` unasked */
    alignas(64) char input[SLOT_INPUT_SIZE];
    char result[SLOT_WINDOW_SIZE];
    char window[SLOT_WINDOW_SIZE];
    char log[SLOT_LOG_SIZE];
    char error[SLOT_ERROR_SIZE];
};
