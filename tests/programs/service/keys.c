// Waits for three lines, the second in a signal handler. Then it says what its rights to a
// protection key were after the first and the last, and whether a signal between the last two had
// the usual frame.
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum {
    SIZE_OFFSET = 480 // in a frame's XSAVE area
};

static volatile uint32_t frame_size;

static void await_line(int number)
{
    (void)number;
    if (write(1, "waiting\n", 8) != 8 || read(0, &(char){0}, 1) != 1)
        _exit(1);
}

static void measure(int number, siginfo_t *info, void *context)
{
    (void)number;
    (void)info;
    frame_size = *(uint32_t *)((char *)((ucontext_t *)context)->uc_mcontext.fpregs + SIZE_OFFSET);
}

int main(void)
{
    int key = pkey_alloc(0, PKEY_DISABLE_WRITE);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = await_line}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_sigaction = measure, .sa_flags = SA_SIGINFO}, NULL);
    raise(SIGUSR2);
    uint32_t native_size = frame_size;
    await_line(0);
    int after_plain = pkey_get(key);
    pkey_set(key, PKEY_DISABLE_WRITE);
    raise(SIGUSR1);
    raise(SIGUSR2);
    await_line(0);
    printf("rights %d %d, frame %s\n", after_plain, pkey_get(key),
           frame_size == native_size ? "as the kernel's" : "differs");
    return 0;
}
