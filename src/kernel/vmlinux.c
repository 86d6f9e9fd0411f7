#include "kernel/vmlinux.h"

#include <fcntl.h>

#include "base/strings.h"
#include "format/core_notes.h"
#include "symbols/elf_expand.h"

static void read_symbols(struct vmlinux *vmlinux)
{
    Elf *elf = vmlinux->file->elf;
    Elf_Scn *section = elf_file_section(vmlinux->file, ".symtab");
    Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
    GElf_Shdr table, home;
    GElf_Sym symbol;
    if (!data || !gelf_getshdr(section, &table))
        return;
    for (int i = 0; gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(elf, table.sh_link, symbol.st_name);
        if (!name || !*name || *name == '$' || string_starts(name, "__efistub_") ||
            !symbol.st_shndx || !gelf_getshdr(elf_getscn(elf, symbol.st_shndx), &home) ||
            !(home.sh_flags & SHF_ALLOC))
            continue;
        vec_push(&vmlinux->symbols, {symbol.st_value, name, (home.sh_flags & SHF_EXECINSTR) != 0});
    }
}

struct error *vmlinux_open(const char *path, struct vmlinux **out)
{
    static const char remedy[] = "give the ELF file named vmlinux that the kernel's build left, "
                                 "not an Image or vmlinuz";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_remedy(error_errno("--vmlinux %s", path), remedy);
    SCOPED(vmlinux_destroy) struct vmlinux *vmlinux = xcalloc(1, sizeof *vmlinux);
    if (!(vmlinux->file = elf_file_from_fd(fd)))
        return error_remedy(error_new("--vmlinux %s: not an ELF file", path), remedy);
    read_symbols(vmlinux);
    *out = TAKE(vmlinux);
    return NULL;
}

void vmlinux_destroy(struct vmlinux *vmlinux)
{
    if (!vmlinux)
        return;
    dwarf_source_destroy(vmlinux->source);
    dwarf_end(vmlinux->dwarf);
    elf_file_destroy(vmlinux->expanded);
    elf_file_destroy(vmlinux->file);
    vec_deinit(&vmlinux->symbols);
    free(vmlinux);
}

static uint64_t linked_address(const struct vmlinux *vmlinux, const char *name)
{
    vec_each (symbol, &vmlinux->symbols)
        if (strcmp(symbol->name, name) == 0)
            return symbol->address;
    return 0;
}

// The build id decides, if both sides have one. Else the banner does: it has the time of the build.
static struct error *compare_builds(const struct vmlinux *vmlinux, struct kernel *kernel)
{
    char dumped_id[129], dumped[512];
    vmcoreinfo_text(&kernel->boot.info, "BUILD-ID", dumped_id, sizeof dumped_id);
    SCOPED(free) char *id = build_id_text(vmlinux->file->build_id);
    uint64_t address = linked_address(vmlinux, "linux_banner");
    struct cursor bytes = elf_file_bytes_at(vmlinux->file, address);
    const char *banner = cursor_string(&bytes);
    size_t size = MIN(strlen(banner), sizeof dumped);
    bool by_id = vmlinux->file->build_id.size && dumped_id[strspn(dumped_id, "0")];
    if (by_id ? string_starts(dumped_id, id)
              : size && kernel_read(kernel, address + vmlinux->bias, dumped, size) &&
                    memcmp(banner, dumped, size) == 0)
        return NULL;
    const char *release = banner + (string_starts(banner, "Linux version ") ? 14 : 0);
    return error_new("it is another build (%.*s%s%s) than the dump's (%s%s%s)",
                     (int)strcspn(release, " "), release, by_id ? ", build id " : "",
                     by_id ? id : "", kernel->boot.info.release, by_id ? ", build id " : "",
                     by_id ? dumped_id : "");
}

struct error *vmlinux_match(struct vmlinux *vmlinux, struct kernel *kernel)
{
    GElf_Ehdr header;
    if (!gelf_getehdr(vmlinux->file->elf, &header) ||
        core_cpu_of_machine(header.e_machine) != kernel->boot.mmu.cpu)
        return error_new("it is for another CPU");
    uint64_t uts = linked_address(vmlinux, "init_uts_ns");
    if (!uts)
        return error_new("it is stripped, or is no kernel");
    vmlinux->bias = vmcoreinfo_symbol(&kernel->boot.info, "init_uts_ns") - uts;
    TRY(compare_builds(vmlinux, kernel));
    // x86's per-CPU variables are offsets from zero, which do not move.
    vec_each (symbol, &vmlinux->symbols)
        symbol->address += is_kernel_pointer(symbol->address) ? vmlinux->bias : 0;
    if (!elf_file_has_dwarf(vmlinux->file))
        return NULL;
    vmlinux->expanded = elf_expand_dwarf(vmlinux->file);
    const struct elf_file *file = vmlinux->expanded ? vmlinux->expanded : vmlinux->file;
    if ((vmlinux->dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL)))
        vmlinux->source = dwarf_source_create(vmlinux->dwarf);
    return NULL;
}

struct kernel_types *vmlinux_types(const struct vmlinux *vmlinux)
{
    if (vmlinux->dwarf)
        return types_from_dwarf(vmlinux->dwarf);
    struct cursor btf = elf_file_section_bytes(vmlinux->file, ".BTF");
    return types_from_btf(btf.data, cursor_left(&btf));
}
