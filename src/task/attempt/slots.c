#include "task/attempt/slots.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"

#define SLOT_COUNT 16384
#define FILE_BYTES (SLOT_COUNT * sizeof(struct run_slot))
#define UNSTORED_BYTES_MAX ((size_t)64 << 20)
#define SIGNAL_STACK_BYTES 65536

G_STATIC_ASSERT(sizeof(struct run_slot) == 128);

static struct run_slot *slots;

/* Guards the three below it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint16_t free_slots[SLOT_COUNT];
static unsigned free_count;
static unsigned blocked_threads;
static pthread_cond_t room = PTHREAD_COND_INITIALIZER;
static _Atomic size_t unstored_bytes;

static _Thread_local struct run_slot *current;
static _Thread_local void *signal_stack;
static _Thread_local bool has_signal_stack;
static struct sigaction former_actions[NSIG];

static void on_fault(int number, siginfo_t *info, UNUSED void *context)
{
    /* Another process's `kill -ABRT`, such as the watchdog's, lands on any thread and blames no task. */
    if (current && (info->si_code > 0 || info->si_pid == getpid()))
        current->fault = (int16_t)number;
    sigaction(number, &former_actions[number], NULL);
    if (info->si_code <= 0 || number == SIGTRAP)
        raise(number);
}

static void on_exit_called(void)
{
    if (current)
        current->fault = SLOT_EXITED;
}

static void catch_faults(void)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
    const struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (size_t i = 0; i < G_N_ELEMENTS(faults); i++)
        sigaction(faults[i], &action, &former_actions[faults[i]]);
    atexit(on_exit_called);
}

GHashTable *slots_open(const char *state_dir, GError **error)
{
    g_autofree char *path = g_build_filename(state_dir, "running", NULL);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    /* Allocated now, since a write to a hole on a full disk would be a SIGBUS. */
    int problem = fd < 0 ? errno : posix_fallocate(fd, 0, FILE_BYTES);
    if (!problem && (slots = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED)
        problem = errno;
    if (fd >= 0)
        close(fd);
    if (problem) {
        error_set(error, ERROR_SYSTEM, "cannot use %s: %s", path, g_strerror(problem));
        return NULL;
    }

    GHashTable *left = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (int i = SLOT_COUNT - 1; i >= 0; i--) {
        struct run_slot *slot = &slots[i];
        /* After a power cut, pages of different ages can name one task twice. */
        if (slot->task && g_hash_table_contains(left, (void *)&slot->task))
            slot->task = 0;
        if (slot->task)
            g_hash_table_insert(left, (void *)&slot->task, slot);
        else
            free_slots[free_count++] = (uint16_t)i;
    }
    /* Few slots are ever in use at once, and the others need not stay resident. */
    madvise(slots, FILE_BYTES, MADV_DONTNEED);
    madvise(slots, FILE_BYTES, MADV_RANDOM);
    catch_faults();
    return left;
}

static void release_left(UNUSED void *id, void *slot, UNUSED void *context)
{
    slot_release(slot, 0);
}

void slots_release_all(GHashTable *left)
{
    g_hash_table_foreach(left, release_left, NULL);
}

char *slot_describe_end(const struct run_slot *slot)
{
    if (slot->cancelled)
        return g_strdup(CANCELLED_BY_REQUEST);
    if (slot->fault == SLOT_EXITED)
        return g_strdup("it called exit inside the daemon");
    if (slot->fault)
        return g_strdup_printf("it crashed the daemon with SIG%s", sigabbrev_np(slot->fault) ?: "?");
    return g_strdup("taskd ended before the outcome was stored");
}

static char *copy_field(const char *field, size_t size)
{
    return g_utf8_make_valid(field, (gssize)strnlen(field, size));
}

struct attempt slot_read_attempt(const struct run_slot *slot)
{
    return (struct attempt){
        .number = slot->attempt,
        .outcome = slot->cancelled ? OUTCOME_CANCELLED
                   : slot->fault   ? OUTCOME_FAILED
                                   : OUTCOME_INTERRUPTED,
        .started_at = slot->started_at,
        .finished_at = clock_wall_ms(),
        .thread = copy_field(slot->thread, sizeof slot->thread),
        .plugin = copy_field(slot->plugin, sizeof slot->plugin),
        .error = slot_describe_end(slot),
    };
}

/* So that a stack overflow is blamed too. A sanitizer brings its own. */
static void provide_signal_stack(void)
{
    stack_t stack;
    has_signal_stack = true;
    if (sigaltstack(NULL, &stack) == 0 && !(stack.ss_flags & SS_DISABLE))
        return;
    signal_stack = g_malloc(SIGNAL_STACK_BYTES);
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = SIGNAL_STACK_BYTES}, NULL);
}

void slots_thread_ends(void)
{
    if (signal_stack)
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    g_clear_pointer(&signal_stack, g_free);
}

struct run_slot *slot_acquire(void)
{
    if (!has_signal_stack)
        provide_signal_stack();
    pthread_mutex_lock(&lock);
    while (!free_count || unstored_bytes > UNSTORED_BYTES_MAX) {
        blocked_threads++;
        pthread_cond_wait(&room, &lock);
        blocked_threads--;
    }
    current = &slots[free_slots[--free_count]];
    pthread_mutex_unlock(&lock);
    current->fault = 0;
    current->cancelled = false;
    return current;
}

void slot_finish(size_t weight)
{
    current = NULL;
    unstored_bytes += weight;
}

void slot_release(struct run_slot *slot, size_t weight)
{
    atomic_store_explicit(&slot->task, 0, memory_order_relaxed);
    pthread_mutex_lock(&lock);
    unstored_bytes -= weight;
    free_slots[free_count++] = (uint16_t)(slot - slots);
    bool wakes = blocked_threads && unstored_bytes <= UNSTORED_BYTES_MAX / 2;
    pthread_mutex_unlock(&lock);
    if (wakes)
        pthread_cond_broadcast(&room);
}
