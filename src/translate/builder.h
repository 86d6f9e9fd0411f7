// The state of one unit's translation, shared by the files that emit its parts.
#pragma once

#include "translate/instruction.h"
#include "translate/unit.h"

enum {
    UNIT_MAX_INSTRUCTIONS = 128
};

struct builder {
    struct cache *cache;
    struct zone *zone;
    struct emitter *hot, *cold;
    const struct instrumentation *options;
    const struct unit_source *source;
    bool is_step;
    int steps; // instructions emitted that hot.steps does not count yet

    uint64_t linear_pc, linear_address; // where the last mark's run of copied code ends

    struct {
        struct emitter operand;
        uint64_t pc;
    } jumps[2 * UNIT_MAX_INSTRUCTIONS + 1]; // aimed once every label is known
    size_t jump_count;
};

// data.c: instructions that do not branch.
struct emitter build_exit(struct builder *b, struct emitter *e, const struct instruction *at,
                          enum exit_kind kind, unsigned detail);
void build_mark(struct builder *b, uint64_t pc, bool spilled, unsigned scratch);
void build_copy(struct builder *b, struct emitter *e, const struct instruction *instruction);
void build_scatter(struct builder *b, const struct instruction *instruction);      // to be recorded
void build_length_check(struct builder *b, const struct instruction *instruction); // likewise
void build_careful(struct builder *b, const struct instruction *instruction);
void build_careful_address(struct builder *b, const struct instruction *instruction,
                           const struct operand *operand);
void build_input(struct builder *b, const struct instruction *instruction);
// A push is checked together with the `more_pushes` that follow it.
void build_watch(struct builder *b, const struct instruction *instruction, unsigned more_pushes);
void build_comparison(struct builder *b, uint64_t start, uint64_t end);

// flow.c: branches and the clock.
void build_goto(struct builder *b, uint64_t pc, bool ticked);
void build_flush_steps(struct builder *b);
void build_transfer(struct builder *b, const struct instruction *instruction);
// A branch together with the instruction before it, whose flags hide the counting.
// False, with nothing emitted, if that does not apply.
bool build_covered_branch(struct builder *b, const struct instruction *cover,
                          const struct instruction *branch);
