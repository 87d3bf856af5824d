/* A bare futex round trip between two processes: the floor for a call through a host. Usage: futex [TRIPS] */
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void await_turn(_Atomic int *turn, int mine)
{
    while (*turn != mine)
        syscall(SYS_futex, turn, FUTEX_WAIT, !mine, NULL, NULL, 0);
}

static void pass_turn(_Atomic int *turn, int mine)
{
    *turn = !mine;
    syscall(SYS_futex, turn, FUTEX_WAKE, 1, NULL, NULL, 0);
}

static double cpu_us(int who)
{
    struct rusage usage;
    getrusage(who, &usage);
    return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1e6 +
           (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

int main(int count, char **arguments)
{
    long trips = count > 1 ? strtol(arguments[1], NULL, 10) : 100000;
    _Atomic int *turn = mmap(NULL, sizeof *turn, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = trips > 0 && turn != MAP_FAILED ? fork() : -1;
    if (child < 0) {
        fputs("usage: futex [TRIPS]\n", stderr);
        return EXIT_FAILURE;
    }
    double before = cpu_us(RUSAGE_SELF);
    for (long trip = 0; trip < trips; trip++) {
        await_turn(turn, child == 0);
        pass_turn(turn, child == 0);
    }
    if (child == 0)
        return EXIT_SUCCESS;
    waitpid(child, NULL, 0);
    printf("%.2f µs of CPU for a bare futex round trip\n",
           (cpu_us(RUSAGE_SELF) - before + cpu_us(RUSAGE_CHILDREN)) / (double)trips);
    return EXIT_SUCCESS;
}
