// The PAGEMAP_SCAN request of Linux 6.7, which older headers lack.
#pragma once

#include <stdint.h>
#include <sys/ioctl.h>

struct scan_request {
    uint64_t size, flags, start, end, walk_end, found, found_limit, page_limit;
    uint64_t inverted, all_of, any_of, returned;
};

struct scan_result {
    uint64_t start, end, categories;
};

#define SCAN_PAGEMAP _IOWR('f', 16, struct scan_request)

enum scan_flags {
    SCAN_PROTECTS = 1,
    SCAN_NEEDS_REGISTRATION = 2,
};

enum scan_categories {
    SCAN_WRITTEN = 1 << 1,
    SCAN_OF_FILE = 1 << 2,
    SCAN_PRESENT_OR_SWAPPED = 1 << 3 | 1 << 4,
    SCAN_ZERO_PAGE = 1 << 5,
};
