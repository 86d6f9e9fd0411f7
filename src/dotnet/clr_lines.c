// Source lines of managed code, from the portable PDB that lies beside its assembly.
#include "base/file.h"
#include "base/strings.h"
#include "dotnet/clr_threads.h"
#include "format/portable_pdb.h"

#define IL_PROLOG 0xfffffffeU
#define IL_EPILOG 0xfffffffdU // the least of the offsets that are none

struct pdb {
    struct mapped_file file;
    struct portable_pdb tables;
    bool is_usable;
};

struct place {
    const struct clr_method *method;
    const char *file;
    uint32_t line;
};

static bool map_file(int fd, struct mapped_file *out)
{
    SCOPED(error_free) struct error *err = fd < 0 ? NULL : mapped_file_adopt(fd, out);
    return fd >= 0 && !err && out->size;
}

// An assembly's debug directory holds "RSDS" and its PDB's id.
static bool is_built_with(struct clr *clr, const char *assembly, const struct portable_pdb *pdb)
{
    uint8_t record[4 + PORTABLE_PDB_GUID_SIZE] = {'R', 'S', 'D', 'S'};
    memcpy(record + 4, pdb->guid, PORTABLE_PDB_GUID_SIZE);
    DEFER(mapped_file_close) struct mapped_file file = {0};
    return map_file(clr_open_assembly(clr, assembly), &file) &&
           memmem(file.data, file.size, record, sizeof record);
}

static const struct pdb *pdb_of(struct clr *clr, const char *assembly)
{
    struct target *target = clr->target;
    if (!assembly || !string_ends(assembly, ".dll") || !target->ops->open_file)
        return NULL;
    uint64_t key = hash_bytes(assembly, strlen(assembly));
    struct pdb *pdb = map_get(&clr->pdbs, key);
    if (!pdb) {
        pdb = map_slot(&clr->pdbs, key)->pointer = ARENA_NEW(&clr->arena, struct pdb);
        SCOPED(free)
        char *path = xasprintf("%.*s.pdb", (int)(strlen(assembly) - strlen(".dll")), assembly);
        bool exists = map_file(target->ops->open_file(target, path), &pdb->file);
        pdb->is_usable = exists &&
                         portable_pdb_open(pdb->file.data, pdb->file.size, &pdb->tables) &&
                         is_built_with(clr, assembly, &pdb->tables);
        if (exists && !pdb->is_usable)
            target_note(target,
                        "%s is not the portable PDB of the build that ran, so there are "
                        "no lines from it",
                        path);
    }
    return pdb->is_usable ? pdb : NULL;
}

void clr_lines_deinit(struct clr *clr)
{
    map_each (entry, &clr->pdbs)
        mapped_file_close(&((struct pdb *)entry->value.pointer)->file);
    map_deinit(&clr->pdbs);
    map_deinit(&clr->places);
}

static bool find_il_offset(struct clr *clr, uint64_t pc, uint32_t *out)
{
    uint64_t search, instance = 0;
    uint32_t count = 0;
    if (DAC_RESULT(clr->dac, clr->process, PROCESS_BEGIN_METHODS_AT, DAC_VALUE(pc), DAC_VALUE(0),
                   DAC_OUT(&search)))
        return false;
    DAC_CALL(clr->dac, clr->process, PROCESS_NEXT_METHOD_AT, DAC_IN(&search),
             DAC_OBJECT(&instance));
    DAC_CALL(clr->dac, instance, INSTANCE_IL_OFFSETS, DAC_VALUE(pc), DAC_VALUE(1), DAC_OUT(&count),
             DAC_OUT(out));
    // The search is a pointer within one child, and a new one must not be given it.
    if (dac_holds(clr->dac, instance))
        DAC_CALL(clr->dac, clr->process, PROCESS_END_METHODS_AT, DAC_VALUE(search));
    dac_release(clr->dac, instance);
    *out = *out == IL_PROLOG ? 0 : *out;
    return count && *out < IL_EPILOG;
}

static const struct place *place_of(struct clr *clr, const struct clr_method *method,
                                    const struct pdb *pdb, uint64_t pc)
{
    const struct place *known = map_get(&clr->places, pc);
    if (known && known->method == method)
        return known;
    struct place place = {.method = method};
    DEFER(buffer_deinit) struct buffer path = {0};
    uint32_t offset;
    if (find_il_offset(clr, pc, &offset))
        place.line = portable_pdb_line(&pdb->tables, method->token, offset, &path);
    place.file = place.line ? arena_strdup(&clr->arena, buffer_text(&path)) : NULL;
    return map_slot(&clr->places, pc)->pointer = arena_copy(&clr->arena, &place, sizeof place);
}

struct frame clr_named_frame(struct clr *clr, const struct clr_frame *managed)
{
    const struct clr_method *method = managed->method;
    uint64_t pc = managed->transition ? 0 : managed->pc;
    struct frame frame = {method->name, method->module, .address = pc, .trust = TRUST_RUNTIME,
                          .has_address = pc != 0};
    const struct pdb *pdb = pc ? pdb_of(clr, method->assembly) : NULL;
    if (pdb) {
        const struct place *place = place_of(clr, method, pdb, pc - managed->is_return_address);
        frame.file = place->file;
        frame.line = place->line;
    }
    return frame;
}
