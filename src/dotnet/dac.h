// Calls into .NET's data access library (the DAC), which runs in a confined process of its own.
// It is foreign code: what it answers is as untrusted as the target's memory.
#pragma once

#include "base/error.h"
#include "dotnet/dac_layout.h"
#include "dotnet/dac_wire.h"

// How the DAC sees the target. Both return how many bytes they filled.
struct dac_source {
    void *context;
    size_t (*read)(void *context, uint64_t address, void *out, size_t size);
    size_t (*registers)(void *context, uint64_t os_id, uint8_t out[DAC_CONTEXT_LIMIT]);
    // The DAC expects memory that stands still. It may crash or spin on a table that grows while it
    // reads, so then it is started again, and asked again.
    bool runs_on;
};

struct dac;

// `library` stays the caller's, and open. `*process` becomes the DAC's IXCLRDataProcess. That and
// the interfaces queried from it outlast a restart; calls on any other object then fail.
// The error's number is ENODATA if the runtime has not filled in its table for the DAC.
struct error *dac_start(int library, const struct dac_source *source, uint64_t runtime_base,
                        uint16_t pe_machine, struct dac **out, uint64_t *process);
void dac_destroy(struct dac *dac);

// Once the DAC has crashed or missed a deadline every call fails, and this says why. Else NULL.
const char *dac_failure(const struct dac *dac);
// For the time while the target is stopped: deadlines are shorter, and nothing is asked again.
void dac_set_hurried(struct dac *dac, bool hurried);
// Starts a DAC again that failed while it was hurried. False if it did not, or cannot be.
bool dac_recover(struct dac *dac);
// The same after a crash, for a caller that can do without the answer that it asked for.
bool dac_survive_crash(struct dac *dac);
bool dac_was_restarted(const struct dac *dac);
bool dac_holds(const struct dac *dac, uint64_t object); // false for 0, and for one that is lost
// Drops what the DAC has read of the target's memory.
void dac_forget(struct dac *dac, uint64_t process);
// Where the last call last read a 32-bit variable.
uint64_t dac_last_word(const struct dac *dac);

struct dac_argument {
    enum dac_argument_kind kind;
    uint64_t value;
    const void *in;
    void *out; // zeroed if the call fails
    size_t size;
    bool is_object;
};

#define DAC_VALUE(number) ((struct dac_argument){DAC_PLAIN, .value = (number)})
#define DAC_IN(pointer)                                                                            \
    ((struct dac_argument){DAC_POINTER, .in = (pointer), .size = sizeof *(pointer)})
#define DAC_OUT_BYTES(pointer, bytes)                                                              \
    ((struct dac_argument){DAC_POINTER, .out = (pointer), .size = (bytes)})
#define DAC_OUT(pointer) DAC_OUT_BYTES(pointer, sizeof *(pointer))
#define DAC_OBJECT(pointer)                                                                        \
    ((struct dac_argument){DAC_POINTER, .out = (pointer), .size = 8, .is_object = true})
#define DAC_UNWANTED DAC_OUT_BYTES(NULL, sizeof(uint64_t))
// Appends pairs to a u64_vec. It must be the only argument that takes or gives data.
#define DAC_COLLECT(vec) ((struct dac_argument){DAC_COLLECTOR, .out = (vec)})

// Calls a method of one of the DAC's objects, and returns its HRESULT. Object 0 always fails.
uint32_t dac_invoke(struct dac *dac, uint64_t object, enum dac_method method,
                    const struct dac_argument *arguments, size_t count);
#define DAC_RESULT(dac, object, method, ...)                                                       \
    dac_invoke(dac, object, method, (const struct dac_argument[]){__VA_ARGS__},                    \
               sizeof((const struct dac_argument[]){__VA_ARGS__}) / sizeof(struct dac_argument))
#define DAC_CALL(...) dac_succeeded(DAC_RESULT(__VA_ARGS__))

static inline bool dac_succeeded(uint32_t result)
{
    return (int32_t)result >= 0;
}

uint64_t dac_query(struct dac *dac, uint64_t object, const struct guid *id); // 0 if it has none
void dac_release(struct dac *dac, uint64_t object);
