/*
 * Says how the plugin process died, and through which task.
 *
 * The cause is written before the backtrace, which needs functions that a signal handler cannot be sure of.
 * If they fault or hang, the process ends all the same and the cause stands.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unwind.h>

#include "host/host.h"
#include "host/runtime/elf_image.h"

enum { SIGNAL_STACK_SIZE = 128 * 1024, FRAMES_MAX = 40, TIMEOUT_SECONDS = 3 };

static const char *plugin_file;
static const char *plugin_label;
static pid_t plugin_pid;
static bool forked;
static _Atomic bool exit_allowed;
static _Atomic int reporters;
static _Thread_local struct slot *blamed;
static _Thread_local uintptr_t stack_end;

TASKD_PRINTF(2) static void append(char *text, const char *format, ...)
{
    size_t used = strnlen(text, SLOT_ERROR_SIZE - 1);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, SLOT_ERROR_SIZE - used, format, arguments);
    va_end(arguments);
}

/* Handlers are mostly static, and the loader knows only exported names. The mapping is left to the exit. */
static const char *function_in_file(const char *path, uintptr_t offset)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    struct elf_image image = {.size = lseek(fd, 0, SEEK_END)};
    image.bytes = mmap(NULL, image.size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (image.bytes == MAP_FAILED)
        return NULL;
    struct elf_table table = elf_find_table(image, SHT_SYMTAB, sizeof(ElfW(Sym)));
    const ElfW(Sym) *symbols = table.items;
    for (size_t i = 0; i < table.count; i++)
        if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
            offset - symbols[i].st_value < symbols[i].st_size)
            return elf_name(&table, symbols[i].st_name);
    return NULL;
}

struct backtrace {
    void *frames[FRAMES_MAX];
    int count;
};

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument)
{
    struct backtrace *trace = argument;
    void *address = (void *)_Unwind_GetIP(context); // NOLINT(performance-no-int-to-ptr)
    if (address)
        trace->frames[trace->count++] = address;
    return address && trace->count < FRAMES_MAX ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void append_backtrace(char *text)
{
    /* Not backtrace(), for which every host would have to load a library as it starts. */
    struct backtrace trace = {0};
    _Unwind_Backtrace(add_frame, &trace);
    void **frames = trace.frames;
    Dl_info host;
    dladdr(&plugin_pid, &host);
    append(text, "\nbacktrace:");
    bool in_reporter = true;
    for (int i = 0; i < trace.count; i++) {
        Dl_info symbol;
        if (!dladdr(frames[i], &symbol))
            append(text, "\n  %p", frames[i]);
        else if (symbol.dli_fbase != host.dli_fbase) {
            uintptr_t offset = (char *)frames[i] - (char *)symbol.dli_fbase;
            /* A return address may lie just past its function; the address of a fault may be its first. */
            const char *function = function_in_file(symbol.dli_fname, offset - 1);
            if (!function)
                function = symbol.dli_sname ? symbol.dli_sname : function_in_file(symbol.dli_fname, offset);
            bool in_plugin = strcmp(symbol.dli_fname, plugin_file) == 0;
            in_reporter &= !function && !in_plugin;
            if (!in_reporter)
                append(text, "\n  %.200s (%s%s+0x%zx)", function ? function : "?",
                       in_plugin ? plugin_label : basename(symbol.dli_fname), in_plugin ? ".so" : "", offset);
        }
    }
}

static void report_crash(const char *cause)
{
    signal(SIGALRM, SIG_DFL);
    alarm(TIMEOUT_SECONDS);
    reporters++;
    char unclaimed[SLOT_ERROR_SIZE];
    char *text = blamed ? blamed->error : unclaimed;
    snprintf(text, SLOT_ERROR_SIZE, "%s", cause);
    if (blamed)
        blamed->crashed = true;
    append_backtrace(text);
    if (!blamed)
        report_send((struct report_header){.kind = REPORT_CRASH}, text);
    /* Of threads that crash together, the last to finish ends the process. */
    if (--reporters > 0)
        for (;;)
            pause();
}

static void die_of(int number)
{
    signal(number, SIG_DFL);
    raise(number);
}

static bool comes_from_outside(const siginfo_t *info)
{
    return info->si_code <= 0 && info->si_pid != plugin_pid;
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (getpid() == plugin_pid && !comes_from_outside(info)) {
        enum { NEARBY = 1024 * 1024 };
        uintptr_t address = (uintptr_t)info->si_addr;
        bool overflow =
            number == SIGSEGV && stack_end && address < stack_end + 4096 && address + NEARBY > stack_end;
        char cause[160];
        snprintf(cause, sizeof cause, "the plugin crashed with SIG%s (%s)", sigabbrev_np(number),
                 overflow ? "stack overflow; recurse less or raise the executor's stack-size"
                          : sigdescr_np(number));
        report_crash(cause);
    }
    die_of(number);
}

/* `pkill taskd` reaches the hosts too, but when they end is for the daemon to say. */
static void on_stop_signal(int number, siginfo_t *info, void *context)
{
    if (getpid() != plugin_pid || (number != SIGPIPE && !comes_from_outside(info)))
        on_fault(number, info, context);
}

void crash_now(const char *cause)
{
    if (getpid() == plugin_pid)
        report_crash(cause);
    _exit(EXIT_FAILURE);
}

static void on_exit_call(int status, void *unused)
{
    (void)unused;
    if (exit_allowed || getpid() != plugin_pid)
        return;
    char cause[64];
    snprintf(cause, sizeof cause, "the plugin called exit(%d)", status);
    report_crash(cause);
    fflush(NULL);
    _exit(status);
}

static void note_fork(void)
{
    forked = true;
}

bool crash_in_fork(void)
{
    return forked;
}

void crash_catch(const char *plugin_path, const char *plugin_name)
{
    plugin_file = plugin_path;
    plugin_label = plugin_name;
    plugin_pid = getpid();
    pthread_atfork(NULL, NULL, note_fork);
    crash_thread_starts();

    /* Caught rather than ignored, because commands that the plugin runs would inherit that. */
    static const int stop_signals[] = {SIGTERM, SIGINT, SIGHUP, SIGPIPE};
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS, SIGXFSZ};
    struct sigaction action = {.sa_sigaction = on_stop_signal,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    for (size_t i = 0; i < sizeof stop_signals / sizeof *stop_signals; i++)
        sigaction(stop_signals[i], &action, NULL);
    action.sa_sigaction = on_fault;
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigaction(faults[i], &action, NULL);
}

void crash_catch_exit(void)
{
    on_exit(on_exit_call, NULL);
}

void crash_allow_exit(void)
{
    exit_allowed = true;
}

void crash_blame(struct slot *slot)
{
    blamed = slot;
}

void *crash_thread_starts(void)
{
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        void *lowest;
        size_t size;
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
        stack_end = (uintptr_t)lowest;
    }
    void *stack =
        mmap(NULL, SIGNAL_STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED)
        return NULL;
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = SIGNAL_STACK_SIZE}, NULL);
    return stack;
}

void crash_thread_ends(void *signal_stack)
{
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    if (signal_stack)
        munmap(signal_stack, SIGNAL_STACK_SIZE);
}
