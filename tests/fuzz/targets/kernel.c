// A kernel's dump in each container: VMCOREINFO, page tables, kallsyms, BTF, tasks, stacks, log.
#include "format/kdump.h"
#include "fuzz/reports.h"

enum {
    MOST_PAGES = 16
};

// Also those that no analysis asks for.
static void expand_pages(const uint8_t *data, size_t size)
{
    fuzz_offer("kdump", data, size);
    DEFER(mapped_file_close) struct mapped_file file = {0};
    ASSERT(fuzz_ok(mapped_file_open("kdump", &file)));
    DEFER(kdump_deinit) struct kdump dump = {0};
    if (!kdump_recognise(&file) || !fuzz_ok(kdump_parse(&file, &dump)))
        return;
    SCOPED(free) uint8_t *bytes = xmalloc(dump.page_size);
    for (uint64_t page = 0, count = 0;
         count < MOST_PAGES && (page = kdump_next_page(&dump, page)) < dump.page_count; count++)
        kdump_read_page(&dump, page++, bytes);
}

FUZZ_TARGET(kernel)
{
    expand_pages(data, size);
    DEFER(evidence_close) struct evidence evidence = {0};
    evidence.target_options.kernel =
        (struct kernel_options){.expected = true, .raw_stacks = size % 2, .log_suffices = true};
    if (fuzz_open(&evidence, data, size))
        fuzz_report_why(&evidence);
}
