#include "replay/gdb/loader.h"

#include <elf.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "replay/gdb/wire.h"

enum {
    MOST_HEADERS = 256,
    MOST_DYNAMIC_ENTRIES = 4096,
    MOST_LIBRARIES = 16384,
    MOST_NAMESPACES = 16,
    // In struct r_debug. From version 2 on, each namespace's leads to the next one's.
    DEBUG_MAP = 8,
    DEBUG_NEXT = 40,
};

// The public start of struct link_map.
struct link {
    uint64_t bias, name, dynamic, next;
};

static uint64_t word_at(struct timeline *timeline, uint64_t address)
{
    uint64_t word;
    return timeline_read(timeline, address, &word, sizeof word) == sizeof word ? word : 0;
}

static const struct process_state *state_of(struct timeline *timeline)
{
    const struct process_state *state;
    SCOPED(error_free) struct error *err = timeline_state(timeline, &state);
    return err ? NULL : state;
}

static uint64_t auxiliary(struct timeline *timeline, uint64_t type)
{
    const struct process_state *state = state_of(timeline);
    uint64_t entry[2];
    for (size_t at = 0; state && at + sizeof entry <= state->auxv_size; at += sizeof entry) {
        memcpy(entry, (const char *)state->auxv + at, sizeof entry);
        if (entry[0] == type)
            return entry[1];
    }
    return 0;
}

static const struct traced_mapping *file_at(struct timeline *timeline, uint64_t address)
{
    const struct process_state *state = state_of(timeline);
    const struct traced_mapping *mapping = state ? process_state_mapping(state, address) : NULL;
    return mapping && mapping->file && mapping->path ? mapping : NULL;
}

// One of the program's segments, with the address at which it was loaded.
static bool find_segment(struct timeline *timeline, uint32_t type, Elf64_Phdr *out)
{
    Elf64_Phdr headers[MOST_HEADERS];
    uint64_t table = auxiliary(timeline, AT_PHDR), count = auxiliary(timeline, AT_PHNUM);
    count = timeline_read(timeline, table, headers, MIN(count, MOST_HEADERS) * sizeof *headers) /
            sizeof *headers;
    uint64_t bias = 0;
    for (size_t i = 0; i < count; i++) {
        if (headers[i].p_type == PT_PHDR) // it comes first
            bias = table - headers[i].p_vaddr;
        if (headers[i].p_type == type) {
            *out = headers[i];
            out->p_vaddr += bias;
            return true;
        }
    }
    return false;
}

const struct traced_mapping *loader_program(struct timeline *timeline)
{
    return file_at(timeline, auxiliary(timeline, AT_ENTRY));
}

const struct traced_mapping *loader_interpreter(struct timeline *timeline, struct buffer *name)
{
    Elf64_Phdr segment;
    char text[PATH_MAX] = {0};
    if (!find_segment(timeline, PT_INTERP, &segment) ||
        !timeline_read(timeline, segment.p_vaddr, text, MIN(segment.p_filesz, sizeof text - 1)))
        return NULL;
    buffer_puts(name, text);
    return file_at(timeline, auxiliary(timeline, AT_BASE));
}

static uint64_t find_debug(struct timeline *timeline)
{
    Elf64_Phdr segment;
    if (!find_segment(timeline, PT_DYNAMIC, &segment))
        return 0;
    for (uint64_t i = 0, tag; i < MOST_DYNAMIC_ENTRIES; i++) {
        uint64_t entry = segment.p_vaddr + i * sizeof(Elf64_Dyn);
        if ((tag = word_at(timeline, entry)) == DT_DEBUG)
            return word_at(timeline, entry + offsetof(Elf64_Dyn, d_un));
        if (tag == DT_NULL)
            break;
    }
    return 0;
}

// A library goes by its file's path, since the loader's name for it may be relative or a link.
// Only the loader keeps the name that gdb has already read from the program.
static void list_namespace(struct timeline *timeline, uint64_t debug, struct buffer *xml)
{
    DEFER(buffer_deinit) struct buffer loader_name = {0};
    const struct traced_mapping *program = loader_program(timeline);
    const struct traced_mapping *loader = loader_interpreter(timeline, &loader_name);
    struct link link;
    uint64_t at = word_at(timeline, debug + DEBUG_MAP);
    for (size_t count = 0;
         count < MOST_LIBRARIES && timeline_read(timeline, at, &link, sizeof link) == sizeof link;
         count++, at = link.next) {
        const struct traced_mapping *file = file_at(timeline, link.dynamic);
        if (!file || (program && file->file == program->file))
            continue;
        buffer_puts(xml, "<library name=\"");
        wire_put_xml(xml, loader && file->file == loader->file ? loader_name.data : file->path);
        buffer_printf(xml,
                      "\" lm='0x%" PRIx64 "' l_addr='0x%" PRIx64 "' l_ld='0x%" PRIx64
                      "' lmid='0x%" PRIx64 "'/>\n",
                      at, link.bias, link.dynamic, debug);
    }
}

void loader_list_libraries(struct timeline *timeline, struct buffer *xml)
{
    uint64_t debug = find_debug(timeline), first = word_at(timeline, debug + DEBUG_MAP);
    buffer_puts(xml, "<library-list-svr4 version='1.0'");
    if (first)
        buffer_printf(xml, " main-lm='0x%" PRIx64 "'", first);
    buffer_puts(xml, ">\n");
    for (size_t count = 0; debug && count < MOST_NAMESPACES; count++) {
        list_namespace(timeline, debug, xml);
        debug = (uint32_t)word_at(timeline, debug) >= 2 ? word_at(timeline, debug + DEBUG_NEXT) : 0;
    }
    buffer_puts(xml, "</library-list-svr4>\n");
}

// The ABI puts the program's block just below the thread pointer. A library's lies further down,
// or is found through the thread's vector of blocks, whose length is in the slot before the first.
uint64_t loader_tls_block(struct timeline *timeline, const struct tls_layout *layout,
                          uint64_t thread_pointer, uint64_t link_map)
{
    enum {
        VECTOR = 8,
        SLOT_SIZE = 16
    };
    Elf64_Phdr segment;
    if (!thread_pointer)
        return 0;
    if (!link_map || link_map == word_at(timeline, find_debug(timeline) + DEBUG_MAP)) {
        if (!find_segment(timeline, PT_TLS, &segment))
            return 0;
        uint64_t padding = -(segment.p_vaddr + segment.p_memsz) & (MAX(segment.p_align, 1) - 1);
        return thread_pointer - segment.p_memsz - padding;
    }
    if (!layout->module_id || !layout->static_offset)
        return 0;
    uint64_t offset = word_at(timeline, link_map + layout->static_offset);
    if ((int64_t)offset > 0)
        return thread_pointer - offset;
    uint64_t id = word_at(timeline, link_map + layout->module_id);
    uint64_t vector = word_at(timeline, thread_pointer + VECTOR);
    if (!id || id > word_at(timeline, vector - SLOT_SIZE))
        return 0;
    uint64_t block = word_at(timeline, vector + id * SLOT_SIZE);
    return block == UINT64_MAX ? 0 : block;
}
