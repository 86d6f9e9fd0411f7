// The program in the stored traces of tests/compat. It has no C library, so that they hold only our
// own code. It does a little of everything that a trace can hold, and crashes on a null pointer.
#include <hindcast/record.h>
#include <linux/futex.h>
#include <linux/mman.h>
#include <linux/prctl.h>
#include <linux/sched.h>
#include <sys/syscall.h>

enum {
    PAGE = 4096,
    USER_SIGNAL = 10,
    HAS_RESTORER = 0x04000000,
    KEYFRAME_BYTES = 400 << 10, // a ring of 1 MB takes a keyframe after this much history
    ARCHIVE_WORDS = 1 << 18,    // too many for that ring
};

struct account {
    long balance;
};

static struct account savings, *volatile current = &savings;
static volatile int clerk_id, posted, audits;
static _Alignas(16) char clerk_stack[2 * PAGE];

static long call(long number, long a, long b, long c, long d, long e)
{
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static void say(int stream, const char *label, unsigned long value)
{
    char line[64], digits[20];
    int size = 0, count = 0;
    while (*label)
        line[size++] = *label++;
    do
        digits[count++] = (char)('0' + value % 10);
    while (value /= 10);
    while (count)
        line[size++] = digits[--count];
    line[size++] = '\n';
    call(SYS_write, stream, (long)line, size, 0, 0);
}

static char *allocate(long size)
{
    return (char *)call(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

static void post(long amount)
{
    current->balance += amount;
}

static void clerk(void)
{
    call(SYS_prctl, PR_SET_NAME, (long)"clerk", 0, 0, 0);
    for (long amount = 1; amount <= 10; amount++)
        post(amount);
    posted = 1;
    call(SYS_exit, 0, 0, 0, 0, 0);
}

static void run_clerk(void)
{
    long id = SYS_clone;
    long flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM |
                 CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    __asm__ volatile(
        "mov %%rdx, %%r10; syscall; test %%eax, %%eax; jnz 1f; xor %%ebp, %%ebp; call *%%rbx; 1:"
        : "+a"(id)
        : "D"(flags), "S"(clerk_stack + sizeof clerk_stack), "d"(&clerk_id), "b"(clerk)
        : "rcx", "r10", "r11", "memory");
    while (!posted) // only an interrupt lets the clerk run
        continue;
    while (clerk_id)
        call(SYS_futex, (long)&clerk_id, FUTEX_WAIT, id, 0, 0);
}

static void on_signal(void)
{
    audits++;
}

void return_from_signal(void);
__asm__("return_from_signal: mov $15, %eax; syscall");

static void audit(void)
{
    long action[] = {(long)on_signal, HAS_RESTORER, (long)return_from_signal, 0};
    call(SYS_rt_sigaction, USER_SIGNAL, (long)action, 0, 8, 0);
    call(SYS_kill, call(SYS_getpid, 0, 0, 0, 0, 0), USER_SIGNAL, 0, 0, 0);
    say(2, "audits ", audits);
}

static void move_memory(void)
{
    char *page = allocate(PAGE);
    page[0] = 7;
    page = (char *)call(SYS_mremap, (long)page, PAGE, 64 * PAGE, MREMAP_MAYMOVE, 0);
    say(1, "moved ", page[0]);
    call(SYS_madvise, (long)page, PAGE, MADV_DONTNEED, 0, 0);
    call(SYS_mprotect, (long)page, PAGE, PROT_READ, 0, 0);
    say(1, "discarded ", page[0]);
    call(SYS_munmap, (long)page, 64 * PAGE, 0, 0, 0);
}

static void read_outside(void)
{
    long file = call(SYS_open, (long)"rate.txt", 0, 0, 0, 0);
    const char *rate = (char *)call(SYS_mmap, 0, PAGE, PROT_READ, MAP_PRIVATE, file);
    say(1, "rate ", rate[0] - '0');
    unsigned token = 0;
    call(SYS_getrandom, (long)&token, sizeof token, 0, 0, 0);
    say(1, "token ", token ^ (unsigned)__builtin_ia32_rdtsc());
}

static void force_keyframe(void)
{
    char *noise = allocate(KEYFRAME_BYTES);
    call(SYS_getrandom, (long)noise, KEYFRAME_BYTES, 0, 0, 0);
    call(SYS_munmap, (long)noise, KEYFRAME_BYTES, 0, 0, 0);
    for (int i = 0; i < 5; i++)
        call(SYS_nanosleep, (long)(long[]){0, 100000000}, 0, 0, 0, 0);
}

// The same, with no noise in that keyframe's memory.
static void await_second_segment(void)
{
    char noise[1024];
    while (call(SYS_access, (long)"unfinished.hct.ring/segment-2", 0, 0, 0, 0)) {
        call(SYS_getrandom, (long)noise, sizeof noise, 0, 0, 0);
        call(SYS_nanosleep, (long)(long[]){0, 20000000}, 0, 0, 0, 0);
    }
}

// Makes a ring leave out both this memory and the history that touches it.
static void fill_archive(void)
{
    unsigned long *words = (unsigned long *)allocate(ARCHIVE_WORDS * sizeof *words), state = 1;
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < ARCHIVE_WORDS; i++) {
            state = state * 6364136223846793005 + 1442695040888963407;
            words[i] += state ^ state >> 32;
        }
        force_keyframe();
    }
}

static void close_books(void)
{
    current = 0;
}

// The first letter of the argument: plain, ring, unfinished ring or intervals.
__attribute__((used)) static void run(char **stack)
{
    char mode = stack[2][0];
    if (mode == 'r')
        fill_archive();
    if (mode == 'u')
        await_second_segment();
    hindcast_record_start();
    read_outside();
    move_memory();
    hindcast_record_stop();
    if (mode == 'i')
        call(SYS_nanosleep, (long)(long[]){0, 500000000}, 0, 0, 0, 0);
    hindcast_record_start();
    run_clerk();
    audit();
    say(1, "balance ", savings.balance);
    hindcast_record_mark("closing");
    close_books();
    if (mode == 'u')
        call(SYS_read, 0, (long)&mode, 1, 0, 0);
    post(1);
}

__asm__(".globl _start; .type _start, @function; _start: .cfi_startproc; .cfi_undefined rip;"
        "mov %rsp, %rdi; call run; .cfi_endproc; .size _start, . - _start");
