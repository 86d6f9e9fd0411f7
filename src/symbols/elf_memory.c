#include "symbols/elf_memory.h"

enum {
    PAGE = 4096,
    LARGEST_IMAGE = 1 << 30,
};

// Section headers are not mapped, so the header must not point to any.
static struct elf_file *without_sections(uint8_t *image, size_t size)
{
    if (image[EI_CLASS] == ELFCLASS64) {
        Elf64_Ehdr *header = (Elf64_Ehdr *)image;
        header->e_shoff = header->e_shnum = header->e_shstrndx = 0;
    } else {
        Elf32_Ehdr *header = (Elf32_Ehdr *)image;
        header->e_shoff = header->e_shnum = header->e_shstrndx = 0;
    }
    return elf_file_from_bytes(image, size);
}

struct elf_file *elf_memory_headers(struct target *target, const struct module *module)
{
    SCOPED(free) uint8_t *page = xcalloc(1, PAGE);
    if (target_read_some(target, module->start, page, PAGE) < sizeof(Elf64_Ehdr))
        return NULL;
    return without_sections(TAKE(page), PAGE);
}

static bool holds(const GElf_Phdr *load, const GElf_Phdr *part)
{
    return part && part->p_vaddr - load->p_vaddr < load->p_filesz;
}

static bool is_needed(const struct elf_file *headers, const GElf_Phdr *segment)
{
    if (segment->p_offset > LARGEST_IMAGE || segment->p_filesz > LARGEST_IMAGE)
        return false;
    if (segment->p_type != PT_LOAD)
        return segment->p_type == PT_DYNAMIC;
    return segment->p_offset == 0 || segment->p_flags == PF_R ||
           holds(segment, elf_file_segment(headers, PT_GNU_EH_FRAME));
}

struct elf_file *elf_memory_image(struct target *target, const struct module *module)
{
    SCOPED(elf_file_destroy) struct elf_file *headers = elf_memory_headers(target, module);
    if (!headers)
        return NULL;
    size_t size = PAGE;
    vec_each (segment, &headers->segments)
        if (is_needed(headers, segment))
            size = MAX(size, segment->p_offset + segment->p_filesz);
    // A damaged header may ask for more than there is, so failure here is not fatal.
    uint8_t *image = calloc(1, size);
    if (!image)
        return NULL;
    uint64_t bias = module->start - elf_file_base(headers);
    vec_each (segment, &headers->segments)
        if (is_needed(headers, segment))
            target_read_some(target, bias + segment->p_vaddr, image + segment->p_offset,
                             segment->p_filesz);
    return without_sections(image, size);
}
