// Runs generated code until a recorder write-protects it, then changes it in one way after another.
// Each line shows the way, whether the page had been protected, and what the code then returned.
#define _GNU_SOURCE
#include <inttypes.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PAGE = 4096,
    SIZE = 3 * PAGE,
    ALL = PROT_READ | PROT_WRITE | PROT_EXEC,
    VALUE = 8, // the offset of the constant that the code returns
    NEW = 2,
};

static const int new_value = NEW;

static int run(unsigned char *code, int turns)
{
    return ((int (*)(int))code)(turns);
}

static bool is_protected(const unsigned char *code)
{
    char line[512];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        found |= strtoull(line, NULL, 16) == (uintptr_t)code && strstr(line, " r-xp ");
    fclose(maps);
    return found;
}

static unsigned char *hot_code(void)
{
    // 1: dec edi; jnz 1b; nop; nop; nop; mov eax, 1; ret
    static const unsigned char bytes[] = {0xff, 0xcf, 0x75, 0xfc, 0x90, 0x90, 0x90,
                                          0xb8, 1,    0,    0,    0,    0xc3};
    unsigned char *area = mmap(NULL, SIZE, ALL, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    run(memcpy(area + PAGE, bytes, sizeof bytes), 1000000);
    return area + PAGE;
}

static int by_store(unsigned char *code)
{
    code[VALUE] = NEW;
    return run(code, 1);
}

static int by_string_from_the_page_before(unsigned char *code)
{
    unsigned char copy[200], *to = code - 100, *from = memcpy(copy, to, sizeof copy);
    size_t size = sizeof copy;
    copy[100 + VALUE] = NEW;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
    return run(code, 1);
}

static int pipe_with_value(void)
{
    int ends[2];
    return pipe(ends) || write(ends[1], &new_value, sizeof new_value) < 0 ? -1 : ends[0];
}

static int by_read(unsigned char *code)
{
    return read(pipe_with_value(), code + VALUE, sizeof new_value) > 0 ? run(code, 1) : -1;
}

static int by_readv(unsigned char *code)
{
    struct iovec part = {code + VALUE, sizeof new_value};
    return readv(pipe_with_value(), &part, 1) > 0 ? run(code, 1) : -1;
}

static int by_futex(unsigned char *code)
{
    int other = 0, operation = FUTEX_OP(FUTEX_OP_SET, NEW, FUTEX_OP_CMP_EQ, 0);
    long result = syscall(SYS_futex, &other, FUTEX_WAKE_OP_PRIVATE, 1, 1, code + VALUE, operation);
    return result < 0 ? -1 : run(code, 1);
}

static int after_mremap(unsigned char *code)
{
    unsigned char *moved = mremap(code - PAGE, SIZE, (size_t)1000 * SIZE, MREMAP_MAYMOVE);
    return moved == MAP_FAILED ? -1 : by_store(moved + PAGE);
}

static int after_mprotect(unsigned char *code)
{
    mprotect(code, PAGE, PROT_READ | PROT_WRITE);
    code[VALUE] = NEW;
    mprotect(code, PAGE, ALL);
    return run(code, 1);
}

static int status_of(pid_t child)
{
    int status;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static int in_child(unsigned char *code)
{
    pid_t child = fork();
    if (!child)
        _exit(by_store(code));
    return status_of(child);
}

static void *store_in_thread(void *code)
{
    by_store(code);
    return NULL;
}

static int by_thread(unsigned char *code)
{
    pthread_t thread;
    pthread_create(&thread, NULL, store_in_thread, code);
    while (run(code, 100) == 1)
        continue;
    pthread_join(thread, NULL);
    return run(code, 1);
}

static unsigned char *faulting_code;

static void allow_writes(int number)
{
    (void)number;
    mprotect(faulting_code, PAGE, ALL);
    faulting_code = NULL;
}

static int through_a_fault_of_its_own(unsigned char *code)
{
    faulting_code = code;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = allow_writes}, NULL);
    mprotect(code, PAGE, PROT_READ | PROT_EXEC);
    int result = by_store(code);
    signal(SIGSEGV, SIG_DFL);
    return *(unsigned char *volatile *)&faulting_code ? -1 : result;
}

static int with_alignment_checks(unsigned char *code)
{
    // 1: dec edi; jnz 1b, after and before: pushf; xor dword [rsp], 0x40000; popf
    static const unsigned char bytes[] = {0x9c, 0x81, 0x34, 0x24, 0,    0,    4,    0,   0x9d, 0xff,
                                          0xcf, 0x75, 0xfc, 0x9c, 0x81, 0x34, 0x24, 0,   0,    4,
                                          0,    0x9d, 0xb8, NEW,  0,    0,    0,    0xc3};
    return run(memcpy(code + 101, bytes, sizeof bytes), 1000000);
}

static int after_the_recorder_died(unsigned char *code)
{
    pid_t recorder = getppid();
    kill(recorder, SIGKILL);
    while (getppid() == recorder)
        usleep(1000);
    return by_store(code);
}

static void try(const char *name, int (*change)(unsigned char *code))
{
    unsigned char *code = hot_code();
    bool was_protected = is_protected(code);
    printf("%s %d %d\n", name, was_protected, change(code));
}

#define TRY(change) try(#change, change)

int main(int argc, char **argv)
{
    if (argc > 1 && !strcmp(argv[1], "kill-parent")) {
        TRY(after_the_recorder_died);
        return 0;
    }
    TRY(by_store);
    TRY(by_string_from_the_page_before);
    TRY(by_read);
    TRY(by_readv);
    TRY(by_futex);
    TRY(after_mprotect);
    TRY(in_child);
    TRY(through_a_fault_of_its_own);
    TRY(with_alignment_checks);
    TRY(by_thread);
    TRY(after_mremap);
    return 0;
}
