// Finds a process's own pages, and which of them have changed since the last pass. The kernel tells
// where it can (userfaultfd's asynchronous write protection, Linux 6.7); elsewhere hashes do.
#pragma once

#include <sys/types.h>

#include "runtime/abi.h"

// What a replay has in a page that it is not given.
enum page_source {
    PAGES_OF_ZEROES,
    PAGES_OF_FILE,
    PAGES_UNKNOWN, // so all of them count as the process's own
};

// Pages that neither function hears of are as their source has them.
struct page_visitor {
    void (*changed)(struct page_visitor *visitor, uint64_t address, const void *bytes, size_t size);
    void (*unchanged)(struct page_visitor *visitor, uint64_t address, uint64_t size);
};

struct dirty;

// `memory` stays the caller's. Unless it `remembers`, every page counts as changed in each pass.
struct dirty *dirty_create(int dir, pid_t pid, int memory, bool remembers);
void dirty_destroy(struct dirty *dirty); // the process loses all write protection

bool dirty_kernel_can_help(const struct dirty *dirty);
// Takes over a userfaultfd that the process has just made with DIRTY_USERFAULT_FLAGS.
void dirty_use_userfault(struct dirty *dirty, int fd);
// Call this before the program runs natively: the kernel keeps watched mappings apart from their
// neighbours, which makes an mremap across them fail.
void dirty_drop_userfault(struct dirty *dirty);
bool dirty_has_userfault(const struct dirty *dirty);
// Registers memory with the userfaultfd. Fails if the program has one of its own there.
bool dirty_watch(struct dirty *dirty, struct span range);
#define DIRTY_USERFAULT_FLAGS (O_CLOEXEC | O_NONBLOCK | 1 /* UFFD_USER_MODE_ONLY */)

// A pass scans each range once, while none of the program's code runs.
void dirty_begin_pass(struct dirty *dirty);
// The range lies in one mapping. Its content is read `distance` bytes further on.
void dirty_scan(struct dirty *dirty, struct span range, int64_t distance, enum page_source source,
                struct page_visitor *visitor);
// These two stand in for a scan of anonymous memory that is read from a forked copy instead: the
// first at the moment of the fork, the second once the copy has been scanned.
void dirty_protect(struct dirty *dirty, struct span range);
void dirty_adopt(struct dirty *dirty, const struct dirty *of_copy);
