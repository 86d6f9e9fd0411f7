// Threads: their starts, ends and ways of waiting.
#include "cases.h"

#include <linux/futex.h>
#include <sched.h>
#include <semaphore.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static volatile unsigned long trail, total;
static atomic_int ready;
static int ends[2];

static void run_four(void *(*function)(void *))
{
    pthread_t threads[4];
    for (long i = 0; i < 4; i++)
        threads[i] = start_thread(function, (void *)i);
    for (int i = 0; i < 4; i++)
        join(threads[i]);
    SHOW(trail);
}

static void *contend(void *id)
{
    for (int i = 0; i < 300; i++) {
        CHECK(!pthread_mutex_lock(&mutex));
        unsigned long before = total;
        trail = trail * 5 + (long)id;
        if (i % 7 == 0)
            sched_yield();
        total = before + 1;
        CHECK(!pthread_mutex_unlock(&mutex));
    }
    return NULL;
}

static void make_mutex(int protocol, int robustness)
{
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setprotocol(&kind, protocol);
    pthread_mutexattr_setrobust(&kind, robustness);
    NEEDS(!pthread_mutex_init(&mutex, &kind));
}

CASE(mutexes)
{
    for (unsigned long kind = 0; kind < 4; kind++) {
        make_mutex(kind & 1 ? PTHREAD_PRIO_INHERIT : PTHREAD_PRIO_NONE, kind > 1);
        run_four(contend);
        CHECK(total == 1200 * (kind + 1));
    }
}

static void *die_holding(void *linger)
{
    CHECK(!pthread_mutex_lock(&mutex));
    ready = 1;
    usleep((long)linger);
    return NULL;
}

CASE(owner_dies)
{
    for (long kind = 0; kind < 4; kind++) {
        make_mutex(kind & 1 ? PTHREAD_PRIO_INHERIT : PTHREAD_PRIO_NONE, PTHREAD_MUTEX_ROBUST);
        ready = 0;
        pthread_t owner = start_thread(die_holding, (void *)(kind / 2 * 5000));
        while (!ready)
            trail++;
        CHECK(pthread_mutex_lock(&mutex) == EOWNERDEAD && !pthread_mutex_consistent(&mutex));
        CHECK(!pthread_mutex_unlock(&mutex));
        join(owner);
        SHOW_BYTES(mutex);
    }
}

static void *take_turns(void *id)
{
    for (int i = 0; i < 50; i++) {
        pthread_mutex_lock(&mutex);
        while (total % 4 != (unsigned long)id) {
            trail = trail * 5 + (long)id;
            pthread_cond_wait(&changed, &mutex);
        }
        total++;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&mutex);
    }
    return NULL;
}

CASE(conditions)
{
    run_four(take_turns);
    make_mutex(PTHREAD_PRIO_INHERIT, 0);
    run_four(take_turns);
    CHECK(total == 400);
}

static pthread_barrier_t barrier;
static pthread_spinlock_t spinlock;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;

static void *use_other_locks(void *id)
{
    for (int i = 0; i < 10; i++) {
        pthread_barrier_wait(&barrier);
        (i + (long)id) % 2 ? pthread_rwlock_rdlock(&rwlock) : pthread_rwlock_wrlock(&rwlock);
        pthread_spin_lock(&spinlock);
        for (int j = 0; j < 20000; j++)
            trail = trail * 5 + (long)id;
        pthread_spin_unlock(&spinlock);
        pthread_rwlock_unlock(&rwlock);
    }
    return NULL;
}

CASE(barriers_and_spin_locks)
{
    pthread_barrier_init(&barrier, NULL, 4);
    pthread_spin_init(&spinlock, 0);
    run_four(use_other_locks);
}

CASE(futex_operations)
{
    uint32_t first = 0, second = 5;
    CHECK(
        !syscall(SYS_futex, &first, FUTEX_WAKE_OP, 1, 1, &second, FUTEX_OP(FUTEX_OP_ADD, 2, 0, 0)));
    CHECK(second == 7 && !syscall(SYS_futex, &first, FUTEX_LOCK_PI, 0, NULL));
    CHECK(first == (uint32_t)gettid() && !syscall(SYS_futex, &first, FUTEX_UNLOCK_PI) && !first);
    FAILS(syscall(SYS_futex, &first, FUTEX_WAIT, 0, &(struct timespec){0, 1000}), ETIMEDOUT);
}

static void cleaned(void *unused)
{
    (void)unused;
    total++;
}

static void *await_cancellation(void *how)
{
    char byte;
    pthread_cleanup_push(cleaned, NULL);
    if (!how) // NOLINTNEXTLINE(cert-pos47-c)
        pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    ready++;
    for (;; trail++) {
        if (how == (void *)1)
            CHECK(read(ends[0], &byte, 1));
        else if (how == (void *)2)
            sleep(100);
        else if (how)
            pthread_testcancel();
    }
    pthread_cleanup_pop(0);
}

CASE(cancellation)
{
    CHECK(!pipe(ends));
    for (long how = 0; how < 4; how++) {
        pthread_t thread = start_thread(await_cancellation, (void *)how);
        while (ready <= how)
            usleep(500);
        CHECK(!pthread_cancel(thread) && join(thread) == PTHREAD_CANCELED);
        SHOW(trail);
    }
    CHECK(total == 4);
}

static __thread long own = 7;

static void *brief(void *id)
{
    own += (long)id;
    trail = trail * 3 + own + gettid();
    ready++;
    return NULL;
}

CASE(many_short_threads)
{
    for (long i = 0; i < 400; i++)
        CHECK(!pthread_detach(start_thread(brief, (void *)i)));
    while (ready < 400)
        sched_yield();
    SHOW(trail);
}

static void *outlive(void *first)
{
    join((pthread_t)first);
    char *page = map(PAGE, PROT_READ, MAP_PRIVATE, open(self, O_RDONLY));
    CHECK(page[1] == 'E');
    printf("%.3f\n", strtod("1e3", NULL) / (double)(random_word() % 99 + 1));
    return NULL;
}

CASE(first_thread_leaves_first)
{
    start_thread(outlive, (void *)pthread_self());
    pthread_exit(NULL);
}

static void *chatter(void *id)
{
    for (;; total++)
        dprintf(1 + (long)id % 2, "%ld %lu\n", (long)id, total);
    return NULL;
}

static void start_chatter(void)
{
    for (long i = 0; i < 3; i++)
        start_thread(chatter, (void *)i);
    while (total < 200)
        trail++;
}

CASE(exit_while_others_write)
{
    start_chatter();
    _exit(0);
}

CASE(ends_by_crash_while_others_write)
{
    start_chatter();
    __builtin_trap();
}

CASE(exec_while_others_write)
{
    start_chatter();
    execlp("true", "true", NULL);
    CHECK(false);
}

static volatile char line[64 * PAGE];

static void *scribble(void *unused)
{
    for (unsigned i = 0; !ready; i++)
        line[i * 61 % sizeof line] = (char)('a' + i % 23);
    return unused;
}

CASE(buffer_changes_while_it_is_written)
{
    pthread_t thread = start_thread(scribble, NULL);
    for (int i = 0; i < 10; i++)
        CHECK(write(1, (char *)line, sizeof line) > 0);
    ready = 1;
    join(thread);
}

static void *read_line(void *unused)
{
    CHECK(read(ends[0], (char *)line, 8) == 8);
    return unused;
}

CASE(spin_on_a_buffer_that_the_kernel_fills)
{
    CHECK(!pipe(ends));
    pthread_t thread = start_thread(read_line, NULL);
    usleep(1000);
    CHECK(write(ends[1], "12345678", 8) == 8);
    while (!line[7])
        trail++;
    join(thread);
    SHOW(trail);
}

CASE(identity_changes_reach_every_thread)
{
    char name[16];
    CHECK(!pipe(ends));
    pthread_t thread = start_thread(read_line, NULL);
    CHECK(!setgid(getgid()) && !pthread_setname_np(thread, "reader"));
    CHECK(!pthread_getname_np(thread, name, sizeof name) && !strcmp(name, "reader"));
}

static int bare_thread(void *word)
{
    for (int i = 0; i < 100000; i++)
        total++;
    return *(volatile int *)word == 0;
}

CASE(bare_clone)
{
    static volatile int word;
    int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    char *stack = map(16 * PAGE, RW, MAP_PRIVATE | MAP_STACK | MAP_GROWSDOWN, -1);
    CHECK(clone(bare_thread, stack + 16 * PAGE, flags, (void *)&word, &word, NULL, &word) > 0);
    while (word)
        trail++;
    CHECK(total == 100000);
    SHOW(trail);
}

static void *gather_round(void *unused)
{
    pthread_barrier_wait(&barrier);
    trail = trail * 3 + gettid();
    return unused;
}

CASE(hundreds_at_once)
{
    pthread_t threads[300];
    pthread_barrier_init(&barrier, NULL, 300);
    for (int i = 0; i < 300; i++)
        threads[i] = start_thread(gather_round, NULL);
    for (int i = 0; i < 300; i++)
        join(threads[i]);
    SHOW(trail);
}

static void *await_signals(void *set)
{
    int number;
    for (int i = 0; i < 3; i++, ready++)
        CHECK(!sigwait(set, &number) && printf("%d\n", number));
    return NULL;
}

CASE(one_thread_takes_every_signal)
{
    static const int numbers[] = {SIGTERM, SIGUSR1, SIGTRAP};
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    pthread_t thread = start_thread(await_signals, &all);
    for (int i = 0; i < 3; i++) {
        usleep(2000);
        kill(getpid(), numbers[i]);
        while (ready <= i)
            trail++;
    }
    join(thread);
}
