#include "kernel/boot.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/strings.h"
#include "kernel/discover.h"
#include "kernel/place.h"

#define X64_IMAGE_MAP 0xffffffff80000000
#define WIDEST_RAM ((uint64_t)1 << 40)

enum {
    NOTE_TEXT_OFFSET = 24, // the note has a page to itself: its header, its name, then the text
    UTS_FIELD = 65,
    UTS_RELEASE = 2 * UTS_FIELD,
    UTS_MACHINE = 4 * UTS_FIELD,
    IMAGE_TAIL = 8 << 20, // how far the data may reach beyond init_uts_ns
    IMAGE_HEAD = 4 << 20, // and the image before its text
    MOST_CANDIDATES = 64,
};

// How well a VMCOREINFO agrees with the memory.
enum fit {
    FIT_NONE,
    FIT_IMAGE, // its kernel is where it says
    FIT_PAGE_TABLES,
};

struct contest {
    struct ram *ram;
    struct boot candidate, best;
    enum fit fit;           // of the best
    u64_vec given, placed;  // the pieces' addresses, as given and for the best
    struct string_map seen; // texts
    size_t failures, rivals;
    char failed_release[RELEASE_SIZE], foreign_machine[UTS_FIELD];
};

static void contest_deinit(struct contest *contest)
{
    vec_deinit(&contest->given);
    vec_deinit(&contest->placed);
    string_map_deinit(&contest->seen);
}

bool boot_linear_to_physical(const struct boot *boot, uint64_t address, uint64_t *physical)
{
    uint64_t bits, base, kernel = boot->uts_address - boot->image_offset;
    if (!vmcoreinfo_number(&boot->info, &bits, "NUMBER(VA_BITS)") || bits - 36 > 16 ||
        !vmcoreinfo_number(&boot->info, &base, "NUMBER(PHYS_OFFSET)"))
        return false;
    // The map is the lower half of the kernel's addresses; before 5.4 it was the upper.
    bits -= !(boot->text_start >> (bits - 1) & 1);
    *physical = address + ((uint64_t)1 << bits) + base;
    return address >= -((uint64_t)1 << bits) && *physical - kernel + WIDEST_RAM < 2 * WIDEST_RAM;
}

uint64_t boot_translate(const struct boot *boot, struct ram *ram, uint64_t address,
                        uint64_t *physical)
{
    uint64_t size = boot->has_page_tables ? mmu_translate(&boot->mmu, ram, address, physical) : 0;
    if (size)
        return size;
    uint64_t image_end = boot->uts_address + (boot->has_page_tables ? 0 : IMAGE_TAIL);
    if (address >= boot->text_start && address < image_end)
        *physical = address - boot->image_offset;
    else if (!boot_linear_to_physical(boot, address, physical))
        return 0;
    return 4096 - address % 4096;
}

static bool is_uts_name(struct ram *ram, uint64_t address, const char *release)
{
    char name[UTS_RELEASE + UTS_FIELD];
    return ram_read(ram, address, name, sizeof name) == sizeof name &&
           memcmp(name, "Linux", 6) == 0 && strncmp(name + UTS_RELEASE, release, UTS_FIELD) == 0;
}

// The width in use need not be the one that the kernel was built for, so each is tried.
static bool find_page_tables(struct boot *boot, struct ram *ram)
{
    static const unsigned widths[] = {48, 39, 52, 47, 42, 36, 57};
    uint64_t physical, page_size = 0;
    const char *root = boot->mmu.cpu == CPU_AARCH64 ? "swapper_pg_dir" : "init_top_pgt";
    uint64_t table = vmcoreinfo_symbol(&boot->info, root);
    boot->mmu.root =
        (table ? table : vmcoreinfo_symbol(&boot->info, "init_level4_pgt")) - boot->image_offset;
    vmcoreinfo_number(&boot->info, &boot->mmu.encryption_mask, "NUMBER(sme_mask)");
    vmcoreinfo_number(&boot->info, &page_size, "PAGESIZE");
    boot->mmu.page_bits = page_size == 65536 ? 16 : page_size == 16384 ? 14 : 12;
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        boot->mmu.address_bits = widths[i];
        if (mmu_translate(&boot->mmu, ram, boot->uts_address, &physical) &&
            physical == boot->uts_address - boot->image_offset)
            return true;
    }
    boot->mmu.address_bits = 48;
    return false;
}

// Another boot may have put the same kernel at the same physical address. But a pointer in the
// image shows which virtual address it has now.
static bool is_relocated_alike(const struct boot *boot, struct ram *ram)
{
    uint64_t pointer = vmcoreinfo_symbol(&boot->info, "kallsyms_relative_base"), value = 0;
    if (!pointer)
        pointer = vmcoreinfo_symbol(&boot->info, "log_buf");
    ram_read(ram, pointer - boot->image_offset, &value, sizeof value);
    value = le64toh(value);
    return !pointer || (value > boot->text_start - IMAGE_HEAD &&
                        (value <= boot->text_start ||
                         (value > boot->uts_address && value < boot->uts_address + IMAGE_TAIL)));
}

// Supposes that the candidate's init_uts_ns is what stands at `found`.
static enum fit try_placing(struct contest *contest, uint64_t found)
{
    struct boot *boot = &contest->candidate;
    uint64_t physical = boot->uts_address - boot->image_offset;
    if (!is_uts_name(contest->ram, found, boot->info.release) ||
        (found != physical && found < RAM_UNPLACED))
        return FIT_NONE;
    place_pieces(contest->ram, boot, found, physical);
    boot->has_page_tables = find_page_tables(boot, contest->ram);
    enum fit fit = boot->has_page_tables                    ? FIT_PAGE_TABLES
                   : is_relocated_alike(boot, contest->ram) ? FIT_IMAGE
                                                            : FIT_NONE;
    contest->rivals +=
        fit == FIT_PAGE_TABLES && contest->fit == fit && boot->mmu.root != contest->best.mmu.root;
    if (fit > contest->fit) {
        contest->fit = fit;
        contest->best = *boot;
        ram_get_addresses(contest->ram, &contest->placed);
    }
    ram_set_addresses(contest->ram, contest->given.items);
    return fit;
}

struct uts_search {
    struct contest *contest;
    enum fit fit;
};

static bool visit_uts_name(uint64_t address, void *context)
{
    struct uts_search *search = context;
    enum fit fit = try_placing(search->contest, address);
    search->fit = MAX(search->fit, fit);
    return fit != FIT_PAGE_TABLES;
}

static bool visit_foreign_name(uint64_t address, void *context)
{
    struct contest *contest = context;
    char machine[UTS_FIELD] = "";
    if (is_uts_name(contest->ram, address, contest->candidate.info.release))
        ram_read(contest->ram, address + UTS_MACHINE, machine, sizeof machine - 1);
    if (machine[0])
        memcpy(contest->foreign_machine, machine, sizeof machine);
    return !machine[0];
}

static bool read_layout(struct boot *boot)
{
    uint64_t base, name_offset = 4; // before 5.11, a counter came first
    boot->text_start = vmcoreinfo_symbol(&boot->info, "_stext");
    vmcoreinfo_number(&boot->info, &name_offset, "OFFSET(uts_namespace.name)");
    boot->uts_address = vmcoreinfo_symbol(&boot->info, "init_uts_ns") + name_offset;
    boot->mmu = (struct mmu){.cpu = CPU_AARCH64};
    if (vmcoreinfo_number(&boot->info, &boot->image_offset, "NUMBER(kimage_voffset)"))
        return true;
    if (!vmcoreinfo_number(&boot->info, &base, "NUMBER(phys_base)"))
        return false;
    boot->mmu.cpu = CPU_X86_64;
    boot->image_offset = X64_IMAGE_MAP - base;
    return true;
}

static void judge(struct contest *contest, const void *text, size_t size, bool aligned)
{
    static const char system[UTS_FIELD] = "Linux";
    struct boot *boot = &contest->candidate;
    struct ram *ram = contest->ram;
    if (!vmcoreinfo_parse(text, size, &boot->info) ||
        string_map_slot(&contest->seen, boot->info.text, strlen(boot->info.text))->number++)
        return;
    struct uts_search search = {contest, FIT_NONE};
    if (read_layout(boot)) {
        uint64_t physical = boot->uts_address - boot->image_offset;
        search.fit = try_placing(contest, physical);
        if (!search.fit && ram_has_unplaced(ram))
            ram_search(ram, system, sizeof system, aligned ? physical % 4096 : ANY_PHASE,
                       visit_uts_name, &search);
    } else if (contest->fit == FIT_NONE && !contest->foreign_machine[0]) {
        ram_search(ram, system, sizeof system, ANY_PHASE, visit_foreign_name, contest);
    }
    if (search.fit == FIT_NONE) {
        contest->failures++;
        memcpy(contest->failed_release, boot->info.release, RELEASE_SIZE);
    }
}

static bool visit_text(uint64_t address, void *context)
{
    struct contest *contest = context;
    char text[VMCOREINFO_LIMIT];
    bool aligned = address % 4096 == NOTE_TEXT_OFFSET || address % 4096 == 0;
    judge(contest, text, ram_read(contest->ram, address, text, sizeof text), aligned);
    // Only raw RAM is searched to its end for rivals: a container was made from a running boot.
    return contest->seen.count < MOST_CANDIDATES &&
           !(contest->fit == FIT_PAGE_TABLES && contest->ram->kdump);
}

static void judge_discovered(const char *text, void *context)
{
    struct contest *contest = context;
    size_t failures = contest->failures;
    char release[RELEASE_SIZE];
    memcpy(release, contest->failed_release, sizeof release);
    judge(contest, text, strlen(text), false);
    memcpy(contest->failed_release, release, sizeof release);
    contest->failures = failures;
}

static struct error *explain_failure(const struct contest *contest)
{
    const struct ram *ram = contest->ram;
    const char *machine = contest->foreign_machine;
    if (!machine[0] && ram->kdump && !string_equal(ram->kdump->machine, "Unknown"))
        machine = ram->kdump->machine;
    if (machine[0] && !string_equal(machine, "aarch64") && !string_equal(machine, "x86_64"))
        return unsupported_cpu(machine);
    if (!contest->failures)
        return NULL;
    bool given = !ram->kdump && ram->pieces.count && ram->pieces.items[0].address < RAM_UNPLACED &&
                 !ram->pieces.items[0].offset;
    return error_remedy(
        error_new("its VMCOREINFO describes Linux %s, but that kernel is not where it says: %s",
                  contest->failed_release,
                  ram->truncated ? "the dump is truncated"
                  : given        ? "the address given for the RAM is wrong, or a piece is missing"
                          : "the dump is incomplete or damaged, or that was an earlier boot"),
        given ? "leave out the addresses to have them found"
              : "copy the dump again, and give every piece of the RAM");
}

static void add_notes(struct kernel *kernel, const struct contest *contest)
{
    if (contest->failures)
        target_note(kernel->target,
                    "a stale or damaged VMCOREINFO (of Linux %s) does not fit this memory, as if "
                    "from an earlier boot; it was ignored",
                    contest->failed_release);
    if (contest->rivals)
        target_note(kernel->target, "the memory holds more than one intact kernel, perhaps of an "
                                    "earlier boot or a crash kernel; the first was taken");
    if (!kernel->boot.has_page_tables)
        target_note(kernel->target,
                    "the kernel's page tables are missing or damaged, so stacks and modules cannot "
                    "be read: the dump is truncated, or a piece of the RAM is missing");
    for (size_t i = 0; i < kernel->ram.pieces.count; i++)
        if (kernel->ram.pieces.items[i].address >= RAM_UNPLACED)
            target_note(kernel->target,
                        "the address of piece %zu could not be found, so it was left out: give it "
                        "as FILE@ADDRESS",
                        i + 1);
}

struct error *boot_find(struct kernel *kernel, bool *found)
{
    // The note, then the kernel's working copy of its text, then wherever older kernels have them.
    static const uint64_t phases[] = {NOTE_TEXT_OFFSET, 0, ANY_PHASE};
    struct ram *ram = &kernel->ram;
    DEFER(contest_deinit) struct contest contest = {.ram = ram};
    ram_get_addresses(ram, &contest.given);
    judge(&contest, ram->vmcoreinfo.data, ram->vmcoreinfo.size, true);
    for (size_t i = 0; i < COUNT_OF(phases) && contest.fit != FIT_PAGE_TABLES; i++)
        ram_search(ram, "OSRELEASE=", 10, phases[i], visit_text, &contest);
    if (contest.fit == FIT_NONE)
        discover_vmcoreinfo(ram, judge_discovered, &contest);
    *found = contest.fit != FIT_NONE;
    if (!*found)
        return explain_failure(&contest);
    kernel->boot = contest.best;
    ram_set_addresses(ram, contest.placed.items);
    add_notes(kernel, &contest);
    return NULL;
}
