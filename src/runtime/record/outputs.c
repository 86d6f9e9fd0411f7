// Getting what a system call writes into the program's memory and into the log at one moment.
#include <sys/socket.h>
#include <sys/uio.h>

#include "runtime/record/calls.h"

enum {
    LARGEST_TRANSFER = 0x7ffff000, // the kernel's own limit
    MOST_IOVECS = 1024,
};

// Scattered buffers reach the kernel as one.
struct gathered {
    struct iovec whole;
    struct iovec *parts; // the program's
    size_t count;
};

struct message_copy {
    struct msghdr original;
    struct gathered data;
};

static long gather(struct thread *t, uint64_t address, uint64_t count, struct gathered *out)
{
    if (count > MOST_IOVECS)
        return -EINVAL;
    *out = (struct gathered){.parts = scratch_take(t, count * sizeof *out->parts), .count = count};
    if (!out->parts)
        return -ENOMEM;
    if (!guest_read(out->parts, address, count * sizeof *out->parts))
        return -EFAULT;
    for (size_t i = 0; i < count; i++) {
        if ((ssize_t)out->parts[i].iov_len < 0)
            return -EINVAL;
        out->whole.iov_len = MIN(out->whole.iov_len + out->parts[i].iov_len, LARGEST_TRANSFER);
    }
    out->whole.iov_base = scratch_take(t, out->whole.iov_len);
    return out->whole.iov_base ? 0 : -ENOMEM;
}

static void scatter(const struct gathered *gathered, uint64_t size)
{
    const char *from = gathered->whole.iov_base;
    for (size_t i = 0; i < gathered->count && size; i++) {
        size_t part = MIN(size, gathered->parts[i].iov_len);
        guest_write((uint64_t)gathered->parts[i].iov_base, from, part);
        from += part;
        size -= part;
    }
}

static long copy_message(struct thread *t, uint64_t address, struct msghdr *message,
                         struct message_copy *copy)
{
    if (!guest_read(message, address, sizeof *message))
        return -EFAULT;
    copy->original = *message;
    long error = gather(t, (uint64_t)message->msg_iov, message->msg_iovlen, &copy->data);
    message->msg_iov = &copy->data.whole;
    message->msg_iovlen = 1;
    if (message->msg_name &&
        !(message->msg_name = scratch_take(t, sizeof(struct sockaddr_storage))))
        return -ENOMEM;
    message->msg_controllen = MIN(message->msg_controllen, LARGEST_TRANSFER);
    if (message->msg_control && !(message->msg_control = scratch_take(t, message->msg_controllen)))
        return -ENOMEM;
    if (message->msg_control) // the kernel skips the padding
        guest_read(message->msg_control, (uint64_t)copy->original.msg_control,
                   message->msg_controllen);
    return error;
}

static void finish_message(uint64_t address, const struct msghdr *message,
                           struct message_copy *copy, uint64_t size)
{
    struct msghdr *original = &copy->original;
    scatter(&copy->data, size);
    if (original->msg_name) {
        guest_write((uint64_t)original->msg_name, message->msg_name,
                    MIN(original->msg_namelen, message->msg_namelen));
        original->msg_namelen = message->msg_namelen;
    }
    if (original->msg_control)
        guest_write((uint64_t)original->msg_control, message->msg_control, message->msg_controllen);
    original->msg_controllen = message->msg_controllen;
    original->msg_flags = message->msg_flags;
    if (address != (uint64_t)&token_holder->rest.message) // which a replay does not have
        guest_write(address, original, offsetof(struct msghdr, msg_flags) + sizeof(int));
}

// The copy is an array of struct mmsghdr, then one of struct message_copy.
static long plan_messages(struct thread *t, struct planned_output *output)
{
    struct mmsghdr *messages = output->copy =
        scratch_take(t, output->count * (sizeof *messages + sizeof(struct message_copy)));
    if (!messages)
        return -ENOMEM;
    struct message_copy *copies = (struct message_copy *)(messages + output->count);
    long error = 0;
    for (size_t i = 0; i < output->count && !error; i++)
        error = copy_message(t, output->address + i * sizeof *messages, &messages[i].msg_hdr,
                             &copies[i]);
    return error;
}

static void finish_messages(const struct planned_output *output, long result)
{
    const struct mmsghdr *messages = output->copy;
    struct message_copy *copies = (struct message_copy *)(messages + output->count);
    if (output->rule.kind == OUT_MESSAGE) {
        finish_message(output->address, &messages->msg_hdr, copies, result);
        return;
    }
    for (long i = 0; i < result; i++) {
        uint64_t address = output->address + i * sizeof *messages;
        finish_message(address, &messages[i].msg_hdr, &copies[i], messages[i].msg_len);
        guest_write(address + offsetof(struct mmsghdr, msg_len), &messages[i].msg_len, sizeof(int));
    }
}

static uint64_t capacity_of(const struct output_rule *rule, uint64_t count)
{
    int length = 0;
    switch (rule->kind) {
    case OUT_RESULT:
        return MIN(rule->size > 1 ? (uint32_t)count : count, LARGEST_TRANSFER / rule->size) *
               rule->size;
    case OUT_ARRAY:
        return MIN((uint64_t)(uint32_t)count * rule->size, LARGEST_TRANSFER);
    case OUT_BITS:
        return (int)count > 0 ? ALIGN_UP((uint64_t)(uint32_t)count, 64) / 8 : 0;
    case OUT_LENGTH:
        return guest_read(&length, count, sizeof length) && length > 0 ? length : 0;
    default:
        return rule->size;
    }
}

// Copies in the part that can be read, and returns its size.
static uint64_t copy_in(void *copy, uint64_t address, uint64_t size)
{
    uint64_t done = 0;
    for (uint64_t part; done < size; done += part) {
        part = MIN(size - done, GUEST_PAGE - (address + done) % GUEST_PAGE);
        if (!guest_read((char *)copy + done, address + done, part))
            break;
    }
    return done;
}

static long plan_buffer(struct thread *t, struct planned_output *output, bool copy_all)
{
    output->capacity = capacity_of(&output->rule, output->count);
    guards_open(output->address, output->address + output->capacity);
    if (!output->capacity ||
        (!copy_all && !volatile_next(output->address, output->address + output->capacity)))
        return 0;
    // A bad pointer stays as it is, so that the kernel refuses it before anything is consumed.
    if (!guest_can_write(output->address))
        return 0;
    if (!(output->copy = scratch_take(t, output->capacity)))
        return -ENOMEM;
    if (output->rule.kind == OUT_RESULT)
        return 0;
    output->capacity = copy_in(output->copy, output->address, output->capacity);
    if (output->rule.kind == OUT_FIXED)
        return 0;
    if (!(output->before = scratch_take(t, output->capacity)))
        return -ENOMEM;
    memcpy(output->before, output->copy, output->capacity);
    return 0;
}

static long plan_output(struct thread *t, struct call *call, struct planned_output *output,
                        bool copy_all)
{
    switch (output->rule.kind) {
    case OUT_VECTOR:
        call->args[output->rule.count] = 1;
        output->copy = scratch_take(t, sizeof(struct gathered));
        return output->copy ? gather(t, output->address, output->count, output->copy) : -ENOMEM;
    case OUT_MESSAGE:
        output->count = 1;
        return plan_messages(t, output);
    case OUT_MESSAGES:
        output->count = MIN((uint32_t)output->count, MOST_IOVECS);
        return plan_messages(t, output);
    default:
        return plan_buffer(t, output, copy_all);
    }
}

long outputs_plan(struct thread *t, struct call *call, const struct call_rule *rule, bool copy_all,
                  struct output_plan *plan)
{
    const struct call original = *call;
    for (unsigned i = 0; i < MAX_OUTPUTS; i++) {
        struct planned_output *output = &plan->outputs[i];
        output->rule = rule->outputs[i];
        output->address = output->rule.kind ? original.args[output->rule.arg] : 0;
        if (!output->address)
            continue;
        output->count = original.args[output->rule.count];
        output->copy = output->before = NULL;
        long error = plan_output(t, call, output, copy_all);
        if (error)
            return error;
        if (output->copy)
            call->args[output->rule.arg] = (uint64_t)output->copy;
    }
    return 0;
}

// Another thread may have changed the bytes that the kernel left alone, so those are not put back.
static void finish_updated(const struct planned_output *output)
{
    const uint8_t *after = output->copy, *before = output->before;
    for (uint64_t at = 0, end; at < output->capacity; at = end + 1) {
        for (end = at; end < output->capacity && after[end] != before[end];)
            end++;
        if (end > at)
            guest_write(output->address + at, after + at, end - at);
    }
}

static void finish_buffer(const struct planned_output *output, long result)
{
    uint64_t size = output->capacity;
    if (output->rule.kind == OUT_RESULT)
        size = MIN(size, (uint64_t)result * output->rule.size);
    if (!output->copy)
        log_memory(output->address, size, WRITE_BY_KERNEL);
    else if (output->before)
        finish_updated(output);
    else
        guest_write(output->address, output->copy, size);
}

void outputs_finish(const struct output_plan *plan, long result)
{
    for (const struct planned_output *output = plan->outputs; output < plan->outputs + MAX_OUTPUTS;
         output++) {
        enum output_kind kind = output->rule.kind;
        bool always = kind == OUT_UPDATED || kind == OUT_ARRAY || kind == OUT_BITS;
        if (!output->address)
            continue;
        if (sys_failed(result) && !always) {
            if (result == -EFAULT && !output->copy) // it may have written up to the bad page
                log_memory(output->address, output->capacity, WRITE_BY_KERNEL);
        } else if (kind == OUT_VECTOR) {
            scatter(output->copy, result);
        } else if (kind == OUT_MESSAGE || kind == OUT_MESSAGES) {
            finish_messages(output, result);
        } else {
            finish_buffer(output, result);
        }
    }
}
