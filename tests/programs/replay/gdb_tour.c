// Something of everything that gdb is asked to show. The first argument chooses what it does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <hindcast/record.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define APART __attribute__((noipa))

volatile long total, watched, handled;
__thread long own = 5;
long *volatile pointer;
char received[8];
static int channel[2];

APART static long square(long n)
{
    long result = n * n;
    return result;
}

APART static void add_up(void)
{
    for (long i = 1; i <= 5; i++) {
        long part = square(i);
        total += part;
    }
    watched = total;
    printf("%ld\n", watched);
    watched = 7;
}

APART static void visit(long worker, long round)
{
    __atomic_add_fetch(&total, worker + round, __ATOMIC_RELAXED);
}

APART static void *work(void *argument)
{
    own = (long)argument * 100;
    pthread_setname_np(pthread_self(), own == 100 ? "one<&>" : "two");
    for (long round = 0; round < 10; round++) {
        visit((long)argument, round);
        usleep(1000);
    }
    return NULL;
}

APART static void run_threads(void)
{
    pthread_t threads[2];
    for (long i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, work, (void *)(i + 1));
    for (long i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
}

APART static void *send_late(void *argument)
{
    usleep(100000);
    visit(0, 0);
    return write(channel[1], "hello", 5) == 5 ? argument : NULL;
}

APART static void receive(void)
{
    pthread_t thread;
    long number = 0;
    if (pipe(channel) || pthread_create(&thread, NULL, send_late, NULL))
        abort();
    __asm__ volatile("before_read: nop; syscall"
                     : "+a"(number)
                     : "D"(channel[0]), "S"(received), "d"(5)
                     : "rcx", "r11", "memory");
    pthread_join(thread, NULL);
}

APART static void load(const char *path, long argument)
{
    void *library = dlopen(path, RTLD_NOW);
    long (*function)(long) = (long (*)(long))dlsym(library, "plugin_work");
    total += function(argument);
    dlclose(library);
}

APART static void on_signal(int number)
{
    handled += number;
}

APART static void take_signals(void)
{
    signal(SIGUSR1, on_signal);
    signal(SIGALRM, on_signal);
    raise(SIGALRM);
    raise(SIGUSR1);
}

APART static void crash(void)
{
    pointer = (long *)&total;
    pointer = (long *)16;
    *pointer = 1;
}

APART static void fill_registers(void)
{
    static const int lanes[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    __asm__ volatile("fld1; fldz; movups %0, %%xmm3" : : "m"(lanes) : "xmm3");
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile("vmovups %0, %%ymm9" : : "m"(lanes) : "xmm9");
    if (__builtin_cpu_supports("avx512f"))
        __asm__ volatile("vbroadcasti64x4 %0, %%zmm20; kxnorw %%k2, %%k2, %%k2" : : "m"(lanes));
    __asm__ volatile("registers_filled: fstp %st(0); fstp %st(0)");
}

APART static void spin(long rounds)
{
    while (rounds--)
        total++;
}

APART static void record_odd_squares(void)
{
    for (long i = 1; i <= 5; i++) {
        if (i % 2)
            hindcast_record_start();
        total += square(i);
        hindcast_record_stop();
    }
}

APART static void done(void)
{
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "threads"))
        run_threads();
    else if (!strcmp(mode, "receive"))
        receive();
    else if (!strcmp(mode, "load"))
        for (int i = 2; i < argc; i++)
            load(argv[i], i);
    else if (!strcmp(mode, "signals"))
        take_signals();
    else if (!strcmp(mode, "crash"))
        crash();
    else if (!strcmp(mode, "registers"))
        fill_registers();
    else if (!strcmp(mode, "spin"))
        spin(atol(argv[2]));
    else if (!strcmp(mode, "gaps"))
        record_odd_squares();
    else if (!strcmp(mode, "exec"))
        execv(argv[2], argv + 2);
    else
        add_up();
    done();
    return 0;
}
