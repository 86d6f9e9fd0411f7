/* Inputs that bypass or use the kernel: rdtsc(p), rdrand, rdseed, rdpid, cpuid, vDSO clocks,
 * getrandom, sched_getcpu. Exit 13. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

int main(void)
{
    static const clockid_t clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE,
                                       CLOCK_BOOTTIME, CLOCK_THREAD_CPUTIME_ID};
    unsigned a, b = 0, c = 0, d, aux, cpus = 0;
    unsigned long v;
    unsigned char ok;
    struct timespec ts;
    struct timeval tv;

    printf("rdtsc=%llu\n", __rdtsc());
    v = __rdtscp(&aux);
    printf("rdtscp=%lu aux=%u\n", v, aux);
    __get_cpuid(1, &a, &b, &c, &d);
    printf("cpuid apic=%u\n", b >> 24);
    if (c & bit_RDRND) {
        __asm__ volatile("rdrand %0; setc %1" : "=r"(v), "=q"(ok));
        printf("rdrand=%016lx cf=%d\n", v, ok);
    }
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d))
        b = c = 0;
    if (b & bit_RDSEED) {
        __asm__ volatile("rdseed %0; setc %1" : "=r"(v), "=q"(ok));
        printf("rdseed=%016lx cf=%d\n", v, ok);
    }
    if (c & bit_RDPID) {
        __asm__ volatile("rdpid %0" : "=r"(v));
        printf("rdpid=%lu\n", v);
    }
    if (getrandom(&v, sizeof v, 0) != sizeof v)
        return 1;
    printf("getrandom=%016lx\n", v);
    memcpy(&v, (void *)getauxval(AT_RANDOM), sizeof v);
    printf("AT_RANDOM=%016lx\n", v);
    for (unsigned i = 0; i < sizeof clocks / sizeof *clocks; i++) {
        if (clock_gettime(clocks[i], &ts))
            return 1;
        printf("clock %d=%ld.%09ld\n", clocks[i], ts.tv_sec, ts.tv_nsec);
    }
    gettimeofday(&tv, NULL);
    printf("gettimeofday=%ld.%06ld time=%ld pid=%d\n", tv.tv_sec, tv.tv_usec, time(NULL), getpid());
    cpu_set_t allowed,
        one; /* glibc 2.35+ reads the CPU from the rseq area, which the kernel writes */
    if (sched_getaffinity(0, sizeof allowed, &allowed))
        return 1;
    for (int i = 0; i < CPU_SETSIZE && cpus < 4; i++) {
        if (!CPU_ISSET(i, &allowed))
            continue;
        CPU_ZERO(&one);
        CPU_SET(i, &one);
        cpus++;
        if (!sched_setaffinity(0, sizeof one, &one))
            printf("moved to %d, sched_getcpu=%d\n", i, sched_getcpu());
    }
    return 13;
}
