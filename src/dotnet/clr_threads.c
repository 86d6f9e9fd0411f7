#include "dotnet/clr_threads.h"

#include "base/strings.h"
#include "dotnet/clr_types.h"

enum {
    THREAD_LIMIT = 1 << 20,
    REFERENCE_LIMIT = 1 << 22,
    REFERENCE_BATCH = 256,
    ALL_FRAME_KINDS = 0xf,
};

#define REQUEST_FRAME_ADDRESS 0xf0000000U

struct error *clr_read_threads(struct clr *clr, clr_thread_vec *out)
{
    struct dacp_thread_store store;
    if (!DAC_CALL(clr->dac, clr->sos, SOS_THREAD_STORE, DAC_OUT(&store)))
        return clr_unanswered(clr, "the list of threads");
    DEFER(map_deinit) struct map seen = {0};
    for (uint64_t next = store.first; next && !map_slot(&seen, next)->number++;) {
        struct clr_thread thread = {next, .is_finalizer = next == store.finalizer};
        if (seen.count > THREAD_LIMIT ||
            !DAC_CALL(clr->dac, clr->sos, SOS_THREAD, DAC_VALUE(next), DAC_OUT(&thread.data)))
            return clr_unanswered(clr, "the list of threads");
        const struct thread *alive = clr_os_thread(clr, thread.data.os_id);
        thread.id = alive ? alive->id : 0;
        next = vec_push(out, thread)->data.next;
    }
    return NULL;
}

const struct clr_thread *clr_thread_with_id(const clr_thread_vec *threads, int64_t id)
{
    vec_each (thread, threads)
        if (id && thread->id == id)
            return thread;
    return NULL;
}

const struct clr_method *clr_method_of(struct clr *clr, uint64_t descriptor)
{
    if (!descriptor || map_find(&clr->methods, descriptor))
        return map_get(&clr->methods, descriptor);
    const char *signature = clr_ask_name(clr, SOS_METHOD_NAME, descriptor);
    if (!signature)
        return NULL;
    struct dacp_method data;
    DAC_CALL(clr->dac, clr->sos, SOS_METHOD, DAC_VALUE(descriptor), DAC_VALUE(0), DAC_OUT(&data),
             DAC_VALUE(0), DAC_VALUE(0), DAC_VALUE(0));
    const struct clr_module *module = clr_module_at(clr, data.module);
    // Type arguments go, as in dotnet-stack's names: the code is shared, so they say little.
    DEFER(buffer_deinit) struct buffer name = {0};
    size_t depth = 0;
    for (const char *at = signature; *at && (depth || *at != '('); at++) {
        depth += *at == '[';
        if (!depth)
            buffer_putc(&name, *at);
        depth -= depth && *at == ']';
    }
    struct clr_method method = {signature, arena_strdup(&clr->arena, buffer_text(&name)),
                                module && module->path ? path_basename(module->path) : NULL,
                                module ? module->path : NULL, data.token};
    return map_slot(&clr->methods, descriptor)->pointer =
               arena_copy(&clr->arena, &method, sizeof method);
}

const struct clr_method *clr_method_at(struct clr *clr, uint64_t pc)
{
    if (!pc || map_find(&clr->methods, pc))
        return map_get(&clr->methods, pc);
    uint64_t descriptor;
    DAC_CALL(clr->dac, clr->sos, SOS_METHOD_AT, DAC_VALUE(pc), DAC_OUT(&descriptor));
    const struct clr_method *method = clr_method_of(clr, descriptor);
    if (method)
        map_slot(&clr->methods, pc)->pointer = (void *)method;
    return method;
}

static bool read_frame(struct clr *clr, uint64_t walk, struct clr_frame *out)
{
    uint8_t context[DAC_CONTEXT_LIMIT];
    size_t size = clr_context_size(clr->target->cpu);
    if (DAC_RESULT(clr->dac, walk, WALK_CONTEXT, DAC_VALUE(0), DAC_VALUE(size), DAC_UNWANTED,
                   DAC_OUT_BYTES(context, size)))
        return false;
    clr_context_position(clr->target->cpu, context, &out->pc, &out->sp);
    uint64_t record, descriptor;
    DAC_CALL(clr->dac, walk, WALK_REQUEST, DAC_VALUE(REQUEST_FRAME_ADDRESS), DAC_VALUE(0),
             DAC_VALUE(0), DAC_VALUE(sizeof record), DAC_OUT(&record));
    if (!record) {
        out->method = clr_method_at(clr, out->pc);
        return true;
    }
    out->sp = record;
    const char *kind = clr_ask_name(clr, SOS_FRAME_NAME, clr_word(clr, record));
    out->transition = kind ? kind : "Frame";
    DAC_CALL(clr->dac, clr->sos, SOS_METHOD_OF_FRAME, DAC_VALUE(record), DAC_OUT(&descriptor));
    out->method = clr_method_of(clr, descriptor);
    return true;
}

// The frame beneath such a record stands at an instruction of its own, and not after a call.
static bool is_interruption(const struct clr_frame *frame)
{
    return frame->transition &&
           (strstr(frame->transition, "Faulting") || strstr(frame->transition, "Redirected"));
}

bool clr_read_frames(struct clr *clr, const struct clr_thread *thread, size_t limit,
                     clr_frame_vec *out)
{
    uint64_t task, walk;
    DAC_CALL(clr->dac, clr->process, PROCESS_TASK_BY_OS_ID, DAC_VALUE(thread->data.os_id),
             DAC_OBJECT(&task));
    uint32_t result =
        DAC_RESULT(clr->dac, task, TASK_CREATE_WALK, DAC_VALUE(ALL_FRAME_KINDS), DAC_OBJECT(&walk));
    for (size_t i = 0; !result && i < limit; i++) {
        struct clr_frame frame = {0};
        if (!read_frame(clr, walk, &frame))
            break;
        const struct clr_frame *last = out->count ? vec_last(out) : NULL;
        frame.is_return_address = last && !is_interruption(last);
        if (!last || last->sp != frame.sp || !last->transition != !frame.transition ||
            (!frame.transition && last->pc != frame.pc))
            vec_push(out, frame);
        result = dac_invoke(clr->dac, walk, WALK_NEXT, NULL, 0);
    }
    dac_release(clr->dac, walk);
    dac_release(clr->dac, task);
    return dac_succeeded(result);
}

bool clr_read_references(struct clr *clr, const struct clr_thread *thread, clr_reference_vec *out)
{
    uint64_t list;
    bool whole = DAC_CALL(clr->dac, clr->sos, SOS_STACK_REFERENCES, DAC_VALUE(thread->data.os_id),
                          DAC_OBJECT(&list));
    for (uint32_t got = REFERENCE_BATCH; whole && got == REFERENCE_BATCH;) {
        vec_reserve(out, REFERENCE_BATCH);
        whole =
            DAC_CALL(clr->dac, list, ENUM_NEXT, DAC_VALUE(REFERENCE_BATCH),
                     DAC_OUT_BYTES(out->items + out->count, REFERENCE_BATCH * sizeof *out->items),
                     DAC_OUT(&got)) &&
            out->count < REFERENCE_LIMIT;
        out->count += MIN(got, REFERENCE_BATCH);
    }
    dac_release(clr->dac, list);
    return whole;
}
