// Lines typed at the prompt, with both kinds of expression, on a sound core.
#include <signal.h>
#include <sys/time.h>

#include "cli/prompt/session.h"
#include "fuzz/reports.h"

enum {
    PATIENCE_MICROSECONDS = 30000
};

// A command may rightly take for ever, but must then end on Ctrl-C.
static void interrupt(int signal)
{
    session_set_interrupted(true);
}

FUZZ_TARGET(prompt)
{
    static struct evidence evidence;
    static struct buffer seed;
    if (!seed.size) {
        fuzz_read(FUZZ_INPUTS "/core/seed-variables", &seed);
        ASSERT(fuzz_open_core(&evidence, (const uint8_t *)seed.data, seed.size));
        fuzz_run_commands(&evidence, "~*k; dx head"); // while its files are on offer
    }
    SCOPED(free) char *lines = fuzz_string(data, size);
    sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART},
              NULL);
    const struct timeval patience = {.tv_usec = PATIENCE_MICROSECONDS};
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){patience, patience}, NULL);
    fuzz_run_commands(&evidence, lines);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, NULL);
    session_set_interrupted(false);
}
