#include "kernel/a64_tree.h"

#include "base/strings.h"

enum {
    RECORD_SIZE = 16,
    ROOT_REACH = 2048, // from the stack's top
};

struct builder {
    struct a64_code *code;
    a64_node_vec *nodes;
    struct map by_address; // -> index
    struct range own_stack;
    uint64_t final_record; // 0 on a stack that has none
};

struct owner_search {
    uint64_t size;
    const struct a64_body *found;
};

static bool has_size(const struct a64_body *body, void *context)
{
    struct owner_search *search = context;
    if (body->has_record && (body->varies || !search->size || body->above == search->size))
        search->found = body;
    return search->found != NULL;
}

bool a64_is_system_call(const struct a64_node *node)
{
    return node->call.op == A64_CALL_INDIRECT &&
           (string_starts(node->from->function.name, "invoke_syscall") ||
            string_starts(node->from->function.name, "el0_svc_common"));
}

uint64_t a64_callers_sp(const struct a64_node *node)
{
    if (node->record.is_exception)
        return node->record.sp;
    return node->record.fp -
           (node->from->has_record && !node->from->varies ? node->from->below : 0);
}

// Whether the function with `address` in it can be the one that wrote the parent.
static bool owns(struct a64_code *code, const struct a64_node *parent, uint64_t address)
{
    const struct a64_body *body = a64_body_at(code, address);
    if (!body)
        return false;
    // Only entry code, whose frame is the saved registers, calls from an exception's record.
    if (parent->record.is_exception)
        return !body->has_record || body->below == parent->address - parent->frame.start;
    if (a64_is_system_call(parent) && !strstr(body->function.name, "sys_"))
        return false;
    uint64_t size = parent->frame.end - parent->frame.start;
    if (size && !body->varies && body->has_record && body->above != size)
        return false;
    // A function's cold part has a symbol of its own, and no prologue.
    if (parent->call.op == A64_CALL_INDIRECT && !body->has_record && !body->varies)
        return strstr(body->function.name, ".cold") != NULL;
    return a64_call_leads_to(code, parent->call, address);
}

static bool attach_exception(struct builder *builder, struct a64_node *node,
                             const struct a64_node *parent)
{
    struct a64_code *code = builder->code;
    const struct a64_record *record = &node->record;
    struct kernel_types *types = code->kernel->types;
    node->frame.start = node->address - types_field(types, "pt_regs", "stackframe").offset;
    node->frame.end = node->frame.start + types_field(types, "pt_regs", "").size;
    uint64_t caller = a64_unrecorded_caller(code, record->pc, record->link, record->fp);
    return !parent || parent->record.is_exception ||
           owns(code, parent, caller ? caller - 4 : record->pc);
}

static bool attach_call(struct builder *builder, struct a64_node *node,
                        const struct a64_node *parent, struct range stack)
{
    struct a64_code *code = builder->code;
    node->call = a64_call_before(code, node->record.pc);
    if (node->call.op == A64_OTHER || (parent && !owns(code, parent, node->record.pc - 4)))
        return false;
    // The frame reaches up to the caller's stack pointer.
    uint64_t top = parent && parent->record.is_exception ? parent->frame.start
                   : node->from->has_record && !node->from->varies
                       ? node->record.fp - node->from->below
                       : 0;
    if (top && node->record.fp < stack.end && node->record.fp >= stack.start) {
        if (top < node->address + RECORD_SIZE)
            return false;
        node->frame = (struct range){node->address, top};
    }
    struct owner_search search = {node->frame.end - node->frame.start, NULL};
    bool unsure;
    if (node->call.op == A64_CALL &&
        !a64_any_reached(code, node->call.target, has_size, &search, &unsure))
        return false;
    node->owner = search.found;
    if (node->owner && !node->owner->varies && !search.size)
        node->frame = (struct range){node->address, node->address + node->owner->above};
    return true;
}

// Before 5.13 a kernel thread had no final record: assembly called it with x29 cleared.
static bool is_outermost(const struct builder *builder, const struct a64_node *node)
{
    struct a64_record next;
    if (builder->own_stack.end - node->address >= ROOT_REACH)
        return false;
    if (builder->final_record)
        return node->record.fp == builder->final_record;
    const struct a64_body *from = a64_body_at(builder->code, node->record.pc - 4);
    return node->record.fp
               ? node->record.fp > node->address && node->record.fp < builder->own_stack.end &&
                     a64_read_record(builder->code->kernel, node->record.fp, &next) && next.is_final
               : from && !from->has_record && !from->varies;
}

static void consider(struct builder *builder, uint64_t address, struct range stack)
{
    struct a64_node node = {.address = address, .parent = NO_RECORD};
    if (!a64_read_record(builder->code->kernel, address, &node.record) || node.record.is_final)
        return;
    const union map_value *index = map_find(&builder->by_address, node.record.fp);
    const struct a64_node *parent = index ? &builder->nodes->items[index->number] : NULL;
    if (!parent && !is_outermost(builder, &node))
        return;
    node.parent = index ? index->number : NO_RECORD;
    node.from = a64_body_at(builder->code, node.record.pc - (node.record.is_exception ? 0 : 4));
    if (node.record.is_exception ? !attach_exception(builder, &node, parent)
                                 : !attach_call(builder, &node, parent, stack))
        return;
    // Saved registers have x29 and x30 side by side, which is no record.
    const struct a64_node *last = builder->nodes->count ? vec_last(builder->nodes) : NULL;
    if (last && last->record.is_exception && address >= last->frame.start &&
        address < last->frame.end && node.record.fp == last->record.fp)
        return;
    map_slot(&builder->by_address, address)->number = builder->nodes->count;
    vec_push(builder->nodes, node);
}

void a64_tree_build(struct a64_code *code, const struct range *stacks, size_t stack_count,
                    a64_node_vec *out)
{
    struct kernel_types *types = code->kernel->types;
    struct builder builder = {code, out, .own_stack = stacks[0]};
    builder.final_record = stacks[0].end - types_field(types, "pt_regs", "").size +
                           types_field(types, "pt_regs", "stackframe").offset;
    for (int attempt = 0; attempt < 2 && !out->count; attempt++, builder.final_record = 0)
        for (const struct range *stack = stacks; stack < stacks + stack_count; stack++)
            for (uint64_t at = stack->end - RECORD_SIZE; at > stack->start; at -= 8)
                consider(&builder, at, *stack);
    map_deinit(&builder.by_address);
}
