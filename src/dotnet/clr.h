// The .NET runtime inside a target, read through its DAC. There is one for each target, and all
// that it returns lasts as long as the target unless a comment says otherwise. After a target has
// moved in time, clr_open() must be called again.
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "dotnet/dac.h"
#include "dotnet/dac_locate.h"

struct clr {
    struct target *target;
    struct target *view; // what is read: the target, or the same process while it is paused
    const struct module *module;
    struct dac_file file;
    struct dac *dac;
    uint64_t process, sos, sos6, sos8, sos12, sos14; // the DAC's interfaces; 0 where it lacks one
    struct dacp_globals globals;
    uint64_t paused_ns; // by the pauses so far
    struct arena arena;

    // Private to the files of this part.
    struct error *failure; // why it could not be opened
    struct module runtime;
    bool lacked_memory; // the DAC asked for some that was mapped, and is not in the evidence
    uint64_t moment;    // the target's, when it was last opened
    uint64_t pause_began_ns;
    struct map types, modules, methods, files;
    struct map pdbs, places;         // by assembly, and by pc
    struct map statics;              // by type
    struct map static_values, waits; // by object, and by thread
    struct {
        uint64_t address;
        uint32_t value;
    } disguise; // a variable that the DAC is shown with another value
};

// Whether the target has loaded a .NET runtime, on any OS.
bool dotnet_present(const struct target *target);
bool dotnet_is_runtime(const char *module_name);
// The error for a position in a recording where it has not.
MUST_USE struct error *dotnet_not_loaded(void);

// `dac_path` is the user's choice or NULL; only the first call's counts. The error's number is
// ENODATA at a recording's position where the runtime has not started yet.
struct error *clr_open(struct target *target, const char *dac_path, struct clr **out);
struct clr *clr_if_open(const struct target *target);

// Forgets what was read of a target whose memory has changed.
void clr_refresh(struct clr *clr);
void clr_forget_memory(struct clr *clr); // as that, but keeps our own conclusions

// Holds a running process still, at a moment when no collection is moving objects, until
// clr_resume(). Other evidence is only checked. The error's number is EAGAIN for a collection.
struct error *clr_pause(struct clr *clr);
// Only the check, for a reader of single objects. It passes a running process.
struct error *clr_check_objects(struct clr *clr);
void clr_resume(struct clr *clr); // does nothing unless it is paused
DEFINE_SCOPED(clr_resume, struct clr *)

// The error for a question that the DAC did not answer: `what` is "the list of threads".
MUST_USE struct error *clr_unanswered(struct clr *clr, const char *what);
// NULL unless the DAC has died, or the process has ended (ESRCH), which voids recent answers.
MUST_USE struct error *clr_check(struct clr *clr);

// clr_memory.c. What a dump leaves out of the runtime and the assemblies comes from their files.
size_t clr_read_some(struct clr *clr, uint64_t address, void *out, size_t size);
uint64_t clr_word(struct clr *clr, uint64_t address); // 0 if it cannot be read
uint64_t clr_number(struct clr *clr, uint64_t address, size_t size);
int clr_open_assembly(struct clr *clr, const char *path); // -1 unless it is the file that ran
struct dac_source clr_dac_source(struct clr *clr);
const struct thread *clr_os_thread(const struct clr *clr, uint64_t os_id); // in the view, or NULL
size_t clr_context_size(enum cpu cpu);
void clr_context_position(enum cpu cpu, const uint8_t *context, uint64_t *pc, uint64_t *sp);

// clr_lines.c
void clr_lines_deinit(struct clr *clr);

// clr_names.c
// Calls a method that takes an address and gives a name. In the arena; NULL if there is none.
const char *clr_ask_name(struct clr *clr, enum dac_method method, uint64_t address);
// "List`1[[Shop.Order, Shop]]" becomes "List<Shop.Order>".
const char *clr_tidy_name(struct arena *arena, const char *name);
