// The figures are those under which QEMU's stops are likeliest. Hardware has others, but it too is
// slow at cold code and data, system registers and TLB maintenance.
#include "kernel/a64_cost.h"

#define WFE 0xd503205f
#define WFI 0xd503207f

static const double BRANCH = 30, FAR_BRANCH = 150, WARM_FAR_BRANCH = 15;
static const double ACCESS = 25, WARM_ACCESS = 5, CLEARING = 60, SIGNING = 65;
static const double SYSTEM_REGISTER = 120, MAINTENANCE = 550, EVENT = 900, INTERRUPT = 3e5;

static double cost_of_system(uint32_t word, bool signs, double access)
{
    if (word == WFE || word == WFI)
        return word == WFI ? INTERRUPT : EVENT;
    if ((word & ~0xc0u) == 0xd503233f) // paciasp, autiasp, and those with the other key
        return signs ? SIGNING : 1;
    if ((word & 0xfffff01f) == 0xd503201f) // other hints
        return 1;
    if ((word & ~31u) == 0xd50b7420) // dc zva
        return CLEARING;
    if ((word & 0xfffff0df) == 0xd503309f || word >> 21 & 1) // dsb, dmb, mrs
        return access;
    return (word & 0xfff80000) == 0xd5080000 ? MAINTENANCE : SYSTEM_REGISTER;
}

double a64_cost_of(uint32_t word, uint64_t address, bool signs, bool is_warm)
{
    struct a64_step step = a64_decode(word, address);
    double access = is_warm ? WARM_ACCESS : ACCESS;
    if (word >> 22 == 0x354)
        return cost_of_system(word, signs, access);
    if (step.op == A64_OTHER || step.op == A64_STORE_RECORD)
        return (word & 0x0a000000) == 0x08000000 ? access : 1;
    if (step.op == A64_JUMP_IF || step.target / 4096 == address / 4096)
        return BRANCH;
    return is_warm ? WARM_FAR_BRANCH : FAR_BRANCH;
}

double a64_cost_of_prologue(const struct a64_body *body, uint64_t address, bool signs)
{
    double cost = 0;
    for (size_t at = a64_index(body, address); at-- > 0;) {
        enum a64_op op = a64_decode(body->words[at], 0).op;
        if (op != A64_OTHER && op != A64_STORE_RECORD)
            break;
        cost += a64_cost_of(body->words[at], 0, signs, false);
    }
    return cost;
}
