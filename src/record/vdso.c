#include "record/vdso.h"

#include <gelf.h>

#include "base/strings.h"

#define VSYSCALL_PAGE 0xffffffffff600000

static const struct {
    const char *name;
    unsigned number;
} functions[] = {
    // The first three are in the vsyscall page too, in this order, 1 KB apart.
    {"__vdso_gettimeofday", SYS_gettimeofday},
    {"__vdso_time", SYS_time},
    {"__vdso_getcpu", SYS_getcpu},
    {"__vdso_clock_gettime", SYS_clock_gettime},
    {"__vdso_clock_getres", SYS_clock_getres},
    {"__vdso_getrandom", SYS_getrandom},
};

static void add_symbols(Elf *elf, Elf_Scn *section, size_t names, uint64_t address, struct map *out)
{
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Sym symbol;
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++)
        for (size_t f = 0; f < COUNT_OF(functions); f++)
            if (string_equal(elf_strptr(elf, names, symbol.st_name), functions[f].name))
                map_slot(out, address + symbol.st_value)->number = functions[f].number;
}

void vdso_survey(const void *bytes, size_t size, uint64_t address, struct instrumentation *out)
{
    for (size_t i = 0; i < 3; i++)
        map_slot(&out->vdso, VSYSCALL_PAGE + i * 1024)->number = functions[i].number;
    out->vdso_code = (struct span){address, address + size};
    elf_version(EV_CURRENT);
    Elf *elf = elf_memory((char *)bytes, size);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type == SHT_DYNSYM)
            add_symbols(elf, section, header.sh_link, address, &out->vdso);
    elf_end(elf);
}
