// Targets that offer little: modules and a piece of stack, or memory without files.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "support/unit.h"
#include "symbols/elf_module.h"
#include "unwind/unwind.h"

enum {
    SAMPLE_SIZE = 4096,
};

struct piece {
    struct target target;
    uint64_t start;
    uint8_t bytes[SAMPLE_SIZE];
    size_t size;
    bool has_own_memory; // all else is read from this process
};

static size_t read_own_memory(uint64_t address, void *out, size_t size)
{
    SCOPED(close) int fd = open("/proc/self/mem", O_RDONLY);
    ssize_t got = pread(fd, out, size, (off_t)address);
    return MAX(got, 0);
}

static size_t read_piece(struct target *target, uint64_t address, void *out, size_t size)
{
    struct piece *piece = CONTAINER_OF(target, struct piece, target);
    uint64_t offset = address - piece->start;
    if (offset >= piece->size)
        return piece->has_own_memory ? read_own_memory(address, out, size) : 0;
    size = MIN(size, piece->size - offset);
    memcpy(out, piece->bytes + offset, size);
    return size;
}

static void destroy_piece(struct target *target)
{
    free(CONTAINER_OF(target, struct piece, target));
}

static struct piece *piece_create(enum cpu cpu)
{
    static const struct target_ops ops = {.read = read_piece, .destroy = destroy_piece};
    struct piece *piece = xcalloc(1, sizeof *piece);
    piece->target = (struct target){.ops = &ops, .cpu = cpu};
    return piece;
}

static void add_own_module(struct target *target, void *address, const char *name, const char *path)
{
    struct dl_find_object found;
    assert_int_equal(_dl_find_object(address, &found), 0);
    Dl_info info;
    assert_true(dladdr(address, &info));
    vec_push(&target->modules, {.path = path,
                                .name = name,
                                .start = (uintptr_t)info.dli_fbase,
                                .end = (uintptr_t)found.dlfo_link_map->l_ld + 1});
    target_sort(target);
}

__attribute__((noinline)) static struct piece *take_sample(struct registers *registers)
{
    ucontext_t context;
    getcontext(&context);
#ifdef __aarch64__
    struct piece *piece = piece_create(CPU_AARCH64);
    const uint64_t values[] = {context.uc_mcontext.pc, context.uc_mcontext.sp,
                               context.uc_mcontext.regs[A64_FP]};
#else
    struct piece *piece = piece_create(CPU_X86_64);
    const greg_t *saved = context.uc_mcontext.gregs;
    const uint64_t values[] = {saved[REG_RIP], saved[REG_RSP], saved[REG_RBP]};
#endif
    const struct cpu_info *cpu = cpu_info(piece->target.cpu);
    registers_set(registers, cpu->pc, values[0]);
    registers_set(registers, cpu->sp, values[1]);
    registers_set(registers, cpu->fp, values[2]);
    piece->start = (uintptr_t)__builtin_frame_address(0);
    piece->size = read_own_memory(piece->start, piece->bytes, SAMPLE_SIZE);
    return piece;
}

TEST(unwinds_a_sample)
{
    struct registers registers = {0}, outer;
    SCOPED(target_destroy) struct target *target = &take_sample(&registers)->target;
    add_own_module(target, take_sample, "unit", "/proc/self/exe");
    SCOPED(symbols_destroy) struct symbols *symbols = symbols_create(target, NULL);
    SCOPED(unwinder_destroy) struct unwinder *unwinder = unwinder_create(target, symbols);
    struct stack stack = unwind_registers(unwinder, &registers);
    assert_true(stack.count >= 2);
    assert_string_equal(stack.frames[0].function, "take_sample");
    assert_string_equal(stack.frames[1].function, "unwinds_a_sample");
    assert_ptr_equal(unwind_registers(unwinder, &registers).frames, stack.frames);
    uint64_t cfa;
    assert_true(unwind_frame_registers(unwinder, &registers, 1, &outer, &cfa));
    assert_int_equal(outer.value[cpu_info(target->cpu)->fp], (uintptr_t)__builtin_frame_address(0));
    assert_false(unwind_frame_registers(unwinder, &registers, stack.count, &outer, &cfa));
}

static bool keep_symbol(const struct symbol *symbol, void *out)
{
    *(struct symbol *)out = *symbol;
    return false;
}

TEST(reads_a_lost_file_from_memory)
{
    setenv("HINDCAST_DEBUG_DIRS", "", 1);
    unsetenv("DEBUGINFOD_URLS");
    struct piece *piece = piece_create(CPU_X86_64);
    SCOPED(target_destroy) struct target *target = &piece->target;
    piece->has_own_memory = true;
    void *function = dlsym(RTLD_DEFAULT, "getppid");
    add_own_module(target, function, "libc.so.6", "/gone/libc.so.6");
    SCOPED(symbols_destroy) struct symbols *symbols = symbols_create(target, NULL);
    struct symbol found = {0};
    symbols_search(symbols, "LIBC!getpp?d", keep_symbol, &found);
    assert_int_equal(found.address, (uintptr_t)function);
    assert_string_equal(symbols_status(symbols, found.module), "exports");
    SCOPED(free)
    Dwarf_Frame *rules = elf_module_cfi_frame(elf_module_of(symbols, found.module), found.address);
    assert_non_null(rules);
    assert_int_equal(target->notes.count, 1);
    assert_non_null(strstr(target->notes.items[0], "/gone/libc.so.6 is missing"));
}

TEST(walks_32_bit_x86)
{
    enum {
        CODE = 0x400000,
        STACK = CODE + 0x800,
        FIRST = CODE + 0x112,
        SECOND = CODE + 0x212,
        NO_CALL = CODE + 0x312,
    };
    struct piece *piece = piece_create(CPU_X86);
    SCOPED(target_destroy) struct target *target = &piece->target;
    piece->start = CODE;
    piece->size = SAMPLE_SIZE;
    vec_push(&target->modules,
             {.name = "a.exe", .format = MODULE_PE, .start = CODE - 0x1000, .end = STACK});
    const uint8_t call_eax[] = {0xff, 0xd0};
    memcpy(piece->bytes + (FIRST - CODE) - 2, call_eax, 2);
    memcpy(piece->bytes + (SECOND - CODE) - 2, call_eax, 2);
    const uint32_t words[] = {1, 2, 0, FIRST, NO_CALL, 3, SECOND};
    memcpy(piece->bytes + (STACK - CODE), words, sizeof words);
    struct registers registers = {0};
    registers_set(&registers, X86_EIP, CODE + 0x20);
    registers_set(&registers, X86_ESP, STACK);
    registers_set(&registers, X86_EBP, STACK + 8);
    SCOPED(symbols_destroy) struct symbols *symbols = symbols_create(target, NULL);
    SCOPED(unwinder_destroy) struct unwinder *unwinder = unwinder_create(target, symbols);
    struct stack stack = unwind_registers(unwinder, &registers);
    assert_int_equal(stack.count, 3);
    assert_int_equal(stack.frames[1].address, FIRST);
    assert_int_equal(stack.frames[1].trust, TRUST_FRAME_POINTER);
    assert_int_equal(stack.frames[2].address, SECOND);
    assert_int_equal(stack.frames[2].trust, TRUST_SCAN);
    assert_int_equal(stack.end, STACK_END_NO_MEMORY);
}

UNIT_TESTS(unwind_bare_target, cmocka_unit_test(unwinds_a_sample),
           cmocka_unit_test(reads_a_lost_file_from_memory), cmocka_unit_test(walks_32_bit_x86));
