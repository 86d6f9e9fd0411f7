// Threads keep patterns in all of the vector registers that the processor has, while they spin,
// block, or do either in a signal handler. Each line on standard input makes them check, and is
// answered with the names of those whose registers have changed. "start" first opens an interval
// and "call" calls plugin_add, both with the registers in use.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <hindcast/record.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PAGE = 4096,
    HANDLER_ROOM = 512, // beside the kernel's frame
};

struct registers {
    uint8_t vector[32][64];
    uint64_t mask[8];
    uint32_t mxcsr, control;
    double top;
};

#define LOW "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define EACH(list, line) ".irp n," list "\n" line "\n.endr\n"
#define WIDE(vector, mask)                                                                         \
    EACH(LOW ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31", vector)                           \
    EACH("0,1,2,3,4,5,6,7", mask)

// hold(in, out, action, argument): the action must leave the registers alone.
// clang-format off
__asm__(".text\n"
        "hold: push %rbx; mov %rsi, %rbx\n"
        "  cmpb $0, has_avx512(%rip); je 1f\n"
        WIDE("vmovdqu64 \\n*64(%rdi), %zmm\\n", "kmovq 2048+\\n*8(%rdi), %k\\n")
        "  jmp 2f\n"
        "1:" EACH(LOW, "movdqu \\n*64(%rdi), %xmm\\n")
        "2:ldmxcsr 2112(%rdi); fldcw 2116(%rdi); fldl 2120(%rdi)\n"
        "  mov %rcx, %rdi; call *%rdx\n"
        "  cmpb $0, has_avx512(%rip); je 1f\n"
        WIDE("vmovdqu64 %zmm\\n, \\n*64(%rbx)", "kmovq %k\\n, 2048+\\n*8(%rbx)")
        "  vzeroupper; jmp 2f\n"
        "1:" EACH(LOW, "movdqu %xmm\\n, \\n*64(%rbx)")
        "2:stmxcsr 2112(%rbx); fnstcw 2116(%rbx); fstpl 2120(%rbx)\n"
        "  pop %rbx; ret\n");
// clang-format on
void hold(const struct registers *in, struct registers *out, void *action, void *argument);
bool has_avx512;

#define SCALAR __attribute__((target("general-regs-only")))

static struct holder {
    const char *name;
    bool blocks, in_handler;
    int wake[2];
    volatile bool woken, changed;
    struct registers in[2], out[2]; // the second are the handler's
} holders[] = {
    {.name = "spinning"},
    {.name = "blocked", .blocks = true},
    {.name = "spinning-in-handler", .in_handler = true},
    {.name = "blocked-in-handler", .blocks = true, .in_handler = true},
};
#define HOLDER_COUNT (sizeof holders / sizeof *holders)

static _Thread_local struct holder *self;
static _Atomic unsigned holding;

SCALAR static long call_kernel(long number, long first, long second, long third)
{
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
    return number;
}

SCALAR static void await_line(struct holder *holder)
{
    char byte;
    holding++;
    if (holder->blocks)
        holder->changed |= call_kernel(0, holder->wake[0], (long)&byte, 1) != 1;
    while (!holder->woken)
        __asm__ volatile("pause");
    holder->woken = false;
}

SCALAR static void signal_self(void)
{
    call_kernel(200 /* tkill */, call_kernel(186 /* gettid */, 0, 0, 0), SIGUSR1, 0);
}

SCALAR __attribute__((flatten)) static void start_interval(void)
{
    while (hindcast_send_(HINDCAST_START_, "") == 0 && hindcast_ring_())
        continue;
}

static void fill(struct registers *registers)
{
    static _Atomic unsigned seed;
    unsigned state = ++seed;
    memset(registers, 0, sizeof *registers);
    for (int i = 0; i < (has_avx512 ? 32 : 16); i++)
        for (int byte = 0; byte < (has_avx512 ? 64 : 16); byte++)
            registers->vector[i][byte] = (uint8_t)rand_r(&state);
    for (int i = 0; has_avx512 && i < 8; i++)
        registers->mask[i] = rand_r(&state) * 0x100000001ULL;
    registers->mxcsr = 0x7f80; // both round towards zero
    registers->control = 0xf7f;
    registers->top = rand_r(&state);
}

static bool differ(const struct registers *in, const struct registers *out)
{
    return memcmp((const char *)in, (const char *)out, sizeof *in) != 0;
}

static void on_signal(int number)
{
    (void)number;
    hold(&self->in[1], &self->out[1], await_line, self);
}

// As small as the kernel allows, with a closed page below it.
static void use_tight_signal_stack(void)
{
    size_t size = (getauxval(AT_MINSIGSTKSZ) ?: 4 * PAGE) + HANDLER_ROOM;
    char *memory = mmap(NULL, PAGE + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mprotect(memory + PAGE, size, PROT_READ | PROT_WRITE) ||
        sigaltstack(&(stack_t){memory + PAGE, 0, size}, NULL))
        exit(1);
}

static void *run(void *argument)
{
    self = argument;
    use_tight_signal_stack();
    for (;;) {
        fill(&self->in[0]);
        fill(&self->in[1]);
        hold(self->in, self->out, self->in_handler ? (void *)signal_self : await_line, self);
        self->changed |= differ(&self->in[0], &self->out[0]) ||
                         (self->in_handler && differ(&self->in[1], &self->out[1]));
    }
    return NULL;
}

static void await_holders(void)
{
    while (holding < HOLDER_COUNT)
        usleep(1000);
    holding = 0;
}

int main(int argc, char **argv)
{
    static struct registers in, out;
    void *plugin_add = argc > 1 ? dlsym(dlopen(argv[1], RTLD_NOW), "plugin_add") : NULL;
    has_avx512 = __builtin_cpu_supports("avx512bw");
    setvbuf(stdout, NULL, _IOLBF, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    for (struct holder *holder = holders; holder < holders + HOLDER_COUNT; holder++)
        if (pipe(holder->wake) || pthread_create(&(pthread_t){0}, NULL, run, holder))
            return 1;
    await_holders();
    puts("ready");
    for (char line[32]; fgets(line, sizeof line, stdin);) {
        fill(&in);
        out = in;
        if (!strcmp(line, "start\n") || !strcmp(line, "call\n"))
            hold(&in, &out, *line == 's' ? (void *)start_interval : plugin_add, NULL);
        for (struct holder *holder = holders; holder < holders + HOLDER_COUNT; holder++) {
            holder->woken = true;
            if (holder->blocks && write(holder->wake[1], "", 1) != 1)
                return 1;
        }
        await_holders();
        printf("changed:%s", differ(&in, &out) ? " main" : "");
        for (struct holder *holder = holders; holder < holders + HOLDER_COUNT; holder++)
            if (holder->changed)
                printf(" %s", holder->name);
        putchar('\n');
        if (*line == 's')
            hindcast_record_stop();
    }
    return 0;
}
