// Prints when it began to run, on the monotonic clock in ns.
#include <stdio.h>
#include <time.h>

int main(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("began %lld\n", now.tv_sec * 1000000000LL + now.tv_nsec);
    return 0;
}
