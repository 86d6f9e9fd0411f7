#include "kernel/ram.h"

#include <elf.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "format/core.h"
#include "format/core_notes.h"

enum {
    FRAME = 4096,
    CACHE_SLOTS = 509,
    SEARCH_STEP = 2 << 20, // of a file is resident at a time
    HEADERS_REACH = 1 << 16,
    SMALLEST_RAM = 16 << 20,
};

struct cached_frame {
    uint64_t address;
    size_t size; // 0 for a free slot
    uint8_t bytes[FRAME];
};

void ram_deinit(struct ram *ram)
{
    if (ram->kdump)
        kdump_deinit(ram->kdump);
    free(ram->kdump);
    vec_each (file, &ram->files)
        mapped_file_close(file);
    vec_deinit(&ram->files);
    vec_deinit(&ram->pieces);
    buffer_deinit(&ram->vmcoreinfo);
    buffer_deinit(&ram->notes);
    free(ram->cache);
    free(ram->expanded);
}

struct error *unsupported_cpu(const char *name)
{
    return error_remedy(error_new("is the dump of a kernel for %s, an unsupported CPU", name),
                        "Hindcast reads ARM64 and x86-64 dumps; use crash or drgn for this one");
}

// A process's core gives its segments no physical addresses.
bool ram_is_vmcore(const struct mapped_file *file)
{
    if (!core_file_recognise(file))
        return false;
    DEFER(core_file_deinit) struct core_file core = {0};
    SCOPED(error_free) struct error *err = core_file_parse(file, &core);
    if (err) {
        size_t reach = MIN(file->size, HEADERS_REACH);
        return memmem(file->data, reach, "VMCOREINFO\0\0OSRELEASE=", 22) ||
               (memmem(file->data, reach, "CORE", 5) &&
                !memmem(file->data, reach, "\3\0\0\0CORE", 9) && // NT_PRPSINFO
                !memmem(file->data, reach, "\0\0\0\3CORE", 9));
    }
    vec_each (segment, &core.segments)
        if (segment->physical_address || (!segment->address && segment->size >= SMALLEST_RAM))
            return true;
    return false;
}

static const struct mapped_file *keep(struct ram *ram, struct mapped_file *file)
{
    vec_push(&ram->files, *file);
    *file = (struct mapped_file){0};
    return vec_last(&ram->files);
}

static void keep_note(struct core_note *note, void *context)
{
    struct ram *ram = context;
    if (strcmp(note->owner, "VMCOREINFO") == 0 && !ram->vmcoreinfo.size)
        buffer_append(&ram->vmcoreinfo, note->data.data, note->data.size);
    if (strcmp(note->owner, "CORE") == 0 && note->type == NT_PRSTATUS)
        core_note_append(&ram->notes, note->owner, note->type, note->data.data, note->data.size);
}

static struct error *check_machine(const struct mapped_file *file)
{
    static const struct {
        unsigned number;
        const char *name;
    } names[] = {
        {EM_386, "32-bit x86"}, {EM_ARM, "32-bit ARM"},
        {EM_PPC, "PowerPC"},    {EM_PPC64, "ppc64"},
        {EM_S390, "s390"},      {EM_MIPS, "MIPS"},
        {EM_RISCV, "RISC-V"},   {EM_LOONGARCH, "LoongArch"},
        {EM_SPARCV9, "SPARC"},  {EM_AARCH64, "big-endian ARM64"},
    };
    struct cursor c = cursor_over(file->data, file->size);
    cursor_seek(&c, offsetof(Elf64_Ehdr, e_machine));
    uint16_t machine = cursor_le16(&c);
    if (file->data[EI_DATA] == ELFDATA2MSB)
        machine = __builtin_bswap16(machine);
    else if (c.failed || machine == EM_AARCH64 || machine == EM_X86_64)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i].number == machine)
            return unsupported_cpu(names[i].name);
    SCOPED(free) char *name = xasprintf("ELF machine %u", machine);
    return unsupported_cpu(name);
}

struct error *ram_add_vmcore(struct ram *ram, struct mapped_file *file)
{
    ram->form = "ELF vmcore";
    TRY(check_machine(file));
    DEFER(core_file_deinit) struct core_file core = {0};
    TRY(core_file_parse(keep(ram, file), &core));
    core_file_each_note(&core, keep_note, ram);
    ram->truncated = core.expected_size > core.file->size;
    // QEMU's virtual addresses only repeat the physical ones.
    vec_each (segment, &core.segments)
        if (segment->present && segment->physical_address < RAM_UNPLACED)
            vec_push(&ram->pieces,
                     {segment->physical_address, segment->present, 0, segment->offset});
    return NULL;
}

struct error *ram_add_kdump(struct ram *ram, struct mapped_file *file)
{
    ram->form = "kdump file";
    struct kdump *dump = ram->kdump = xmalloc(sizeof *ram->kdump);
    TRY(kdump_parse(keep(ram, file), dump));
    ram->truncated = dump->truncated;
    ram->expanded = xmalloc(dump->page_size);
    ram->expanded_page = UINT64_MAX;
    buffer_append(&ram->vmcoreinfo, buffer_text(&dump->vmcoreinfo), dump->vmcoreinfo.size);
    struct cursor notes = cursor_over(dump->notes.data, dump->notes.size);
    for (struct core_note note; core_note_next(&notes, 4, &note);)
        keep_note(&note, ram);
    return NULL;
}

struct error *ram_add_raw(struct ram *ram, struct mapped_file *file, uint64_t address)
{
    ram->form = "raw RAM";
    uint64_t size = keep(ram, file)->size;
    vec_each (other, &ram->pieces)
        if (address >= RAM_UNPLACED && other->address >= RAM_UNPLACED)
            address = ALIGN_UP(other->address + other->size, FRAME);
    vec_each (other, &ram->pieces)
        if (address < other->address + other->size && other->address < address + size)
            return error_remedy(error_new("at 0x%" PRIx64 " it overlaps the piece at 0x%" PRIx64,
                                          address, other->address),
                                "check the addresses after the @");
    vec_push(&ram->pieces, {address, size, ram->files.count - 1, 0});
    return NULL;
}

bool ram_has_unplaced(const struct ram *ram)
{
    vec_each (piece, &ram->pieces)
        if (piece->address >= RAM_UNPLACED)
            return true;
    return false;
}

void ram_get_addresses(const struct ram *ram, u64_vec *addresses)
{
    addresses->count = 0;
    vec_each (piece, &ram->pieces)
        vec_push(addresses, piece->address);
}

void ram_set_addresses(struct ram *ram, const uint64_t *addresses)
{
    vec_each (piece, &ram->pieces)
        piece->address = *addresses++;
    free(TAKE(ram->cache));
}

static size_t fetch_expanded(struct ram *ram, uint64_t address, void *out, size_t size)
{
    uint64_t page = address / ram->kdump->page_size, skip = address % ram->kdump->page_size;
    if (page != ram->expanded_page)
        ram->expanded_page = kdump_read_page(ram->kdump, page, ram->expanded) ? page : UINT64_MAX;
    if (page != ram->expanded_page)
        return 0;
    size = MIN(size, ram->kdump->page_size - skip);
    memcpy(out, ram->expanded + skip, size);
    return size;
}

// Not through the mapping: each touch of that would make its neighbourhood resident.
static size_t fetch_stored(struct ram *ram, uint64_t address, void *out, size_t size)
{
    vec_each (piece, &ram->pieces) {
        uint64_t skip = address - piece->address;
        if (skip >= piece->size)
            continue;
        size = MIN(size, piece->size - skip);
        int fd = ram->files.items[piece->file].fd;
        return fd_pread_all(fd, out, size, piece->offset + skip) ? size : 0;
    }
    return 0;
}

static size_t fetch(struct ram *ram, uint64_t address, uint8_t *out, size_t size)
{
    size_t done = 0;
    for (size_t got = 1; done < size && got; done += got)
        got = (ram->kdump ? fetch_expanded : fetch_stored)(ram, address + done, out + done,
                                                           size - done);
    return done;
}

size_t ram_read(struct ram *ram, uint64_t address, void *out, size_t size)
{
    uint64_t start = ALIGN_DOWN(address, FRAME), skip = address - start;
    if (size >= FRAME || size > FRAME - skip)
        return fetch(ram, address, out, size);
    if (!ram->cache)
        ram->cache = xcalloc(CACHE_SLOTS, sizeof *ram->cache);
    struct cached_frame *frame = &ram->cache[start / FRAME % CACHE_SLOTS];
    if (!frame->size || frame->address != start) {
        frame->address = start;
        frame->size = fetch(ram, start, frame->bytes, FRAME);
    }
    if (frame->size < skip + size)
        return fetch(ram, address, out, size);
    memcpy(out, frame->bytes + skip, size);
    return size;
}

struct search {
    const void *bytes;
    size_t size;
    uint64_t phase;
    bool (*visit)(uint64_t address, void *context);
    void *context;
};

// Finds what begins in the first `size` bytes of `available`. False once `visit` has had enough.
static bool search_block(const struct search *search, uint64_t address, const uint8_t *data,
                         size_t size, size_t available)
{
    available = MIN(available, size + search->size - 1);
    bool anywhere = search->phase == ANY_PHASE;
    size_t at = anywhere ? 0 : (search->phase - address) % FRAME;
    for (; at + search->size <= available; at += anywhere ? 1 : FRAME) {
        const uint8_t *hit = data + at;
        if (anywhere && !(hit = memmem(hit, available - at, search->bytes, search->size)))
            break;
        at = (size_t)(hit - data);
        if (memcmp(hit, search->bytes, search->size) == 0 &&
            !search->visit(address + at, search->context))
            return false;
    }
    return true;
}

static void search_kdump(struct ram *ram, const struct search *search)
{
    struct kdump *dump = ram->kdump;
    SCOPED(free) uint8_t *data = xmalloc(dump->page_size);
    for (uint64_t page = 0; (page = kdump_next_page(dump, page)) < dump->page_count; page++)
        if (kdump_read_page(dump, page, data) &&
            !search_block(search, page * dump->page_size, data, dump->page_size, dump->page_size))
            return;
}

void ram_search(struct ram *ram, const void *bytes, size_t size, uint64_t phase,
                bool (*visit)(uint64_t address, void *context), void *context)
{
    const struct search search = {bytes, size, phase, visit, context};
    if (ram->kdump)
        search_kdump(ram, &search);
    for (size_t i = 0; i < ram->pieces.count; i++) {
        const struct ram_piece piece = ram->pieces.items[i];
        const struct mapped_file *file = &ram->files.items[piece.file];
        for (uint64_t at = 0; at < piece.size; at += SEARCH_STEP) {
            bool go_on = search_block(&search, piece.address + at, file->data + piece.offset + at,
                                      MIN(SEARCH_STEP, piece.size - at), piece.size - at);
            uint64_t release = ALIGN_DOWN(piece.offset + at, HEADERS_REACH);
            madvise((void *)(file->data + release), MIN(2 * SEARCH_STEP, file->size - release),
                    MADV_DONTNEED);
            if (!go_on)
                return;
        }
    }
}

struct saved_cpu *ram_saved_cpus(const struct ram *ram, enum cpu cpu, size_t *count)
{
    VEC(struct saved_cpu) cpus = {0};
    struct cursor notes = cursor_over(ram->notes.data, ram->notes.size);
    for (struct core_note note; core_note_next(&notes, 4, &note);) {
        struct core_thread_status status;
        struct core_registers raw = {0};
        cursor_read(&note.data, &status, sizeof status);
        cursor_read(&note.data, &raw, core_registers_size(cpu));
        struct saved_cpu *saved = vec_push(&cpus, {.pid = status.id});
        if (!note.data.failed)
            core_registers_decode(cpu, &raw, &saved->registers);
    }
    *count = cpus.count;
    return cpus.items;
}
