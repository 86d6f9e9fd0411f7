#include "unwind/windows_start.h"

#include <string.h>

#include "base/cursor.h"

enum {
    LARGEST_FIRST_FRAME = 256,
    STACK_TAIL_SIZE = 4096, // what lies above the first frame is less than this
};

static bool points_into(const struct module *module, const uint8_t *words, size_t size)
{
    for (struct cursor c = cursor_over(words, size); cursor_left(&c) >= 8;)
        if (cursor_le64(&c) - module->start < module->end - module->start)
            return true;
    return false;
}

bool windows_is_first_frame(struct target *target, const struct walk_frame *frame)
{
    static const uint8_t zeroes[32];
    const struct cpu_info *cpu = cpu_info(target->cpu);
    const uint64_t *value = frame->registers.value;
    const struct module *module = target_module_at(target, value[cpu->pc]);
    if (target->os != OS_WINDOWS || frame->interrupted || !module ||
        (strcasecmp(module->name, "ntdll.dll") && strcasecmp(module->name, "kernel32.dll")))
        return false;
    uint8_t rest[STACK_TAIL_SIZE];
    if (target->cpu ==
        CPU_X86_64) { // it lies at the very end of the stack, and every other has it above
        size_t size = target_read_some(target, value[X64_RSP], rest, sizeof rest);
        return strcasecmp(module->name, "ntdll.dll") == 0 && size < sizeof rest &&
               size >= sizeof zeroes && memcmp(rest, zeroes, sizeof zeroes) == 0 &&
               !points_into(module, rest, size);
    }
    // Its saved frame pointer and return address are both zero.
    size_t size = 2 * cpu->pointer_size;
    return registers_known(&frame->registers, cpu->fp) &&
           value[cpu->fp] - value[cpu->sp] < LARGEST_FIRST_FRAME &&
           target_read(target, value[cpu->fp], rest, size) && memcmp(rest, zeroes, size) == 0;
}
