// Things that cannot be recorded. Each case speaks before and after.
#include "cases.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>

static volatile int traps;

static void say(const char *line)
{
    CHECK(write(1, line, strlen(line)) > 0);
}

CASE(call)
{
    char table[64];
    say("before\n");
    syscall(SYS_modify_ldt, 0, table, sizeof table);
    say("after\n");
}

CASE(old_interface)
{
    long result = 20; // getpid
    say("before\n");
    __asm__ volatile("int $0x80" : "+a"(result));
    CHECK(result == getpid());
    say("after\n");
}

static void count_trap(int number, siginfo_t *info, void *context)
{
    CHECK(number == SIGTRAP && info->si_code == TRAP_TRACE);
    if (++traps == 3)
        REGISTERS(context)[REG_EFL] &= ~0x100;
}

CASE(trap_flag)
{
    handle(SIGTRAP, count_trap, 0);
    say("before\n");
    __asm__ volatile("pushf; orl $0x100, (%rsp); popf; nop; nop; nop; nop");
    CHECK(traps == 3);
    say("after\n");
}

static int set_word(void *word)
{
    return *(int *)word = 1;
}

CASE(shared_address_space)
{
    int word = 0;
    char *stack = map(16 * PAGE, RW, MAP_PRIVATE, -1);
    say("before\n");
    CHECK(status_of(clone(set_word, stack + 16 * PAGE, CLONE_VM | SIGCHLD, &word)) == 1 && word);
    say("after\n");
}

CASE(filter)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), // the call's number
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_modify_ldt, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    say("before\n");
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    NEEDS(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){4, steps}));
    say("after\n");
}
