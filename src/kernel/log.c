#include "kernel/log.h"

#include "base/strings.h"
#include "kernel/names.h"

enum {
    LARGEST_LOG_BITS = 27,
    LONGEST_RECORD = 4096,
    STATE_SHIFT = 62, // of a descriptor, above its id
    STATE_COMMITTED = 1,
    STATE_FINALIZED = 2,
};

static uint64_t get(struct kernel *kernel, uint64_t object, const char *type, const char *path,
                    uint32_t usual_size)
{
    struct field field = kernel_field(kernel, type, path, usual_size);
    return field.known ? kernel_number(kernel, object + field.offset, usual_size) : 0;
}

static uint64_t within(struct kernel *kernel, uint64_t object, const char *type, const char *path)
{
    return object + kernel_field(kernel, type, path, 0).offset;
}

static uint64_t size_of(struct kernel *kernel, const char *type)
{
    uint64_t size = 0;
    return vmcoreinfo_number(&kernel->boot.info, &size, "SIZE(%s)", type)
               ? size
               : types_field(kernel->types, type, "").size;
}

// The level is in the top bits of the byte that follows the facility's.
static bool add_record(struct kernel *kernel, struct kernel_dump *dump, uint64_t time_ns,
                       uint64_t facility, uint64_t text, uint64_t size)
{
    char bytes[LONGEST_RECORD + 1] = "";
    if (size > LONGEST_RECORD || !kernel_read(kernel, text, bytes, size))
        return false;
    unsigned level = (unsigned)kernel_number(kernel, facility + 1, 1) >> 5;
    // A program can write any text to the log, but not as the kernel's facility.
    bool is_kernels = kernel_number(kernel, facility, 1) == 0;
    const char *first = bytes + strspn(bytes, "\n");
    for (char *rest = bytes, *line; (line = strsep(&rest, "\n"));)
        vec_push(&dump->log, {time_ns, level, is_kernels, line > first,
                              arena_strdup(&kernel->target->arena, line)});
    return true;
}

// From 5.10: a ring of descriptors, each with the place of its text in another ring.
static bool read_rings(struct kernel *kernel, struct kernel_dump *dump, uint64_t buffer)
{
    uint64_t ring = within(kernel, buffer, "printk_ringbuffer", "desc_ring");
    uint64_t text_ring = within(kernel, buffer, "printk_ringbuffer", "text_data_ring");
    uint64_t count_bits = get(kernel, ring, "prb_desc_ring", "count_bits", 4);
    uint64_t size_bits = get(kernel, text_ring, "prb_data_ring", "size_bits", 4);
    if (!count_bits || count_bits > LARGEST_LOG_BITS - 5 || size_bits > LARGEST_LOG_BITS)
        return false;
    uint64_t descriptors = get(kernel, ring, "prb_desc_ring", "descs", 8);
    uint64_t infos = get(kernel, ring, "prb_desc_ring", "infos", 8);
    uint64_t data = get(kernel, text_ring, "prb_data_ring", "data", 8);
    uint64_t descriptor_size = size_of(kernel, "prb_desc"),
             info_size = size_of(kernel, "printk_info");
    uint64_t count = (uint64_t)1 << count_bits, id_mask = UINT64_MAX >> 2;
    uint64_t head = get(kernel, ring, "prb_desc_ring", "head_id", 8);
    uint64_t used =
        MIN((head - get(kernel, ring, "prb_desc_ring", "tail_id", 8)) & id_mask, count - 1);
    bool whole = true;
    for (uint64_t id = head - used; id != head + 1; id++) {
        uint64_t descriptor = descriptors + id % count * descriptor_size;
        uint64_t state = get(kernel, descriptor, "prb_desc", "state_var", 8);
        whole &= state != 0;
        if ((state ^ id) & id_mask ||
            (state >> STATE_SHIFT != STATE_COMMITTED && state >> STATE_SHIFT != STATE_FINALIZED))
            continue;
        uint64_t place = within(kernel, descriptor, "prb_desc", "text_blk_lpos");
        uint64_t begin = get(kernel, place, "prb_data_blk_lpos", "begin", 8);
        uint64_t next = get(kernel, place, "prb_data_blk_lpos", "next", 8);
        if (begin & 1) // no text
            continue;
        // A block that would cross the ring's end is at its start. It begins with the id.
        bool wraps = begin >> size_bits != (next - 1) >> size_bits;
        uint64_t text = data + (wraps ? 0 : begin % ((uint64_t)1 << size_bits)) + sizeof id;
        if (!wraps && next % ((uint64_t)1 << size_bits) == 0 &&
            kernel_number(kernel, data, 8) == (id & id_mask))
            text = data + sizeof id;
        uint64_t info = infos + id % count * info_size;
        uint64_t length = within(kernel, info, "printk_info", "text_len");
        whole &= add_record(kernel, dump, get(kernel, info, "printk_info", "ts_nsec", 8),
                            length + 2, text, kernel_number(kernel, length, 2));
    }
    return whole;
}

// Before: records in a row, with one of no length where they wrap.
static bool read_records(struct kernel *kernel, struct kernel_dump *dump)
{
    uint64_t buffer = kernel_number(kernel, names_address(kernel, "log_buf"), 8);
    uint64_t at = kernel_number(kernel, names_address(kernel, "log_first_idx"), 4);
    uint64_t end = kernel_number(kernel, names_address(kernel, "log_next_idx"), 4);
    uint64_t header_size = buffer ? size_of(kernel, "printk_log") : 0;
    for (bool wrapped = false; header_size && at != end && at >> LARGEST_LOG_BITS == 0;) {
        uint64_t record = buffer + at, size = get(kernel, record, "printk_log", "len", 2);
        if (!size && !wrapped) {
            wrapped = true;
            at = 0;
            continue;
        }
        if (size < header_size ||
            !add_record(kernel, dump, get(kernel, record, "printk_log", "ts_nsec", 8),
                        within(kernel, record, "printk_log", "dict_len") + 2, record + header_size,
                        get(kernel, record, "printk_log", "text_len", 2)))
            return false;
        at += size;
    }
    return header_size && at == end;
}

static bool tells_of_fault(const char *text)
{
    static const char *const patterns[] = {
        "Unable to handle kernel *",
        "BUG: *",
        "kernel BUG at *",
        "watchdog: BUG: *",
        "*hard LOCKUP*",
        "Insufficient stack space*",
        "SError Interrupt*",
        "Unhandled fault*",
        "*general protection fault*",
        "INFO: task * blocked for*",
        "Internal error: *",
    };
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (wildcard_match(patterns[i], text, false))
            return true;
    return false;
}

// Of the faults that the log tells of, the first of the last burst led to the end.
static void find_panic(struct kernel_dump *dump)
{
    static const char lead[] = "Kernel panic - not syncing: ";
    static const uint64_t burst_ns = 3000000000;
    uint64_t fault_ns = 0;
    vec_each (line, &dump->log) {
        if (!line->is_kernels || line->continues)
            continue;
        if (string_starts(line->text, lead)) {
            dump->panic = line->text + strlen(lead);
            if (line->time_ns - fault_ns > burst_ns)
                dump->fault = NULL;
            return;
        }
        if (!tells_of_fault(line->text))
            continue;
        if (!dump->fault || line->time_ns - fault_ns > burst_ns)
            dump->fault = line->text;
        fault_ns = line->time_ns;
    }
}

// Each report of a fault or a panic has a line that begins "CPU: 3 ".
static int64_t blamed_cpu(const struct kernel_dump *dump)
{
    int64_t cpu = TASK_UNKNOWN;
    bool panicked = false;
    vec_each (line, &dump->log) {
        panicked |= line->is_kernels && string_starts(line->text, "Kernel panic");
        // Once the other CPUs have been told to stop, they may report too.
        if (panicked && string_starts(line->text, "SMP: stopping"))
            break;
        if (line->is_kernels && string_starts(line->text, "CPU: ") && strstr(line->text, "Comm:")) {
            cpu = strtol(line->text + strlen("CPU: "), NULL, 10);
            if (panicked)
                break;
        }
    }
    return cpu;
}

int64_t log_load(struct kernel *kernel, struct kernel_dump *dump)
{
    uint64_t pointer = names_address(kernel, "prb");
    if (!(pointer ? read_rings(kernel, dump, kernel_number(kernel, pointer, 8))
                  : read_records(kernel, dump)))
        target_note(kernel->target, "%s, so a panic may have gone unnoticed",
                    dump->log.count ? "part of the kernel log cannot be read"
                                    : "the kernel log cannot be read");
    find_panic(dump);
    return blamed_cpu(dump);
}
