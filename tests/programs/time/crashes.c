// Crashes long after its mistake. usage: crashes KIND
// The line that is to blame for each kind is marked "culprit: KIND".
#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// NOLINTBEGIN(clang-analyzer-*,bugprone-*,cert-*): every mistake here is meant

#define KEEP __attribute__((noinline, noclone))

struct account {
    long *balance;
    void (*notify)(long amount);
    long number;
};

static volatile uint64_t sink;
static long funds = 100;
static const char *volatile long_name =
    "a name that is much too long for the place it is copied to";
static volatile size_t twelve = 12;
struct account *accounts[4];

KEEP static void pass_time(void)
{
    for (int i = 0; i < 300000; i++)
        sink = sink * 31 + i;
}

KEEP static void note(long amount)
{
    sink += amount;
}

KEEP static struct account *open_account(void)
{
    struct account *account = malloc(sizeof *account);
    *account = (struct account){&funds, note, 1};
    return account;
}

KEEP static long balance_of(const struct account *account)
{
    return *account->balance;
}

KEEP static void overflow(void)
{
    char *name = malloc(16);
    accounts[0] = open_account();
    strcpy(name, long_name); // culprit: overflow
    sink += name[0];
    pass_time();
    sink += balance_of(accounts[0]);
}

KEEP static void overflow_in_loop(void)
{
    volatile int *scores = malloc(4 * sizeof *scores);
    accounts[0] = open_account();
    for (size_t i = 0; i < twelve; i++)
        scores[i] = (int)i + 1000; // culprit: overflow_in_loop
    pass_time();
    accounts[0]->notify(1);
    sink++;
}

KEEP static void overflow_by_kernel(void)
{
    int ends[2];
    char *line = malloc(16);
    accounts[0] = open_account();
    if (pipe(ends) || write(ends[1], long_name, 48) != 48)
        return;
    sink += read(ends[0], line, 4 * twelve); // culprit: overflow_by_kernel
    pass_time();
    sink += balance_of(accounts[0]);
}

KEEP static void close_account(struct account *account)
{
    free(account); // culprit: freed reused double_free
    sink++;
}

KEEP static void freed(void)
{
    accounts[0] = open_account();
    close_account(accounts[0]);
    pass_time();
    sink += balance_of(accounts[0]);
}

KEEP static void reused(void)
{
    accounts[0] = open_account();
    close_account(accounts[0]);
    char *text = malloc(sizeof(struct account));
    memset(text, 'x', 2 * twelve);
    accounts[1] = (struct account *)text;
    pass_time();
    accounts[0]->notify(1);
    sink++;
}

KEEP static void double_free(void)
{
    accounts[0] = open_account();
    close_account(accounts[0]);
    pass_time();
    free(accounts[0]);
    sink++;
}

KEEP static void broken_header(void)
{
    char *first = malloc(24);
    accounts[0] = open_account();
    memset(first, 'x', 2 * twelve + 8); // culprit: broken_header
    accounts[1] = (struct account *)first;
    pass_time();
    free(accounts[0]);
    sink++;
}

KEEP static void copy_name(char *to)
{
    strcpy(to, long_name); // culprit: smash
    sink++;
}

KEEP static void smash(void)
{
    char name[8];
    copy_name(name);
    pass_time();
    sink += name[0];
}

KEEP static struct account *find_account(long number)
{
    for (size_t i = 0; i < 4; i++)
        if (accounts[i] && accounts[i]->number == number)
            return accounts[i];
    return NULL; // culprit: null null_in_register
}

static struct {
    long spare;
    struct account *payee;
} order, copy_of_order;

KEEP static void null(void)
{
    accounts[0] = open_account();
    order.payee = find_account((long)twelve);
    pass_time();
    memcpy(&copy_of_order, &order, twelve + 4);
    pass_time();
    sink += balance_of(copy_of_order.payee);
}

KEEP static void null_in_register(void)
{
    accounts[0] = open_account();
    struct account *payee = find_account((long)twelve);
    for (long i = 0; i < 1000000; i++)
        note(balance_of(accounts[0]));
    sink += payee->number;
}

static long *volatile shared = &funds;
static volatile int stage;

KEEP static void *withdraw(void *unused)
{
    while (stage != 1)
        usleep(100);
    shared = NULL; // culprit: race
    stage = 2;
    return unused;
}

KEEP static void race(void)
{
    pthread_t other;
    pthread_create(&other, NULL, withdraw, NULL);
    if (shared) {
        stage = 1;
        while (stage != 2)
            usleep(100);
        sink += *shared;
    }
}

KEEP static void *hand_over(void *unused)
{
    shared = NULL; // culprit: handed_over
    return unused;
}

KEEP static void handed_over(void)
{
    pthread_t other;
    pthread_create(&other, NULL, hand_over, NULL);
    pthread_join(other, NULL);
    sink += *shared;
}

static volatile long parts = 4;

KEEP static void divide(void)
{
    parts = 0; // culprit: divide
    pass_time();
    sink += funds / parts;
}

KEEP static void assertion(void)
{
    parts = -1; // culprit: assertion
    pass_time();
    assert(parts > 0);
}

static void on_fault(int number)
{
    signal(number, SIG_DFL);
    abort();
}

KEEP static void handled(void)
{
    signal(SIGSEGV, on_fault);
    shared = NULL; // culprit: handled
    pass_time();
    sink += *shared;
}

// NOLINTEND(clang-analyzer-*,bugprone-*,cert-*)

int main(int argc, char **argv)
{
#define KIND(name)                                                                                 \
    {                                                                                              \
#name, name                                                                                \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } kinds[] = {KIND(overflow),
                 KIND(overflow_in_loop),
                 KIND(overflow_by_kernel),
                 KIND(freed),
                 KIND(reused),
                 KIND(double_free),
                 KIND(broken_header),
                 KIND(smash),
                 KIND(null),
                 KIND(null_in_register),
                 KIND(race),
                 KIND(handed_over),
                 KIND(divide),
                 KIND(assertion),
                 KIND(handled)};
    for (size_t i = 0; argc == 2 && i < sizeof kinds / sizeof *kinds; i++)
        if (!strcmp(argv[1], kinds[i].name))
            kinds[i].run();
    return 2;
}
