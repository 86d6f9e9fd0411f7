#include "record/job.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    FORWARD_DELAY_CYCLES = 100000000, // some 30 ms
};
#define LONGEST_SUSPENDING_NS 10000000000 // for a handler that ends with SIGSTOP

static const int passed_on[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP};
static volatile uint64_t sent_at[32]; // by signal: when someone sent it to us
static _Atomic uint64_t suspended_at; // when we last got SIGTSTP, from anywhere
static atomic_bool may_have_stopped;

static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (number == SIGTSTP)
        suspended_at = monotonic_ns();
    if (number == SIGTSTP || number == SIGCHLD)
        may_have_stopped = true;
    if (info->si_code <= 0) // the terminal tells the program by itself
        sent_at[number] = __builtin_ia32_rdtsc();
    recorder_wake();
}

void job_catch_signals(void)
{
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    sigaction(SIGCHLD, &action, NULL);
    for (size_t i = 0; i < COUNT_OF(passed_on); i++)
        sigaction(passed_on[i], &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

// A signal for the whole process group reaches the program too, and must not come twice.
static void pass_signals_on(const struct recorder *recorder)
{
    for (size_t i = 0; i < COUNT_OF(passed_on); i++) {
        int number = passed_on[i];
        uint64_t sent = sent_at[number];
        if (!sent || (recorder->image && __builtin_ia32_rdtsc() - sent < FORWARD_DELAY_CYCLES))
            continue;
        sent_at[number] = 0;
        if (!recorder->image ||
            recorder->image->shared->caught_at[number] + FORWARD_DELAY_CYCLES < sent)
            kill(recorder->pid, number);
    }
}

// The signal that has stopped it, or 0.
static int stop_signal_of(pid_t pid)
{
    siginfo_t info = {0};
    waitid(P_PID, pid, &info, WSTOPPED | WNOHANG | WNOWAIT);
    return info.si_pid && info.si_code == CLD_STOPPED ? info.si_status : 0;
}

static bool is_in_foreground(void)
{
    SCOPED(close) int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return terminal >= 0 && tcgetpgrp(terminal) == getpgrp();
}

// We must not stop first: a program that handles SIGTSTP needs us to translate its handler. Nor
// may we follow just any stop, since whoever stops the program alone will continue it alone.
static void follow_stop(pid_t pid)
{
    int number = stop_signal_of(pid);
    uint64_t asked = suspended_at;
    if (number == SIGTSTP ? !asked && !is_in_foreground()
                          : !number || !asked || monotonic_ns() - asked > LONGEST_SUSPENDING_NS)
        return;
    struct sigaction ours;
    sigaction(SIGTSTP, &(struct sigaction){.sa_handler = SIG_DFL}, &ours);
    raise(number == SIGTSTP ? SIGTSTP : SIGSTOP);
    sent_at[SIGTSTP] = 0;
    suspended_at = 0;
    sigaction(SIGTSTP, &ours, NULL);
    if (stop_signal_of(pid))
        kill(pid, SIGCONT);
}

void job_tend(const struct recorder *recorder)
{
    if (may_have_stopped && atomic_exchange(&may_have_stopped, false))
        follow_stop(recorder->pid);
    pass_signals_on(recorder);
}
