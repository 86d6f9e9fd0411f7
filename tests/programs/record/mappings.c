// Changes to the address space, and files that change under a mapping.
#include "cases.h"

#include <dlfcn.h>
#include <malloc.h>
#include <sys/auxv.h>
#include <sys/personality.h>
#include <sys/stat.h>
#include <sys/uio.h>

enum {
    LARGE = 5 << 20
};

static sigjmp_buf out;

static void escape(int number, siginfo_t *info, void *context)
{
    (void)info, (void)context;
    siglongjmp(out, number);
}

static int signal_from_reading(const volatile char *address)
{
    handle(SIGSEGV, escape, 0);
    handle(SIGBUS, escape, 0);
    int number = sigsetjmp(out, 1);
    if (!number)
        SHOW(*address);
    return number;
}

CASE(remapping)
{
    char *area = map(4 * PAGE, RW, MAP_PRIVATE, -1), *place = map(64 * PAGE, 0, MAP_PRIVATE, -1);
    randomise(area, 4 * PAGE);
    char first = area[0];
    area = mremap(area, 4 * PAGE, 4000 * PAGE, MREMAP_MAYMOVE);
    CHECK(area[0] == first && !area[3999 * PAGE] && mremap(area, 4000 * PAGE, PAGE, 0) == area);
    CHECK(signal_from_reading(area + PAGE) == SIGSEGV);
    CHECK(mremap(area, PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
    char *moved = mremap(place, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
    CHECK(moved[0] == first && !place[0]);
    show_bytes("moved", moved, PAGE);
}

CASE(remapping_a_file)
{
    close(random_file("data", LARGE));
    int fd = open("data", O_RDONLY);
    for (int flags = MAP_SHARED; flags <= MAP_PRIVATE; flags++) {
        char *area = mremap(map(PAGE, PROT_READ, flags, fd), PAGE, 300 * PAGE, MREMAP_MAYMOVE);
        show_bytes("last", area + 299 * PAGE, PAGE);
    }
}

CASE(advice)
{
    close(random_file("data", LARGE));
    char *area = map(4 * PAGE, RW, MAP_PRIVATE, -1);
    char *file = map(LARGE, RW, MAP_PRIVATE, open("data", O_RDONLY)), first = file[0];
    char *shared = map(2 * PAGE, RW, MAP_SHARED, -1);
    unsigned char resident[4];
    randomise(area, 4 * PAGE);
    file[0]++;
    shared[0] = shared[PAGE] = 1;
    CHECK(!madvise(area, PAGE, MADV_DONTNEED) && !madvise(area + PAGE, PAGE, MADV_FREE));
    CHECK(!madvise(file, PAGE, MADV_DONTNEED) && file[0] == first);
    CHECK(!madvise(shared, PAGE, MADV_DONTNEED) && !madvise(shared + PAGE, PAGE, MADV_REMOVE));
    CHECK(shared[0] == 1 && !shared[PAGE] && !mincore(area, 4 * PAGE, resident) && !area[0]);
    SHOW_BYTES(resident);
    show_bytes("area", area, 4 * PAGE);
}

CASE(program_break)
{
    char *start = sbrk(3 * PAGE);
    randomise(start, 3 * PAGE);
    CHECK(!brk(start + 100) && !brk(start + 3 * PAGE));
    show_bytes("heap", start, 3 * PAGE);
    mallopt(M_MMAP_MAX, 0);
    char *large = malloc(1 << 30);
    CHECK(large);
    *(volatile char *)(large + (1 << 29)) = 1;
    free(large);
}

CASE(unusual_places)
{
    char *huge = map(1UL << 40, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, -1);
    CHECK(!mprotect(huge + (1UL << 39), PAGE, RW));
    randomise(huge + (1UL << 39), 8);
    char *low = map(1 << 20, RW, MAP_PRIVATE | MAP_32BIT, -1);
    SHOW(low + low[5]);
    for (uintptr_t address = 1 << 28; address < 1UL << 46; address *= 2) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
        char *page = mmap((void *)address, PAGE, RW, flags, -1, 0);
        CHECK(page == (char *)address || errno == EEXIST);
    }
    CHECK(!munmap(huge, 1UL << 40));
    char *zeroes = map(PAGE, RW, MAP_PRIVATE, open("/dev/zero", O_RDONLY));
    CHECK(!zeroes[9]++);
}

CASE(growing_down)
{
    char *place = map(2048 * PAGE, PROT_NONE, MAP_PRIVATE, -1), *top = place + 2047 * PAGE;
    CHECK(!munmap(place, 2048 * PAGE));
    CHECK(mmap(top, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_GROWSDOWN, -1, 0) ==
          top);
    for (int i = 1; i < 100; i++)
        ((volatile char *)top)[-i * PAGE] = (char)i;
    show_bytes("stack", top - 99 * PAGE, 100 * PAGE);
}

CASE(many_mappings)
{
    char *area = map(4000 * PAGE, RW, MAP_PRIVATE, -1);
    for (int i = 0; i < 4000; i += 2)
        CHECK(!mprotect(area + i * PAGE, PAGE, PROT_READ));
    CHECK(!munmap(area + 3000 * PAGE, PAGE));
    FAILS(mprotect(area, 4000 * PAGE, RWX), ENOMEM); // after changing the part before the hole
    area[0] = (char)0xc3;
    ((void (*)(void))area)();
}

CASE(libraries)
{
    for (int i = 0; i < 6; i++) {
        void *library = dlopen(i % 2 ? "libresolv.so.2" : "libz.so.1", RTLD_LAZY);
        NEEDS(library);
        unsigned long (*function)(const void *, const void *, int) =
            dlsym(library, i % 2 ? "ns_get32" : "crc32");
        uint64_t word = random_word();
        SHOW(function(i % 2 ? &word : NULL, &word, sizeof word));
        CHECK(!dlclose(library));
    }
}

CASE(past_the_end_of_a_file)
{
    close(random_file("data", LARGE + 10));
    char *area = map(LARGE + 2 * PAGE, PROT_READ, MAP_PRIVATE, open("data", O_RDONLY));
    CHECK(!area[LARGE + 10] && signal_from_reading(area + LARGE + PAGE) == SIGBUS);
}

// A file that is mapped privately through a descriptor that cannot write.
static volatile char *map_quiet_file(size_t size)
{
    int fd = open("data", O_RDONLY);
    char *area = map(size, RW, MAP_PRIVATE, fd);
    close(fd);
    area[0] = 'p';
    show_bytes("before", area + PAGE, PAGE);
    return area;
}

static void change_file(int fd)
{
    CHECK(pwrite(fd, "changed", 7, 0) == 7 && pwrite(fd, "changed", 7, PAGE) == 7);
}

static void expect_change(volatile char *area)
{
    CHECK(area[0] == 'p' && !memcmp((char *)area + PAGE, "changed", 7));
    show_bytes("after", (char *)area, 3 * PAGE);
}

CASE(changed_through_an_older_descriptor)
{
    int fd = random_file("data", LARGE);
    volatile char *area = map_quiet_file(LARGE);
    change_file(fd);
    expect_change(area);
}

CASE(changed_through_a_newer_descriptor)
{
    close(random_file("data", LARGE));
    volatile char *area = map_quiet_file(LARGE);
    CHECK(!rename("data", "renamed"));
    change_file(open("renamed", O_WRONLY));
    expect_change(area);
}

CASE(changed_through_a_shared_mapping)
{
    int fd = random_file("data", LARGE);
    char *shared = map(LARGE, RW, MAP_SHARED, fd);
    close(fd);
    volatile char *area = map_quiet_file(LARGE);
    memcpy(shared + PAGE, "changed", 8);
    expect_change(area);
}

CASE(changed_by_a_child)
{
    close(random_file("data", LARGE));
    volatile char *area = map_quiet_file(LARGE);
    pid_t child = start_child();
    if (!child) {
        change_file(open("data", O_WRONLY));
        _exit(0);
    }
    CHECK(!status_of(child));
    expect_change(area);
}

CASE(changed_while_it_is_polled)
{
    close(random_file("data", 1 << 20));
    volatile char *area = map_quiet_file(1 << 20);
    unsigned long polls = 0;
    pid_t child = start_child();
    if (!child) {
        usleep(20000);
        change_file(open("data", O_WRONLY));
        _exit(0);
    }
    while (*(volatile int *)(area + PAGE + 3) != *(const int *)"nged")
        polls++;
    SHOW(polls);
    CHECK(!status_of(child));
}

CASE(truncated_and_grown)
{
    close(random_file("data", LARGE));
    volatile char *area = map_quiet_file(LARGE);
    CHECK(!truncate("data", PAGE + 1) && !area[PAGE + 1]);
    CHECK(signal_from_reading(area + 2 * PAGE) == SIGBUS);
    CHECK(!truncate("data", LARGE) && !area[2 * PAGE]);
}

CASE(rewritten_and_mapped_again)
{
    for (int i = 0; i < 4; i++) {
        close(random_file("data", 5 << 20));
        CHECK(!chmod("data", 0700));
        int fd = open("data", O_RDONLY);
        char *area = map(5 << 20, PROT_READ, MAP_PRIVATE, fd);
        show_bytes("content", area, PAGE);
        CHECK(!munmap(area, 5 << 20) && !close(fd));
    }
}

CASE(written_by_way_of_the_kernel)
{
    static volatile uint64_t target;
    uint64_t word = random_word();
    int fd = open("/proc/self/mem", O_RDWR);
    NEEDS(pwrite(fd, &word, 8, (off_t)&target) == 8);
    CHECK(target == word++);
    CHECK(lseek(fd, (off_t)&target, SEEK_SET) > 0 && write(fd, &word, 8) == 8 && target == word++);
    struct iovec from = {&word, 8}, to = {(void *)&target, 8};
    CHECK(process_vm_writev(getpid(), &from, 1, &to, 1, 0) == 8 && target == word);
    SHOW(target);
}

CASE(free_advice_is_for_anonymous_memory)
{
    char *file = map(PAGE, RW, MAP_PRIVATE, open(self, O_RDONLY));
    file[0] = 5;
    FAILS(madvise(file, PAGE, MADV_FREE), EINVAL);
    CHECK(file[0] == 5);
}

static long descend(int depth)
{
    volatile char frame[1 << 20];
    frame[0] = (char)depth;
    return depth ? descend(depth - 1) + frame[0] : 0;
}

// The room below the stack is random, and only 128 MB of it are certain.
CASE(stack_limit_is_raised)
{
    struct rlimit limit;
    CHECK(!getrlimit(RLIMIT_STACK, &limit));
    limit.rlim_cur = 512 << 20;
    NEEDS(!setrlimit(RLIMIT_STACK, &limit));
    SHOW(descend((uintptr_t)&limit - getauxval(AT_BASE) > 200 << 20 ? 150 : 100));
}

CASE(reading_implies_running)
{
    NEEDS(personality(READ_IMPLIES_EXEC) >= 0);
    volatile unsigned char *page = map(PAGE, RW, MAP_PRIVATE, -1);
    page[0] = 0xc3; // ret
    ((void (*)(void))page)();
    CHECK(!mprotect((void *)page, PAGE, PROT_READ));
    ((void (*)(void))page)();
}

CASE(vdso_is_unmapped)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[PAGE] = "", *dash;
    while (!strstr(line, "[vdso]"))
        NEEDS(fgets(line, sizeof line, maps));
    uintptr_t start = strtoul(line, &dash, 16), end = strtoul(dash + 1, NULL, 16);
    NEEDS(!munmap((void *)start, end - start)); // it may be sealed
    for (int i = 0; i < 5; i++)
        usleep(2000);
}
