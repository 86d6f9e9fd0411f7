#include "kernel/place.h"

#include "kernel/boot.h"

enum {
    BLOCK = 1 << 16,
    ENOUGH_VOTES = 256,
    FEWEST_VOTES = 4,
};

// An empty list points to itself twice, so in the linear map it tells its own physical address.
static bool vote(struct ram *ram, const struct boot *boot, const struct ram_piece *piece,
                 uint64_t *address)
{
    DEFER(map_deinit) struct map votes = {0};
    SCOPED(free) uint64_t *words = xmalloc(BLOCK);
    uint64_t most = 0, physical;
    for (uint64_t at = 0; at < piece->size && most < ENOUGH_VOTES; at += BLOCK) {
        size_t count = ram_read(ram, piece->address + at, words, MIN(BLOCK, piece->size - at)) / 8;
        for (size_t i = 0; i + 1 < count; i++) {
            uint64_t value = le64toh(words[i]), offset = at + i * 8;
            if (words[i] != words[i + 1] || !is_kernel_pointer(value) || (value - offset) % 4096 ||
                !boot_linear_to_physical(boot, value, &physical) || physical < offset)
                continue;
            uint64_t tally = ++map_slot(&votes, physical - offset)->number;
            if (tally > most) {
                most = tally;
                *address = physical - offset;
            }
        }
    }
    return most >= FEWEST_VOTES;
}

static bool overlaps(const struct ram *ram, const uint64_t *addresses, const bool *settled,
                     size_t piece, uint64_t address)
{
    for (size_t i = 0; i < ram->pieces.count; i++)
        if (settled[i] && address < addresses[i] + ram->pieces.items[i].size &&
            addresses[i] < address + ram->pieces.items[piece].size)
            return true;
    return false;
}

// A piece in which nothing tells is taken to adjoin the piece before it, or else the next.
static void adjoin(const struct ram *ram, uint64_t *addresses, bool *settled)
{
    const struct ram_piece *pieces = ram->pieces.items;
    for (size_t i = 1; i < ram->pieces.count; i++) {
        uint64_t address = addresses[i - 1] + pieces[i - 1].size;
        if (!settled[i] && settled[i - 1] && !overlaps(ram, addresses, settled, i, address)) {
            addresses[i] = address;
            settled[i] = true;
        }
    }
    for (size_t i = ram->pieces.count - 1; i-- > 0;) {
        uint64_t address = addresses[i + 1] - pieces[i].size;
        if (!settled[i] && settled[i + 1] && addresses[i + 1] >= pieces[i].size &&
            !overlaps(ram, addresses, settled, i, address)) {
            addresses[i] = address;
            settled[i] = true;
        }
    }
}

void place_pieces(struct ram *ram, const struct boot *boot, uint64_t found, uint64_t physical)
{
    size_t count = ram->pieces.count;
    SCOPED(free) uint64_t *addresses = xcalloc(count, sizeof *addresses);
    SCOPED(free) bool *settled = xcalloc(count, sizeof *settled);
    for (size_t i = 0; i < count; i++) {
        const struct ram_piece *piece = &ram->pieces.items[i];
        bool holds = found - piece->address < piece->size;
        addresses[i] = piece->address + (holds ? physical - found : 0);
        settled[i] = holds || piece->address < RAM_UNPLACED;
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t address = 0;
        if (!settled[i] && boot && vote(ram, boot, &ram->pieces.items[i], &address) &&
            !overlaps(ram, addresses, settled, i, address)) {
            addresses[i] = address;
            settled[i] = true;
        }
    }
    if (count)
        adjoin(ram, addresses, settled);
    ram_set_addresses(ram, addresses);
}
