// Faults in one of two places, under a handler that aborts from three calls deep.
#include <signal.h>
#include <stdlib.h>

#define KEEP __attribute__((noinline, noclone))

static int *volatile nowhere;
static volatile int sink;

KEEP static void give_up(void)
{
    abort();
}

KEEP static void log_failure(void)
{
    give_up();
}

KEEP static void on_fault(int signal_number)
{
    sink = signal_number;
    log_failure();
}

KEEP static void load(void)
{
    sink = *nowhere;
}

KEEP static void store(void)
{
    *nowhere = sink;
}

int main(int argc, char **argv)
{
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault}, NULL);
    if (argc > 1 && argv[1][0] == 'r')
        load();
    else
        store();
    return 0;
}
