#include "symbols/elf_expand.h"

#include <libdeflate.h>
#include <lzma.h>
#include <zstd.h>

#include "base/buffer.h"
#include "base/strings.h"

enum {
    COMPRESS_ZSTD = 2,        // ELFCOMPRESS_ZSTD, which older headers lack
    GREATEST_RATIO = 2048,    // a section that claims to shrink more is damaged
    LARGEST_MINI = 256 << 20, // of MiniDebugInfo, and of the memory to expand it
};

struct part {
    struct cursor stored;
    uint32_t method; // 0 if not compressed
    Elf64_Shdr header;
};

typedef VEC(struct part) part_vec;

static bool is_wanted(const char *name)
{
    if (string_starts(name, ".debug_"))
        return !string_starts(name, ".debug_mac") && !strstr(name, "pub") &&
               !string_equal(name, ".debug_names");
    return string_equal(name, ".gnu_debugaltlink");
}

static bool read_part(const struct elf_file *file, const GElf_Shdr *header, struct part *part)
{
    *part = (struct part){
        .stored = cursor_slice(&file->bytes, header->sh_offset, header->sh_size),
        .header = {.sh_type = SHT_PROGBITS, .sh_size = header->sh_size, .sh_addralign = 1},
    };
    if (header->sh_flags & SHF_COMPRESSED) { // an Elf64_Chdr comes first
        part->method = cursor_le32(&part->stored);
        cursor_le32(&part->stored);
        part->header.sh_size = cursor_le64(&part->stored);
        cursor_le64(&part->stored);
    }
    return !part->stored.failed && part->header.sh_size / GREATEST_RATIO <= header->sh_size;
}

static bool expand_part(const struct part *part, uint8_t *out)
{
    const uint8_t *in = part->stored.data + part->stored.pos;
    size_t in_size = cursor_left(&part->stored), size = part->header.sh_size;
    if (part->method == COMPRESS_ZSTD)
        return ZSTD_decompress(out, size, in, in_size) == size;
    if (part->method == ELFCOMPRESS_ZLIB) {
        struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
        bool done = inflater && libdeflate_zlib_decompress(inflater, in, in_size, out, size,
                                                           NULL) == LIBDEFLATE_SUCCESS;
        libdeflate_free_decompressor(inflater);
        return done;
    }
    if (part->method || in_size != size)
        return false;
    memcpy(out, in, size);
    return true;
}

// The image is the ELF header, the section headers, then each part. The last part has the names.
static struct elf_file *assemble(Elf64_Ehdr header, part_vec *parts)
{
    header.e_phoff = header.e_phnum = 0;
    header.e_shoff = sizeof header;
    header.e_shstrndx = (uint16_t)parts->count;
    header.e_shnum = (uint16_t)(parts->count + 1);
    size_t size = sizeof header + header.e_shnum * sizeof(Elf64_Shdr);
    vec_each (part, parts) {
        part->header.sh_offset = size;
        size = ALIGN_UP(size + part->header.sh_size, 16);
    }
    uint8_t *image = calloc(1, size); // the size is the file's word, so failure is not fatal
    if (!image)
        return NULL;
    memcpy(image, &header, sizeof header);
    Elf64_Shdr *section = (Elf64_Shdr *)(image + header.e_shoff);
    vec_each (part, parts) {
        *++section = part->header;
        if (!expand_part(part, image + section->sh_offset))
            section->sh_size = 0;
    }
    return elf_file_from_bytes(image, size);
}

struct elf_file *elf_expand_dwarf(const struct elf_file *file)
{
    const Elf64_Ehdr *file_header = elf64_getehdr(file->elf);
    size_t name_section;
    if (!file_header || elf_getshdrstrndx(file->elf, &name_section) != 0)
        return NULL;
    DEFER(vec_deinit) part_vec parts = {0};
    DEFER(buffer_deinit) struct buffer names = {0};
    buffer_putc(&names, '\0');
    bool compressed = false;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || header.sh_type == SHT_NOBITS)
            continue;
        const char *name = elf_strptr(file->elf, name_section, header.sh_name);
        struct part part;
        if (!name || !is_wanted(name) || !read_part(file, &header, &part))
            continue;
        compressed |= part.method != 0;
        part.header.sh_name = (uint32_t)names.size;
        buffer_append(&names, name, strlen(name) + 1);
        vec_push(&parts, part);
    }
    if (!compressed || parts.count >= SHN_LORESERVE - 2)
        return NULL;
    vec_push(&parts, {.stored = cursor_over(names.data, names.size),
                      .header = {.sh_type = SHT_STRTAB, .sh_size = names.size}});
    return assemble(*file_header, &parts);
}

struct elf_file *elf_expand_mini_debug_info(const struct elf_file *file)
{
    struct cursor stored = elf_file_section_bytes(file, ".gnu_debugdata");
    if (!cursor_left(&stored))
        return NULL;
    for (size_t capacity = stored.size * 8; capacity <= LARGEST_MINI; capacity *= 4) {
        SCOPED(free) uint8_t *image = xmalloc(capacity);
        uint64_t memory_limit = LARGEST_MINI;
        size_t consumed = 0, size = 0;
        lzma_ret result = lzma_stream_buffer_decode(&memory_limit, 0, NULL, stored.data, &consumed,
                                                    stored.size, image, &size, capacity);
        if (result == LZMA_OK)
            return elf_file_from_bytes(TAKE(image), size);
        if (result != LZMA_BUF_ERROR)
            break;
    }
    return NULL;
}
