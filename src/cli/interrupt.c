#include "cli/interrupt.h"

#include <signal.h>

static volatile sig_atomic_t came;

static void remember(int signal)
{
    came = signal;
}

void interrupt_catch(void)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = remember, .sa_flags = SA_RESETHAND}, before;
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        sigaction(signals[i], &action, &before);
        if (signals[i] == SIGHUP && before.sa_handler == SIG_IGN) // under nohup
            sigaction(SIGHUP, &before, NULL);
    }
}

bool interrupt_came(void)
{
    return came;
}
