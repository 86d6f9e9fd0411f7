#include "symbols/elf_file.h"

#include <elfutils/libdwelf.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/strings.h"

static struct elf_file *adopt(Elf *elf, void *owned)
{
    SCOPED(elf_file_destroy) struct elf_file *file = xcalloc(1, sizeof *file);
    file->elf = elf;
    file->owned = owned;
    GElf_Ehdr header;
    if (!elf || elf_kind(elf) != ELF_K_ELF || !gelf_getehdr(elf, &header) ||
        header.e_ident[EI_DATA] != ELFDATA2LSB)
        return NULL;
    size_t size = 0;
    const char *bytes = elf_rawfile(elf, &size);
    if (!bytes)
        return NULL;
    file->bytes = cursor_over(bytes, size);
    GElf_Phdr segment;
    for (int i = 0; i < header.e_phnum && gelf_getphdr(elf, i, &segment); i++)
        vec_push(&file->segments, segment);
    const void *id;
    ssize_t id_size = dwelf_elf_gnu_build_id(elf, &id);
    if (id_size > 0)
        file->build_id = (struct build_id){id, (size_t)id_size};
    return TAKE(file);
}

struct elf_file *elf_file_from_fd(int fd)
{
    SCOPED(close) int owned = fd;
    struct stat status;
    if (owned < 0 || fstat(owned, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    elf_version(EV_CURRENT);
    struct elf_file *file = adopt(elf_begin(owned, ELF_C_READ_MMAP, NULL), NULL);
    if (file)
        elf_cntl(file->elf, ELF_C_FDDONE);
    return file;
}

struct elf_file *elf_file_from_bytes(void *allocated, size_t size)
{
    elf_version(EV_CURRENT);
    return adopt(elf_memory(allocated, size), allocated);
}

void elf_file_destroy(struct elf_file *file)
{
    if (!file)
        return;
    elf_end(file->elf);
    vec_deinit(&file->segments);
    free(file->owned);
    free(file->path);
    free(file);
}

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name)
{
    size_t names;
    if (!file || elf_getshdrstrndx(file->elf, &names) != 0)
        return NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        GElf_Shdr header;
        if (gelf_getshdr(section, &header) && header.sh_type != SHT_NOBITS &&
            string_equal(elf_strptr(file->elf, names, header.sh_name), name))
            return section;
    }
    return NULL;
}

struct cursor elf_file_section_bytes(const struct elf_file *file, const char *name)
{
    GElf_Shdr header;
    if (!gelf_getshdr(elf_file_section(file, name), &header))
        return (struct cursor){.failed = true};
    return cursor_slice(&file->bytes, header.sh_offset, header.sh_size);
}

bool elf_file_has_dwarf(const struct elf_file *file)
{
    return elf_file_section(file, ".debug_info") || elf_file_section(file, ".zdebug_info");
}

const GElf_Phdr *elf_file_segment(const struct elf_file *file, uint32_t type)
{
    if (file)
        vec_each (segment, &file->segments)
            if (segment->p_type == type)
                return segment;
    return NULL;
}

struct cursor elf_file_bytes_at(const struct elf_file *file, uint64_t address)
{
    vec_each (segment, &file->segments) {
        uint64_t within = address - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && within < segment->p_filesz)
            return cursor_slice(&file->bytes, segment->p_offset + within,
                                segment->p_filesz - within);
    }
    return (struct cursor){.failed = true};
}

uint64_t elf_file_base(const struct elf_file *file)
{
    const GElf_Phdr *first = elf_file_segment(file, PT_LOAD);
    return first ? first->p_vaddr - first->p_offset : 0;
}

bool build_id_equal(struct build_id a, struct build_id b)
{
    return a.size == b.size && (!a.size || memcmp(a.bytes, b.bytes, a.size) == 0);
}

char *build_id_text(struct build_id id)
{
    struct buffer text = {0};
    buffer_puts(&text, "");
    for (size_t i = 0; i < id.size; i++)
        buffer_printf(&text, "%02x", id.bytes[i]);
    return buffer_take(&text);
}
