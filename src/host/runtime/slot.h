/*
 * The memory through which one pool thread talks to the handlers that it runs.
 *
 * The daemon fills in `request`. From then on the handler's side leads: it puts a question, the daemon
 * answers, and the last question is ASK_DONE. In a host each question and answer is a ring of a bell; inside
 * the daemon it is a function call. An ordinary task puts no question but the last.
 *
 * A slot has one size whatever the limits are: what does not fit goes through a window, a piece at a time.
 * Pages that no task has touched cost nothing. To the daemon, all that it reads here is input.
 */
#pragma once

#include <stdalign.h>
#include <stdbool.h>
#include <stddef.h>

#include "host/runtime/bell.h"

enum {
    SLOT_ID_SIZE = 16,
    SLOT_INPUT_SIZE = 32 * 1024,
    SLOT_WINDOW_SIZE = 64 * 1024,
    SLOT_LOG_SIZE = 16 * 1024,
    SLOT_ERROR_SIZE = 8 * 1024,
    CONTEXT_MOST_BYTES = 32 * 1024,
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

enum ask {
    ASK_NOTHING,
    ASK_DONE = 0x41534b00,
    ASK_FETCH,        /* `piece` from offset `number` into `window`; the answer is its whole size */
    ASK_UPLOAD,       /* `number` bytes of `window`, for the next ASK_SUBMIT */
    ASK_FLUSH_RESULT, /* empty `result` */
    ASK_FLUSH_LOG,    /* empty `log` */
    ASK_REASON,       /* `number` bytes of `window` are the new reason */
    ASK_CONTEXT,      /* `number` bytes of `window` are the new context */
    ASK_SUBMIT,       /* ends the upload: type, executor and key, each with a NUL, then the payload */
    ASK_AWAIT,        /* child `number`, counted from 0 */
};

/* For the last three, the answer is 1 or 0, and PIECE_REPLY holds the id, the result or the error. */
struct question {
    uint64_t number;
    uint32_t piece;
    int32_t priority;
    int64_t delay_ms;
    int64_t timeout_ms;
};

/* Comes with ASK_DONE. */
struct outcome {
    int32_t status;
    uint32_t error_size;
    int64_t cpu_us;
    int64_t retry_in_ms;
    int32_t exit_code;
    uint8_t has_exit_code;
    uint8_t timed_out;
    uint8_t complete;
    uint8_t overflowed;
    uint8_t brief; /* it took less time than waking a thread does */
    uint8_t spent; /* the host should take no more tasks */
};

struct slot {
    bell twin_bell;
    bell daemon_bell;
    _Atomic uint32_t phase;
    _Atomic uint32_t ask;
    _Atomic uint32_t cancelled;
    _Atomic uint32_t crashed; /* in this handler; `error` says how, and ends with a NUL */
    _Atomic uint32_t result_size;
    _Atomic uint32_t log_size;
    _Atomic double progress; /* negative: none */
    struct outcome outcome;
    struct request request;
    struct question question;
    uint64_t answer;
    alignas(64) char input[SLOT_INPUT_SIZE];
    char result[SLOT_WINDOW_SIZE];
    char window[SLOT_WINDOW_SIZE];
    char log[SLOT_LOG_SIZE];
    char error[SLOT_ERROR_SIZE];
};
