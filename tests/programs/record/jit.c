// Code that is made and changed while the program runs.
#include "cases.h"

typedef uint32_t function(void);

// mov eax, value; ret
static void emit(void *place, uint32_t value)
{
    volatile uint8_t *bytes = place;
    bytes[0] = 0xb8;
    *(volatile uint32_t *)(bytes + 1) = value;
    bytes[5] = 0xc3;
}

static void expect(void *code, uint32_t value)
{
    for (int i = 0; i < 300; i++)
        CHECK(((function *)code)() == value);
    SHOW(value);
}

#define EACH_ROUND(value)                                                                          \
    for (uint32_t round = 0, (value) = random_word(); round < 20; round++, (value) += 0x01010101)

CASE(write_then_execute)
{
    char *page = map(PAGE, RW, MAP_PRIVATE, -1);
    EACH_ROUND(value)
    {
        CHECK(!mprotect(page, PAGE, RW));
        emit(page, value);
        CHECK(!mprotect(page, PAGE, RX));
        expect(page, value);
    }
}

CASE(address_is_used_again)
{
    char *page = map(PAGE, RX, MAP_PRIVATE, -1);
    EACH_ROUND(value)
    {
        char *fresh = map(PAGE, RW, round % 2 ? MAP_PRIVATE : MAP_SHARED, -1);
        emit(fresh, value);
        CHECK(!mprotect(fresh, PAGE, RX));
        CHECK(mremap(fresh, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page) == page);
        expect(page, value);
    }
}

CASE(across_pages)
{
    char *pages = map(2 * PAGE, RWX, MAP_PRIVATE, -1);
    EACH_ROUND(value)
    {
        emit(pages + PAGE - 1 - round % 5, value);
        expect(pages + PAGE - 1 - round % 5, value);
    }
}

CASE(written_by_the_kernel)
{
    char *page = map(PAGE, RWX, MAP_PRIVATE, -1), code[6];
    int ends[2];
    CHECK(!pipe(ends));
    EACH_ROUND(value)
    {
        emit(code, value);
        CHECK(write(ends[1], code, 6) == 6 && read(ends[0], page, 6) == 6);
        expect(page, value);
    }
}

CASE(written_by_another_process)
{
    char *page = map(PAGE, RWX, MAP_SHARED, -1);
    EACH_ROUND(value)
    {
        pid_t child = start_child();
        if (!child) {
            emit(page, value);
            _exit(0);
        }
        CHECK(!status_of(child));
        expect(page, value);
    }
}

CASE(in_a_file_that_is_rewritten)
{
    char code[6];
    int fd = random_file("code", PAGE);
    char *page = mmap(NULL, PAGE, RX, MAP_PRIVATE, open("code", O_RDONLY), 0);
    NEEDS(page != MAP_FAILED);
    EACH_ROUND(value)
    {
        emit(code, value);
        CHECK(pwrite(fd, code, 6, 0) == 6);
        expect(page, value);
    }
}

CASE(call_target_is_patched)
{
    char *page = map(PAGE, RWX, MAP_PRIVATE, -1);
    memcpy(page, (char[]){0xe8, 0, 0, 0, 0, 0xc3}, 6);
    EACH_ROUND(value)
    {
        emit(page + 64 + 16 * round, value);
        *(volatile uint32_t *)(page + 1) = 59 + 16 * round;
        expect(page, value);
    }
}

static void change_next_instruction(char *page)
{
    memcpy(page, (char[]){0x89, 0x35, 1, 0, 0, 0}, 6); // mov [rip + 1], esi
    emit(page + 6, 0);
    memcpy(page + 64, (char[]){0x89, 0x77, 4}, 3); // mov [rdi + 4], esi
    emit(page + 67, 0);
    EACH_ROUND(value)
    {
        for (char *code = page; code <= page + 64; code += 64)
            CHECK(((uint32_t(*)(void *, uint32_t))code)(code, value) == value);
    }
}

CASE(changes_its_next_instruction)
{
    change_next_instruction(map(PAGE, RWX, MAP_PRIVATE, -1));
}

CASE(changes_its_next_instruction_in_a_large_mapping)
{
    change_next_instruction(map(1024 * PAGE, RWX, MAP_PRIVATE, -1));
}

static void *run_loop(void *page)
{
    return (void *)(long)((function *)page)();
}

static volatile char *looping;

static void release_loop(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info, (void)context;
    looping[3] = 0;
}

CASE(loop_is_patched_while_it_runs)
{
    looping = map(PAGE, RWX, MAP_PRIVATE, -1);
    memcpy((char *)looping, (char[]){0xff, 0xc0, 0xeb, 0xfc, 0xc3}, 5); // inc eax; jmp back; ret
    pthread_t thread = start_thread(run_loop, (char *)looping);
    usleep(3000);
    looping[3] = 0;
    SHOW(join(thread));
    looping[3] = (char)0xfc;
    handle(SIGALRM, release_loop, 0);
    alarm_every(3000);
    SHOW(run_loop((char *)looping));
}

__attribute__((noipa, aligned(64))) static uint32_t compiled(void)
{
    return 0x12345678;
}

CASE(own_code_is_patched)
{
    char *page = (char *)((uintptr_t)compiled & -PAGE), code[6];
    int memory = open("/proc/self/mem", O_RDWR);
    expect(compiled, 0x12345678);
    EACH_ROUND(value)
    {
        emit(code, value);
        if (round % 2 || pwrite(memory, code, 6, (off_t)compiled) != 6) {
            CHECK(!mprotect(page, PAGE, RWX));
            emit(compiled, value);
            CHECK(!mprotect(page, PAGE, RX));
        }
        expect(compiled, value);
    }
}

static void fill_in(int number, siginfo_t *info, void *context)
{
    (void)info;
    emit((char *)(REGISTERS(context)[REG_RIP] -= number == SIGTRAP), number);
}

CASE(made_by_a_fault_handler)
{
    char *page = map(PAGE, RWX, MAP_PRIVATE, -1);
    handle(SIGTRAP, fill_in, 0);
    handle(SIGILL, fill_in, 0);
    memset(page, 0xcc, 64);
    expect(page, SIGTRAP);
    memcpy(page, (char[]){0x0f, 0x0b}, 2);
    expect(page, SIGILL);
}

CASE(on_the_stack)
{
    char room[3 * PAGE];
    char *top = (char *)((uintptr_t)(room + 2 * PAGE) & -PAGE);
    NEEDS(!mprotect(top, PAGE, RWX | PROT_GROWSDOWN)); // as when a library asks for that
    EACH_ROUND(value)
    {
        emit(top - PAGE, value);
        expect(top - PAGE, value);
    }
}

CASE(far_apart)
{
    for (uintptr_t i = 1; i <= 40; i++) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS;
        char *page = mmap((void *)(i << 36), PAGE, RWX, flags, -1, 0);
        memcpy(page, (char[]){0x8b, 0x05, 2, 0, 0, 0, 0xc3}, 7); // mov eax, [rip + 2]; ret
        randomise(page + 8, 4);
        expect(page, *(uint32_t *)(page + 8));
    }
}
