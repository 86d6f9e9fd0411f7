// The table of volatile ranges, and reading and writing the program's memory through it.
#include "runtime/record/runtime.h"

size_t volatile_count;
static struct volatile_range ranges[MAX_VOLATILE_RANGES]; // sorted

// The index of the first range that ends after the address.
static size_t index_after(uint64_t address)
{
    static size_t latest; // accesses come in runs
    if (latest < volatile_count && ranges[latest].start <= address && address < ranges[latest].end)
        return latest;
    size_t low = 0, high = volatile_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ranges[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return latest = low;
}

struct volatile_range *volatile_next(uint64_t address, uint64_t end)
{
    size_t i = index_after(address);
    return i < volatile_count && ranges[i].start < end && address < end ? &ranges[i] : NULL;
}

struct volatile_range *volatile_at(uint64_t address)
{
    return volatile_next(address, address + 1);
}

bool volatile_is_alias(uint64_t address)
{
    for (const struct volatile_range *range = ranges; range < ranges + volatile_count; range++)
        if (address - range->alias - range->start < range->end - range->start)
            return true;
    return false;
}

static void insert(size_t index, struct volatile_range range)
{
    for (size_t i = volatile_count++; i > index; i--)
        ranges[i] = ranges[i - 1];
    ranges[index] = range;
}

static void erase(size_t index, size_t count)
{
    volatile_count -= count;
    for (size_t i = index; i < volatile_count; i++)
        ranges[i] = ranges[i + count];
}

static void split_at(uint64_t address)
{
    struct volatile_range *range = volatile_at(address);
    if (!range || range->start == address)
        return;
    struct volatile_range upper = *range;
    upper.starts_mapping = false;
    upper.start = range->end = address;
    insert(range - ranges + 1, upper);
}

bool volatile_has_room(void)
{
    return volatile_count + 8 < MAX_VOLATILE_RANGES;
}

static bool move_mapping(uint64_t from, uint64_t to, uint64_t size)
{
    return !sys_failed(SYS(mremap, from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to));
}

static bool cover_one(const struct volatile_start *one, int64_t alias, int64_t shadow)
{
    uint64_t start = one->start, size = one->end - start;
    if (!volatile_has_room() || !move_mapping(start, start + alias, size))
        return false;
    if (sys_failed(SYS(mmap, start, size, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1))) {
        move_mapping(start + alias, start, size);
        return false;
    }
    insert(index_after(start),
           (struct volatile_range){start, one->end, alias, shadow, (int)one->access, true});
    return true;
}

bool volatile_cover_neighbours(const struct volatile_start *first, size_t count)
{
    uint64_t start = first->start, end = first[count - 1].end, done = start;
    uint64_t alias = (uint64_t)own_memory(end - start, PROT_NONE);
    uint64_t shadow = (uint64_t)own_memory(end - start, PROT_READ | PROT_WRITE);
    for (size_t i = 0; i < count && alias && shadow; i++) {
        if (!cover_one(&first[i], (int64_t)(alias - start), (int64_t)(shadow - start)))
            break;
        done = first[i].end;
    }
    if (alias && done < end)
        SYS(munmap, alias + (done - start), end - done);
    if (shadow && done < end)
        SYS(munmap, shadow + (done - start), end - done);
    return done == end;
}

bool volatile_cover(uint64_t start, uint64_t end, int access)
{
    return volatile_cover_neighbours(&(struct volatile_start){start, end, .access = access}, 1);
}

static void remove_ranges(uint64_t start, uint64_t end, bool move_back)
{
    split_at(start);
    split_at(end);
    size_t first = index_after(start), count = 0;
    for (; first + count < volatile_count && ranges[first + count].start < end; count++) {
        const struct volatile_range *range = &ranges[first + count];
        uint64_t size = range->end - range->start;
        bool is_back = move_back && move_mapping(range->start + range->alias, range->start, size);
        if (!is_back)
            SYS(munmap, range->start + range->alias, size);
        if (move_back && !is_back) // a child inherits the cover in spite of MADV_DONTFORK
            SYS(munmap, range->start, size);
        SYS(munmap, range->start + range->shadow, size);
    }
    erase(first, count);
}

void volatile_uncover(uint64_t start, uint64_t end)
{
    guards_open(start, end);
    remove_ranges(start, end, true);
}

void volatile_forget(uint64_t start, uint64_t end)
{
    remove_ranges(start, end, false);
}

static void merge_neighbours(uint64_t start, uint64_t end)
{
    for (size_t i = MAX(index_after(start), 1); i < volatile_count && ranges[i].start <= end; i++) {
        struct volatile_range *before = &ranges[i - 1], *range = &ranges[i];
        if (before->end == range->start && !range->starts_mapping &&
            before->alias == range->alias && before->shadow == range->shadow &&
            before->access == range->access) {
            before->end = range->end;
            erase(i--, 1);
        }
    }
}

long volatile_protect(uint64_t start, uint64_t end, int access)
{
    long result = 0;
    split_at(start);
    split_at(end);
    for (uint64_t at = start, next; at < end && !result; at = next) {
        struct volatile_range *range = volatile_next(at, end);
        bool inside = range && range->start == at;
        next = inside ? range->end : range ? range->start : end;
        result = SYS(mprotect, inside ? at + range->alias : at, next - at, access);
        if (inside && !result)
            range->access = access;
    }
    merge_neighbours(start, end);
    return result;
}

uint64_t reachable(uint64_t address)
{
    const struct volatile_range *range = volatile_at(address);
    return range ? address + range->alias : address;
}

// The leading part of the bytes that is all volatile, in *range, or all ordinary.
static size_t leading_part(uint64_t address, size_t size, const struct volatile_range **range)
{
    *range = volatile_next(address, address + size);
    if (!*range)
        return size;
    if ((*range)->start <= address)
        return MIN(size, (*range)->end - address);
    size = (*range)->start - address;
    *range = NULL;
    return size;
}

bool guest_read(void *to, uint64_t address, size_t size)
{
    const struct volatile_range *range;
    for (size_t done = 0, part; done < size; done += part) {
        part = leading_part(address + done, size - done, &range);
        uint64_t from = address + done + (range ? range->alias : 0);
        if (!safe_copy((char *)to + done, (const void *)from, part))
            return false;
    }
    return true;
}

bool guest_can_write(uint64_t address)
{
    const struct volatile_range *range = volatile_at(address);
    char byte;
    return guest_read(&byte, address, 1) &&
           (range ? range->access & PROT_WRITE : safe_copy((void *)address, &byte, 1));
}

bool guest_write(uint64_t address, const void *from, size_t size)
{
    const struct volatile_range *range;
    for (size_t done = 0, part; done < size; done += part) {
        uint64_t at = address + done;
        const char *bytes = (const char *)from + done;
        part = leading_part(at, size - done, &range);
        if (!safe_copy((void *)(at + (range ? range->alias : 0)), bytes, part)) {
            if (!range)
                log_memory(at, part, WRITE_BY_KERNEL); // some of it may have been written
            return false;
        }
        if (range)
            memcpy((void *)(at + range->shadow), bytes, part);
        log_bytes(at, bytes, part, WRITE_BY_KERNEL);
    }
    return true;
}
