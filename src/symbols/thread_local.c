// Finds a thread's copy of a module's thread-local data, through glibc's table of them. glibc
// publishes the layout that this needs for debuggers, in symbols named _thread_db_*.
#include "symbols/variables_state.h"

enum {
    MOST_MODULES = 4096,
    LINK_MAP_NEXT = 24,
    TABLE_ENTRY_SIZE = 16,
};

static bool take_address(const struct symbol *symbol, void *context)
{
    *(uint64_t *)context = symbol->address;
    return false;
}

static uint64_t address_of(struct symbols *symbols, const char *pattern)
{
    uint64_t address = 0;
    symbols_search(symbols, pattern, take_address, &address);
    return address;
}

static bool module_number(struct symbols *symbols, const struct module *module, uint64_t *out)
{
    struct target *target = symbols_target(symbols);
    uint32_t field[3]; // its size in bits, a count, its offset
    uint64_t description = address_of(symbols, "_thread_db_link_map_l_tls_modid");
    if (!description || symbols_read(symbols, description, field, sizeof field) != sizeof field)
        return false;
    *out = 1;
    if (module->is_main)
        return true;
    uint64_t list = address_of(symbols, "ld*!_r_debug"), entry, bias;
    uint64_t wanted = elf_module_bias(elf_module_of(symbols, module));
    if (!list || !target_read_pointer(target, list + 8, &entry))
        return false;
    for (unsigned i = 0; i < MOST_MODULES && target_read_pointer(target, entry, &bias); i++) {
        if (bias == wanted)
            return target_read_pointer(target, entry + field[2], out) && *out;
        if (!target_read_pointer(target, entry + LINK_MAP_NEXT, &entry))
            break;
    }
    return false;
}

// In split DWARF, gcc gives the address of the variable's initial value instead of its offset.
static bool check_offset(struct symbols *symbols, const struct module *module, uint64_t *offset)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    if (symbols_read(symbols, module->start, &header, sizeof header) != sizeof header)
        return false;
    for (unsigned i = 0; i < header.e_phnum; i++) {
        if (symbols_read(symbols, module->start + header.e_phoff + i * sizeof segment, &segment,
                         sizeof segment) != sizeof segment ||
            segment.p_type != PT_TLS)
            continue;
        if (*offset >= segment.p_memsz)
            *offset -= segment.p_vaddr;
        return *offset < segment.p_memsz;
    }
    return false;
}

bool thread_local_address(struct symbols *symbols, const struct thread *thread,
                          const struct module *module, uint64_t offset, uint64_t *out)
{
    struct target *target = symbols_target(symbols);
    bool is_x64 = target->cpu == CPU_X86_64;
    unsigned base = is_x64 ? X64_FS_BASE : A64_TPIDR;
    uint64_t number, table, length, block;
    if (!thread || (!is_x64 && target->cpu != CPU_AARCH64) ||
        !registers_known(&thread->registers, base) || !module_number(symbols, module, &number) ||
        !check_offset(symbols, module, &offset) ||
        !target_read_pointer(target, thread->registers.value[base] + (is_x64 ? 8 : 0), &table) ||
        !target_read_pointer(target, table - TABLE_ENTRY_SIZE, &length) || number > length ||
        !target_read_pointer(target, table + number * TABLE_ENTRY_SIZE, &block))
        return false;
    *out = block + offset;
    return block && block != UINT64_MAX; // else the thread has not used it yet
}
