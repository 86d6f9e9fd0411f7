// Memory that a live second process writes.
#include "cases.h"

#include <immintrin.h>
#include <linux/futex.h>
#include <semaphore.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <x86intrin.h>

struct shared {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    sem_t posted;
    atomic_ulong count, bits[4], stop;
    _Alignas(64) volatile uint64_t noise[1500];
};

static struct shared *s;

static void share(void)
{
    s = map(sizeof *s, RW, MAP_SHARED, -1);
}

static pid_t start_noise(void)
{
    pid_t child = start_child();
    if (child) {
        while (!s->count)
            usleep(100);
        return child;
    }
    for (; !s->stop; s->count += 1, usleep(50))
        for (int i = 0; i < 1500; i++)
            s->noise[i] = __rdtsc() | 0x0101010101010101;
    _exit(0);
}

static void stop_noise(pid_t child)
{
    s->stop = 1;
    CHECK(!status_of(child));
}

static void watch_noise(void)
{
    pid_t child = start_noise();
    for (unsigned long last = 0, i = 0; i < 4; i++, last = s->count) {
        while (s->count == last)
            usleep(10);
        SHOW_BYTES(s->noise);
    }
    stop_noise(child);
}

CASE(system_v)
{
    struct shmid_ds state;
    int id = shmget(IPC_PRIVATE, sizeof *s, 0600);
    NEEDS(id >= 0);
    s = shmat(id, NULL, 0);
    const struct shared *again = shmat(id, NULL, SHM_RDONLY);
    CHECK(!shmctl(id, IPC_STAT, &state) && !shmctl(id, IPC_RMID, NULL) && state.shm_nattch == 2);
    watch_noise();
    CHECK(again->stop && !shmdt(s) && !shmdt(again));
}

CASE(posix)
{
    char name[32];
    snprintf(name, sizeof name, "/case-%lx", random_word());
    int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    NEEDS(fd >= 0);
    CHECK(!shm_unlink(name) && !ftruncate(fd, sizeof *s));
    s = mremap(map(PAGE, RW, MAP_SHARED, fd), PAGE, sizeof *s, MREMAP_MAYMOVE);
    watch_noise();
    sem_t *named = sem_open(name, O_CREAT, 0600, 1);
    CHECK(named != SEM_FAILED && !sem_unlink(name) && !sem_wait(named) && !sem_close(named));
}

static void make_locks(void)
{
    pthread_mutexattr_t mutex;
    pthread_condattr_t condition;
    share();
    pthread_mutexattr_init(&mutex);
    pthread_mutexattr_setpshared(&mutex, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&mutex, PTHREAD_MUTEX_ROBUST);
    pthread_condattr_init(&condition);
    pthread_condattr_setpshared(&condition, PTHREAD_PROCESS_SHARED);
    CHECK(!pthread_mutex_init(&s->mutex, &mutex) && !pthread_cond_init(&s->changed, &condition));
    CHECK(!sem_init(&s->posted, 1, 0));
}

CASE(locks)
{
    make_locks();
    pid_t child = start_child();
    for (int i = 0; i < 100; i++) {
        CHECK(!pthread_mutex_lock(&s->mutex));
        while (s->noise[0] % 2 == !child)
            pthread_cond_wait(&s->changed, &s->mutex);
        s->noise[0]++;
        pthread_cond_signal(&s->changed);
        pthread_mutex_unlock(&s->mutex);
    }
    if (!child)
        _exit(sem_wait(&s->posted) || pthread_mutex_lock(&s->mutex));
    CHECK(!sem_post(&s->posted) && !status_of(child) && s->noise[0] == 200);
    CHECK(pthread_mutex_lock(&s->mutex) == EOWNERDEAD);
}

static void *count_atomically(void *unused)
{
    for (int i = 0; i < 3000; i++) {
        s->count++;
        unsigned long old = s->count;
        while (!atomic_compare_exchange_weak(&s->count, &old, old + 1))
            ;
        volatile bool held = true;
        while (held) // bit 130 guards noise[0]
            __asm__ volatile("lock btsq %2, %1" : "=@ccc"(held), "+m"(s->bits) : "r"(130L));
        s->noise[0]++;
        __asm__ volatile("lock btrq %1, %0" : "+m"(s->bits) : "r"(130L) : "memory");
    }
    return unused;
}

CASE(atomics_lose_nothing)
{
    share();
    pid_t child = start_child();
    pthread_t thread = start_thread(count_atomically, NULL);
    count_atomically(NULL);
    join(thread);
    if (!child)
        _exit(0);
    SHOW(s->count);
    CHECK(!status_of(child) && s->count == 24000 && s->noise[0] == 12000);
}

CASE(library_functions)
{
    static char copy[sizeof s->noise];
    share();
    pid_t child = start_noise();
    char *noise = (char *)s->noise, *own = map(8 * PAGE, RW, MAP_SHARED, -1);
    for (volatile size_t size = 1; size < sizeof copy; size = size * 2 + 1) {
        memcpy(copy, noise + 1, size);
        memmove(memcpy(own, noise, size) + 3, own, size);
        SHOW(memcmp(copy, own, size) + strlen(noise) + (memchr(noise, 7, size) != NULL));
        SHOW(strlen(memset(own, 'x', size)));
    }
    SHOW_BYTES(copy);
    stop_noise(child);
}

CASE(string_instructions)
{
    static char copy[sizeof s->noise];
    share();
    pid_t child = start_noise();
    for (int kind = 0; kind < 6; kind++) {
        char *from = (char *)s->noise, *to = copy;
        unsigned long left = 9000, value = 0;
// NOLINTBEGIN(bugprone-macro-parentheses)
#define STRING(code)                                                                               \
    __asm__ volatile(code : "+S"(from), "+D"(to), "+c"(left), "+a"(value)::"rbx", "memory")
        // NOLINTEND(bugprone-macro-parentheses)
        if (kind == 0)
            STRING("rep movsb");
        else if (kind == 1)
            STRING("repe cmpsb");
        else if (kind == 2)
            STRING("mov %%rsi, %%rdi; repne scasb");
        else if (kind == 3)
            STRING("lodsq; mov %%rsi, %%rbx; xlat; xchg %%rsi, %%rbx");
        else if (kind == 4)
            STRING("add %%rcx, %%rsi; add %%rcx, %%rdi; std; rep movsb; cld");
        else
            STRING("lea 1(%%rsi), %%rdi; rep movsb");
        SHOW(left + value);
        SHOW_BYTES(copy);
    }
    stop_noise(child);
}

__attribute__((target("avx2"))) static void use_vectors(void)
{
    __m256i places = _mm256_setr_epi32(0, 2500, 7, 1100, 3, 2999, 1, 90);
    __m256i got = _mm256_i32gather_epi32((const int *)s->noise, places, 4);
    _mm256_maskstore_epi32((int *)s->bits, _mm256_slli_epi32(places, 31), got);
    _mm_maskmoveu_si128(_mm_set1_epi8(1), _mm_set1_epi16(0x80), (char *)s->bits);
    SHOW_BYTES(got);
    SHOW_BYTES(s->bits);
    _fxsave64((void *)s->noise);
    _fxsave64((void *)s->noise);
}

CASE(vectors)
{
    NEEDS(__builtin_cpu_supports("avx2"));
    share();
    pid_t child = start_noise();
    use_vectors();
    stop_noise(child);
}

CASE(across_the_edge)
{
    char *area = map(3 * PAGE, RW, MAP_PRIVATE, -1);
    int fd = random_file("data", PAGE);
    for (int i = 1; i < 3; i++) // a ring buffer, after a private page
        CHECK(mmap(area + i * PAGE, PAGE, RW, MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED);
    for (int i = 1; i < 3; i++) {
        volatile uint64_t *word = (uint64_t *)(area + i * PAGE - 3);
        SHOW(*word);
        *word = ~*word;
    }
    volatile size_t size = 3000;
    memset(area + 2 * PAGE - 1000, 7, size);
    CHECK(area[PAGE + 1999] == 7 && pread(fd, area + PAGE - 8, 16, 0) == 16);
    int ends[2];
    CHECK(!pipe(ends) && write(ends[1], area + 2 * PAGE - 8, 16) == 16);
    CHECK(write(1, area + PAGE - 8, 2 * PAGE) == 2 * PAGE);
    show_bytes("all", area, 3 * PAGE);
}

static ucontext_t outer, inner;

static void ignore(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info, (void)context;
}

static void on_shared_stack(void)
{
    raise(SIGUSR1);
    SHOW(random_word());
}

CASE(as_a_stack)
{
    handle(SIGUSR1, ignore, 0);
    getcontext(&inner);
    inner.uc_stack = (stack_t){map(16 * PAGE, RW, MAP_SHARED, -1), 0, 16 * PAGE};
    inner.uc_link = &outer;
    makecontext(&inner, on_shared_stack, 0);
    CHECK(!swapcontext(&outer, &inner));
}

static void *scan_noise(void *unused)
{
    for (int i = 0; i < 200; i++) {
        const volatile void *place = s->noise + i;
        unsigned long left = 6000, word;
        __asm__ volatile("repne scasb; push -8(%0); pop %2; btq %1, (%3)"
                         : "+D"(place), "+c"(left), "=&r"(word)
                         : "r"(s->bits), "a"(0x55)
                         : "memory");
        s->bits[3] += word + left;
    }
    return unused;
}

CASE(awkward_instructions_among_threads_and_signals)
{
    s = map(4 * sizeof *s, RW, MAP_SHARED, -1);
    pid_t child = start_noise();
    handle(SIGALRM, ignore, SA_RESTART);
    alarm_every(500);
    pthread_t thread = start_thread(scan_noise, NULL);
    scan_noise(NULL);
    join(thread);
    SHOW_BYTES(s->bits);
    stop_noise(child);
}

static sigjmp_buf out;

static void escape(int number, siginfo_t *info, void *context)
{
    ignore(number, info, context);
    siglongjmp(out, (int)((uintptr_t)info->si_addr - (uintptr_t)s) / PAGE * 100 + number);
}

CASE(truncated_under_a_copy)
{
    static char copy[16 * PAGE];
    int fd = random_file("data", sizeof copy);
    volatile size_t size = sizeof copy;
    s = map(size, RW, MAP_SHARED, fd);
    handle(SIGBUS, escape, 0);
    CHECK(!ftruncate(fd, 9 * PAGE));
    for (volatile int kind = 0; kind < 3; kind++) {
        char *from = kind ? copy : (char *)s, *to = kind ? (char *)s : copy;
        size_t left = size;
        int outcome = sigsetjmp(out, 1);
        if (!outcome && kind < 2)
            __asm__ volatile("rep movsb" : "+S"(from), "+D"(to), "+c"(left)::"memory");
        else if (!outcome)
            ((volatile char *)s)[9 * PAGE] = 1;
        CHECK(outcome == 900 + SIGBUS);
        SHOW_BYTES(copy);
        show_bytes("file", s, 9 * PAGE);
        randomise(copy, size);
    }
}

CASE(in_system_calls)
{
    int pair[2];
    share();
    pid_t child = start_noise();
    char *own = map(PAGE, RW, MAP_SHARED, -1), *noise = (char *)s->noise;
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    struct iovec *parts = (struct iovec *)(own + 512);
    parts[0] = (struct iovec){noise, 64};
    parts[1] = (struct iovec){own, 64};
    struct mmsghdr message = {.msg_hdr = {.msg_iov = parts, .msg_iovlen = 1}};
    CHECK(sendmmsg(pair[0], &message, 1, 0) == 1 && readv(pair[1], parts + 1, 1) == 64);
    CHECK(write(1, noise, 4000) == 4000 && writev(1, parts, 2) == 128);
    CHECK(getcwd(own, 500) && !access(own, F_OK) && !msync(own, PAGE, MS_SYNC));
    CHECK(!clock_gettime(CLOCK_REALTIME, (struct timespec *)own));
    show_bytes("own", own, PAGE);
    stop_noise(child);
}

static volatile int faults;

static void allow(int number, siginfo_t *info, void *context)
{
    CHECK(number == SIGSEGV && info->si_addr == &s->count && info->si_code == SEGV_ACCERR);
    CHECK(!(REGISTERS(context)[REG_ERR] & 2) == !faults);
    mprotect(s, PAGE, faults++ ? RW : PROT_READ);
}

CASE(protected)
{
    share();
    handle(SIGSEGV, allow, 0);
    CHECK(!mprotect(s, PAGE, PROT_NONE));
    CHECK(s->count == 0 && faults == 1);
    CHECK(++s->count == 1 && faults == 2);
}

CASE(ranges_of_several_mappings)
{
    char *area = map(4 * PAGE, RW, MAP_PRIVATE, -1);
    unsigned char resident[4] = {0};
    for (int i = 0; i < 4; i += 2)
        CHECK(mmap(area + i * PAGE, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
              MAP_FAILED);
    memset(area, 1, 4 * PAGE);
    CHECK(!mincore(area, 4 * PAGE, resident) && !msync(area, 4 * PAGE, MS_SYNC));
    SHOW_BYTES(resident);
    CHECK(!munlock(area, 4 * PAGE) && !madvise(area, 4 * PAGE, MADV_DONTNEED));
    for (int i = 0; i < 4; i++)
        CHECK(area[i * PAGE] == !(i & 1));
    CHECK(!madvise(area + PAGE, 2 * PAGE, MADV_DONTFORK));
    pid_t child = start_child();
    if (!child)
        _exit(msync(area, PAGE, MS_ASYNC) || !msync(area + 2 * PAGE, PAGE, MS_ASYNC));
    CHECK(!status_of(child));
}

CASE(named_inside_arguments)
{
    uint32_t *word = map(PAGE, RW, MAP_SHARED, -1), copy = 0;
    struct futex_waitv waiter = {.val = 1, .uaddr = (uintptr_t)word, .flags = FUTEX_32};
    *word = 7;
    CHECK(syscall(SYS_futex_waitv, &waiter, 1, 0, NULL, 0) < 0 && errno != EFAULT);
    struct iovec here = {&copy, sizeof copy}, there = {word, sizeof copy};
    NEEDS(process_vm_readv(getpid(), &here, 1, &here, 1, 0) > 0);
    CHECK(process_vm_readv(getpid(), &here, 1, &there, 1, 0) > 0 && copy++ == 7);
    CHECK(process_vm_writev(getpid(), &here, 1, &there, 1, 0) > 0 && *word == 8);
}

CASE(numbers_that_look_like_addresses)
{
    long number = (long)map(PAGE, RW, MAP_SHARED | MAP_32BIT, -1);
    int fd = memfd_create("sparse", 0);
    uint32_t word = (uint32_t)number;
    CHECK(!ftruncate(fd, number) && lseek(fd, 0, SEEK_END) == number);
    CHECK(pwrite(fd, "", 1, number) == 1 && lseek(fd, 0, SEEK_END) == number + 1);
    FAILS(syscall(SYS_futex, &word, FUTEX_WAIT, word, &(struct timespec){0}), ETIMEDOUT);
}

CASE(popped_into)
{
    uint64_t *words = map(PAGE, RW, MAP_SHARED, -1);
    for (int i = 1; i < 4; i++) {
        words[500] = i;
        __asm__ volatile(
            "mov %%rsp, %%rbx; mov %0, %%rsp; popq 8(%%rsp); mov %%rbx, %%rsp" ::"r"(words + 500)
            : "rbx", "memory");
        CHECK(words[502] == (uint64_t)i && !words[501]);
    }
}

static void *give_back(void *argument)
{
    return argument;
}

CASE(as_the_stack_of_a_thread)
{
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(!pthread_attr_init(&attributes));
    CHECK(!pthread_attr_setstack(&attributes, map(32 * PAGE, RW, MAP_SHARED, -1), 32 * PAGE));
    CHECK(!pthread_create(&thread, &attributes, give_back, self) && join(thread) == self);
}
