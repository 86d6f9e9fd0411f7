// Finds the code behind an IFUNC, such as the strlen that was chosen for the recording's processor.
#include <string.h>

#include "query/ttd/functions.h"
#include "symbols/elf_file.h"

struct binding {
    uint64_t slot;
    uint64_t resolver; // or 0, with a name
    const char *name;
    const struct history_module *module;
};

// Every relocation that may hold a function's address.
struct bindings {
    VEC(struct binding) all;
};

static void add_section(struct travel *travel, const struct history_module *module,
                        const struct elf_file *file, const char *section, struct bindings *out)
{
    uint64_t bias = module->start - elf_file_base(file);
    struct cursor entries = elf_file_section_bytes(file, section);
    struct cursor symbols = elf_file_section_bytes(file, ".dynsym");
    struct cursor names = elf_file_section_bytes(file, ".dynstr");
    for (Elf64_Rela entry; cursor_read(&entries, &entry, sizeof entry), !entries.failed;) {
        uint64_t type = ELF64_R_TYPE(entry.r_info);
        struct binding binding = {bias + entry.r_offset, .module = module};
        if (type == R_X86_64_IRELATIVE) {
            binding.resolver = bias + entry.r_addend;
        } else if (type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT) {
            struct cursor symbol = symbols, name = names;
            cursor_seek(&symbol, ELF64_R_SYM(entry.r_info) * sizeof(Elf64_Sym));
            cursor_seek(&name, cursor_le32(&symbol));
            binding.name = travel_intern(travel, cursor_string(&name));
        } else {
            continue;
        }
        vec_push(&out->all, binding);
    }
}

static void bindings_destroy(void *state)
{
    vec_deinit(&((struct bindings *)state)->all);
    free(state);
}

// Kept with the first module's target, since a wildcard asks about many functions.
static const struct bindings *bindings_of(struct travel *travel)
{
    struct target *holder = travel_module(travel, travel->history->modules.items)->target;
    vec_each (attachment, &holder->attachments)
        if (attachment->destroy == bindings_destroy)
            return attachment->state;
    struct bindings *bindings = xcalloc(1, sizeof *bindings);
    vec_push(&holder->attachments, {bindings, bindings_destroy});
    vec_each (module, &travel->history->modules) {
        struct target *target = travel_module(travel, module)->target;
        SCOPED(elf_file_destroy)
        struct elf_file *file =
            elf_file_from_fd(target->ops->open_module(target, target->modules.items));
        if (file) {
            add_section(travel, module, file, ".rela.plt", bindings);
            add_section(travel, module, file, ".rela.dyn", bindings);
        }
    }
    return bindings;
}

static struct position last_moment_of(const struct travel *travel, const struct history_module *a,
                                      const struct history_module *b)
{
    uint64_t unloaded = MIN(a->unloaded, b->unloaded);
    return unloaded == NEVER ? travel->history->last : (struct position){unloaded - 1, 0};
}

// For a function that was reached only through dlsym.
static struct error *watch_resolver(struct travel *travel, const struct history_module *module,
                                    uint64_t resolver, uint64_t *out)
{
    struct search search = {.functions = &resolver, .function_count = 1};
    SCOPED(scan_destroy) struct scan *scan = NULL;
    TRY(timeline_scan(travel->timeline, &search, (struct position){module->loaded, 0},
                      last_moment_of(travel, module, module), &scan));
    const struct hit *hit;
    do
        TRY(scan_next(scan, &hit));
    while (hit && hit->kind != HIT_RETURN);
    *out = hit ? hit_state(hit)->cpu.gpr[RAX] : 0;
    return NULL;
}

struct error *indirect_function_target(struct travel *travel, const struct history_module *module,
                                       const struct symbol *resolver, bool may_replay,
                                       uint64_t *out)
{
    const char *name = travel_intern(travel, resolver->name);
    const struct bindings *bindings = bindings_of(travel);
    for (int by_name = false; by_name <= true; by_name++) {
        vec_each (binding, &bindings->all) {
            // Until it is bound, a slot with a name points into its own module.
            if (by_name ? binding->name != name || binding->module == module ||
                              binding->module->loaded >= module->unloaded ||
                              module->loaded >= binding->module->unloaded
                        : binding->resolver != resolver->address || binding->module != module)
                continue;
            size_t done;
            TRY(travel_read(travel, last_moment_of(travel, module, binding->module), binding->slot,
                            out, sizeof *out, &done));
            if (done == sizeof *out && *out >= module->start && *out < module->end)
                return NULL;
        }
    }
    *out = 0;
    return may_replay ? watch_resolver(travel, module, resolver->address, out) : NULL;
}
