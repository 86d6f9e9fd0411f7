// Visits a library now and then, with a heap that does not compress, and at last crashes there.
// Built twice: with LIBRARY as that library.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hindcast/record.h"

struct account {
    char name[8];
    long *balance;
};

long ledger_add(long amount);
void ledger_rename(struct account *account, const char *name);
long ledger_read(const struct account *account);

#ifdef LIBRARY
long total;

long ledger_add(long amount)
{
    return total += amount;
}

void ledger_rename(struct account *account, const char *name)
{
    memcpy(account, name, strlen(name) + 1);
}

long ledger_read(const struct account *account)
{
    return *account->balance;
}
#else
enum {
    HEAP_WORDS = 1 << 20
};

static long balance;
struct account account = {"a", &balance};
int *heap;

int main(void)
{
    heap = malloc(HEAP_WORDS * sizeof *heap);
    for (int i = 0; i < HEAP_WORDS; i++)
        heap[i] = (int)random();
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[64]; fgets(line, sizeof line, stdin); puts("done")) {
        if (!strcmp(line, "spoil\n")) {
            account.balance = (long *)0x4141;
            continue;
        }
        heap[HEAP_WORDS / 2] = atoi(line);
        hindcast_record_start();
        hindcast_record_mark(line);
        if (!strcmp(line, "rename\n"))
            ledger_rename(&account, "far-too-long");
        else if (!strcmp(line, "read\n"))
            balance = ledger_read(&account);
        else
            balance = ledger_add(heap[HEAP_WORDS / 2]);
        hindcast_record_stop();
    }
    return 0;
}
#endif
