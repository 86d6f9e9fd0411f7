#include "format/core.h"

#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    SEGMENT_ALIGNMENT = 4096,
    RELEASE_STEP = 4 << 20,
};

bool core_file_recognise(const struct mapped_file *file)
{
    struct cursor c = cursor_over(file->data, file->size);
    const uint8_t *ident = cursor_bytes(&c, EI_NIDENT);
    uint16_t type = cursor_le16(&c);
    return !c.failed && memcmp(ident, ELFMAG, SELFMAG) == 0 &&
           type == (ident[EI_DATA] == ELFDATA2MSB ? ET_CORE << 8 : ET_CORE);
}

// From PN_XNUM segments on, their count is in the first section header. The kernel writes that
// last, so a core that was cut short lacks it; there the table ends where the notes begin.
static uint64_t segment_count(const struct cursor *whole, const Elf64_Ehdr *header)
{
    if (header->e_phnum != PN_XNUM)
        return header->e_phnum;
    Elf64_Shdr section;
    struct cursor c = cursor_slice(whole, header->e_shoff, sizeof section);
    cursor_read(&c, &section, sizeof section);
    if (header->e_shoff && !c.failed)
        return section.sh_info;
    Elf64_Phdr first;
    c = cursor_slice(whole, header->e_phoff, sizeof first);
    cursor_read(&c, &first, sizeof first);
    return first.p_offset > header->e_phoff ? (first.p_offset - header->e_phoff) / sizeof first : 0;
}

static void add_segment(struct core_file *core, const Elf64_Phdr *header)
{
    uint64_t file_size = core->file->size;
    struct core_segment segment = {
        .address = header->p_vaddr,
        .physical_address = header->p_paddr,
        .size = MIN(header->p_memsz, UINT64_MAX - header->p_vaddr),
        .offset = header->p_offset,
        .stored = MIN(header->p_filesz, UINT64_MAX - header->p_offset),
        .flags = header->p_flags,
    };
    if (header->p_type == PT_LOAD)
        segment.stored = MIN(segment.stored, segment.size);
    if (segment.offset < file_size)
        segment.present = MIN(segment.stored, file_size - segment.offset);
    if (header->p_type == PT_NOTE)
        vec_push(&core->note_segments, segment);
    else if (header->p_type == PT_LOAD && segment.size)
        vec_push(&core->segments, segment);
    else
        return;
    if (segment.stored)
        core->expected_size = MAX(core->expected_size, segment.offset + segment.stored);
}

static int compare_segments(const void *a, const void *b)
{
    return COMPARE(((const struct core_segment *)a)->address,
                   ((const struct core_segment *)b)->address);
}

struct error *core_file_parse(const struct mapped_file *file, struct core_file *out)
{
    *out = (struct core_file){.file = file, .expected_size = file->size};
    struct cursor c = cursor_over(file->data, file->size);
    Elf64_Ehdr header;
    cursor_read(&c, &header, sizeof header);
    if (c.failed)
        return error_remedy(error_new("the core ends inside its header"), "copy the file again");
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB)
        return error_remedy(error_new("is the core of a 32-bit or big-endian program"),
                            "give Hindcast the output of gdb's `thread apply all bt` instead");
    if (header.e_phentsize != sizeof(Elf64_Phdr))
        return error_remedy(error_new("the core's header is damaged"), "copy the file again");
    out->machine = header.e_machine;
    uint64_t count = segment_count(&c, &header);
    cursor_seek(&c, header.e_phoff);
    for (uint64_t i = 0; i < count && !c.failed; i++) {
        Elf64_Phdr segment;
        cursor_read(&c, &segment, sizeof segment);
        add_segment(out, &segment);
    }
    vec_sort(&out->segments, compare_segments);
    return NULL;
}

void core_file_deinit(struct core_file *core)
{
    vec_deinit(&core->segments);
    vec_deinit(&core->note_segments);
}

static void skip_padding(struct cursor *c, size_t alignment)
{
    cursor_bytes(c, MIN(ALIGN_UP(c->pos, alignment) - c->pos, cursor_left(c)));
}

bool core_note_next(struct cursor *notes, size_t alignment, struct core_note *out)
{
    if (!cursor_left(notes))
        return false;
    uint32_t owner_size = cursor_le32(notes), size = cursor_le32(notes);
    out->type = cursor_le32(notes);
    struct cursor owner = cursor_take(notes, owner_size);
    out->owner = cursor_string(&owner);
    skip_padding(notes, alignment);
    out->data = cursor_take(notes, size);
    skip_padding(notes, alignment);
    return !notes->failed;
}

bool core_file_each_note(const struct core_file *core,
                         void (*visit)(struct core_note *note, void *context), void *context)
{
    bool whole = true;
    struct cursor file = cursor_over(core->file->data, core->file->size);
    vec_each (segment, &core->note_segments) {
        struct cursor notes = cursor_slice(&file, segment->offset, segment->present);
        size_t released = 0;
        for (struct core_note note; core_note_next(&notes, 4, &note);) {
            visit(&note, context);
            // Vector registers make the notes of 10,000 threads over 100 MB. Keep few resident.
            if (notes.pos - released > RELEASE_STEP) {
                madvise((void *)file.data, segment->offset + notes.pos, MADV_DONTNEED);
                released = notes.pos;
            }
        }
        whole &= !notes.failed && segment->present == segment->stored;
    }
    return whole;
}

static int compare_to_segment(const void *key, const void *item)
{
    const struct core_segment *segment = item;
    uint64_t address = *(const uint64_t *)key;
    return address < segment->address ? -1 : address - segment->address >= segment->size;
}

const struct core_segment *core_file_segment_at(const struct core_file *core, uint64_t address)
{
    return vec_search(&core->segments, &address, compare_to_segment);
}

// Not through the mapping: each touch of that would make its neighbourhood resident.
size_t core_file_read(const struct core_file *core, uint64_t address, void *out, size_t size)
{
    const struct core_segment *segment = core_file_segment_at(core, address);
    if (!segment || address - segment->address >= segment->present)
        return 0;
    uint64_t skip = address - segment->address;
    size = MIN(size, segment->present - skip);
    return fd_pread_all(core->file->fd, out, size, segment->offset + skip) ? size : 0;
}

static void pad(struct buffer *out)
{
    buffer_append(out, "\0\0\0", ALIGN_UP(out->size, 4) - out->size);
}

void core_note_append(struct buffer *notes, const char *owner, uint32_t type, const void *data,
                      size_t size)
{
    Elf64_Nhdr header = {(uint32_t)strlen(owner) + 1, (uint32_t)size, type};
    buffer_append(notes, &header, sizeof header);
    buffer_append(notes, owner, header.n_namesz);
    pad(notes);
    buffer_append(notes, data, size);
    pad(notes);
}

void core_file_lay_out(struct buffer *out, uint16_t machine, uint64_t notes_size,
                       struct core_segment *segments, size_t count)
{
    bool extended = count + 1 >= PN_XNUM;
    uint64_t table_end = sizeof(Elf64_Ehdr) + (count + 1) * sizeof(Elf64_Phdr);
    Elf64_Ehdr header = {
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_CORE,
        .e_machine = machine,
        .e_version = EV_CURRENT,
        .e_phoff = sizeof header,
        .e_shoff = extended ? table_end : 0,
        .e_ehsize = sizeof header,
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = extended ? PN_XNUM : (uint16_t)(count + 1),
        .e_shentsize = extended ? sizeof(Elf64_Shdr) : 0,
        .e_shnum = extended,
    };
    buffer_append(out, &header, sizeof header);
    Elf64_Phdr note = {.p_type = PT_NOTE,
                       .p_offset = table_end + header.e_shentsize,
                       .p_filesz = notes_size,
                       .p_align = 4};
    buffer_append(out, &note, sizeof note);
    uint64_t offset = note.p_offset + note.p_filesz;
    for (struct core_segment *segment = segments; segment < segments + count; segment++) {
        segment->offset = ALIGN_UP(offset, SEGMENT_ALIGNMENT);
        offset = segment->offset + segment->stored;
        Elf64_Phdr load = {.p_type = PT_LOAD,
                           .p_flags = segment->flags,
                           .p_offset = segment->offset,
                           .p_vaddr = segment->address,
                           .p_filesz = segment->stored,
                           .p_memsz = segment->size,
                           .p_align = SEGMENT_ALIGNMENT};
        buffer_append(out, &load, sizeof load);
    }
    Elf64_Shdr section = {.sh_size = 1, .sh_info = (uint32_t)(count + 1)};
    buffer_append(out, &section, header.e_shentsize);
}
