// A program of small self-checking cases; its argument names the one to run. A case shows whatever
// differs between runs, so that a replay that gets it wrong prints something else.
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

enum {
    PAGE = 4096,
    SKIPPED = 77,
    RW = PROT_READ | PROT_WRITE,
    RX = PROT_READ | PROT_EXEC,
    RWX = RW | RX,
};

struct test_case {
    const char *name;
    void (*run)(void);
};

#define CASE(name)                                                                                 \
    static void case_##name(void);                                                                 \
    static const struct test_case entry_##name                                                     \
        __attribute__((used, section("cases"))) = {#name, case_##name};                            \
    static void case_##name(void)

#define CHECK(condition) check(!!(condition), #condition, __LINE__)
#define FAILS(call, error) CHECK((long)(call) == -1 && errno == (error))
// For what this machine may lack.
#define NEEDS(condition) needs(!!(condition), #condition)
#define SHOW(value) printf("%s=%lx\n", #value, (unsigned long)(value))
#define SHOW_BYTES(object) show_bytes(#object, (const void *)&(object), sizeof(object))
#define REGISTERS(context) (((ucontext_t *)(context))->uc_mcontext.gregs)

static char *self; // this program's path

static inline void check(bool holds, const char *text, int line)
{
    if (holds)
        return;
    dprintf(2, "line %d: %s is false (errno %d)\n", line, text, errno);
    _exit(1);
}

static inline void needs(bool holds, const char *text)
{
    if (holds)
        return;
    dprintf(2, "needs %s\n", text);
    _exit(SKIPPED);
}

static inline void show_bytes(const char *name, const void *bytes, size_t size)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < size; i++)
        sum = sum * 1000003 + ((const volatile uint8_t *)bytes)[i];
    printf("%s#%lx\n", name, sum);
}

static inline void randomise(void *bytes, size_t size)
{
    for (ssize_t got; size; size -= got, bytes = (char *)bytes + got)
        CHECK((got = getrandom(bytes, size, 0)) > 0);
}

static inline uint64_t random_word(void)
{
    uint64_t word;
    randomise(&word, sizeof word);
    return word;
}

static inline void *map(size_t size, int access, int flags, int fd)
{
    void *address = mmap(NULL, size, access, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
    CHECK(address != MAP_FAILED);
    return address;
}

// In the current folder.
static inline int random_file(const char *name, size_t size)
{
    char *bytes = malloc(size + 1);
    int fd = open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
    randomise(bytes, size);
    CHECK(fd >= 0 && pwrite(fd, bytes, size, 0) == (ssize_t)size);
    free(bytes);
    return fd;
}

static inline void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags)
{
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    CHECK(!sigaction(number, &action, NULL));
}

static inline sigset_t change_mask(int how, int number)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    CHECK(!pthread_sigmask(how, &set, NULL));
    return set;
}

// 0 stops it.
static inline void alarm_every(long microseconds)
{
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL));
}

static inline void use_alternate_stack(int flags)
{
    stack_t stack = {map(16 * PAGE, RW, MAP_PRIVATE, -1), flags, 16 * PAGE};
    CHECK(!sigaltstack(&stack, NULL));
}

static inline pthread_t start_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, function, argument));
    return thread;
}

static inline void *join(pthread_t thread)
{
    void *result;
    CHECK(!pthread_join(thread, &result));
    return result;
}

// Returns 0 in the child, which never outlives a failed case for long.
static inline pid_t start_child(void)
{
    fflush(stdout);
    pid_t child = fork();
    CHECK(child >= 0);
    if (!child)
        alarm(100);
    return child;
}

// As a shell reports it.
static inline int status_of(pid_t child)
{
    int status;
    CHECK(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int main(int argc, char **argv)
{
    extern const struct test_case __start_cases[], __stop_cases[];
    self = argv[0];
    setrlimit(RLIMIT_CPU, &(struct rlimit){60, 60}); // a case that is stuck ends by itself
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    for (const struct test_case *c = __start_cases; argc > 1 && c < __stop_cases; c++) {
        if (!strcmp(c->name, argv[1])) {
            c->run();
            return 0;
        }
    }
    return 2;
}
