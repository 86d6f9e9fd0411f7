#include "dotnet/dac.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/strings.h"
#include "base/vec.h"

enum {
    DEADLINE_S = 10,
    HURRIED_DEADLINE_S = 3,
    SLACK = 256, // after each structure, in case a later runtime has made it longer
    REASON_LIMIT = 400,
    SPIN_NS = 150 * 1000 * 1000, // of processor time without a word to us
    GLANCE_MS = 50,
    RETRIES = 3,     // of one call
    LIFE_SHIFT = 56, // an object is its address in the child, under the number of that child
    LIVES = 255,
};

#define E_UNSUPPORTED_RUNTIME 0x80131c4eU

// An interface of the process object, which every child has.
struct lasting {
    const struct guid *id; // NULL for the process object itself
    uint64_t object;       // as callers know it
    uint64_t current;
};

struct dac {
    pid_t pid;
    int socket;
    struct dac_source source;
    unsigned deadline_s;
    uint64_t deadline_ns, last_word;
    char *failure;
    bool crashed, failed_in_hurry;
    struct buffer packet, answer;

    int library;
    uint64_t runtime_base, life;
    uint16_t pe_machine;
    VEC(struct lasting) lasting;
};

static int end_child(struct dac *dac)
{
    int status = 0;
    if (dac->pid > 0) {
        kill(dac->pid, SIGKILL);
        while (waitpid(dac->pid, &status, 0) < 0 && errno == EINTR) {
        }
    }
    dac->pid = 0;
    return status;
}

// Takes over `reason`. Always false.
static bool give_up(struct dac *dac, char *reason)
{
    end_child(dac);
    dac->failure = reason;
    dac->crashed = false;
    dac->failed_in_hurry = dac->deadline_s == HURRIED_DEADLINE_S;
    return false;
}

static bool notice_end(struct dac *dac)
{
    int status = end_child(dac);
    bool crashed = WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL;
    give_up(dac, crashed ? xasprintf("it crashed (%s)", strsignal(WTERMSIG(status)))
                         : xstrdup("it ended unexpectedly"));
    dac->crashed = crashed;
    return false;
}

static uint64_t child_cpu_ns(const struct dac *dac)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(dac->pid, &clock) || clock_gettime(clock, &used))
        return 0;
    return used.tv_sec * 1000000000ULL + used.tv_nsec;
}

static bool await(struct dac *dac, short events)
{
    for (uint64_t first = 0; monotonic_ns() < dac->deadline_ns;) {
        if (poll(&(struct pollfd){dac->socket, events, 0}, 1, GLANCE_MS) > 0)
            return true;
        uint64_t used = dac->source.runs_on && dac->lasting.count ? child_cpu_ns(dac) : 0;
        first = first ? first : used;
        if (used > first + SPIN_NS)
            return give_up(dac, xstrdup("it went into an endless loop"));
    }
    return give_up(dac, xasprintf("it gave no answer within %u s", dac->deadline_s));
}

static bool send_packet(struct dac *dac)
{
    for (size_t done = 0; done < dac->packet.size;) {
        ssize_t sent = send(dac->socket, dac->packet.data + done, dac->packet.size - done,
                            MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent >= 0)
            done += sent;
        else if (errno == EPIPE || errno == ECONNRESET)
            return true; // its last words may be waiting to be read
        else if (!await(dac, POLLOUT))
            return false;
    }
    return true;
}

static bool receive(struct dac *dac, void *out, size_t size, bool is_expected)
{
    for (size_t done = 0; done < size; is_expected = false) {
        if (!is_expected && !await(dac, POLLIN))
            return false;
        ssize_t got = recv(dac->socket, (char *)out + done, size - done, MSG_DONTWAIT);
        if (got > 0)
            done += got;
        else if (got == 0 || (errno != EAGAIN && errno != EINTR))
            return notice_end(dac);
    }
    return true;
}

static bool serve_want(struct dac *dac, const struct dac_message *message)
{
    uint8_t bytes[DAC_BLOCK];
    size_t wanted = MIN(message->wanted, sizeof bytes);
    size_t got = message->kind == DAC_MESSAGE_MEMORY
                     ? dac->source.read(dac->source.context, message->value, bytes, wanted)
                     : dac->source.registers(dac->source.context, message->value, bytes);
    uint32_t size = (uint32_t)MIN(got, wanted);
    buffer_truncate(&dac->packet, 0);
    buffer_append(&dac->packet, &size, sizeof size);
    buffer_append(&dac->packet, bytes, size);
    return send_packet(dac);
}

// Sends the order in `packet`, and leaves the data that it gives in `answer`.
static uint32_t exchange(struct dac *dac)
{
    dac->deadline_ns = monotonic_ns() + dac->deadline_s * 1000000000ULL;
    struct dac_message message;
    for (bool going = send_packet(dac); going && receive(dac, &message, sizeof message, false);) {
        if (message.size > DAC_DATA_LIMIT || message.kind > DAC_MESSAGE_CONTEXT) {
            give_up(dac, xstrdup("it gave a malformed answer"));
            break;
        }
        buffer_truncate(&dac->answer, 0);
        if (!receive(dac, buffer_extend(&dac->answer, message.size), message.size, true))
            break;
        if (message.kind == DAC_MESSAGE_DONE) {
            dac->last_word = message.last_word;
            return (uint32_t)message.value;
        }
        going = message.kind == DAC_MESSAGE_FAILED
                    ? give_up(dac, xasprintf("%.*s", REASON_LIMIT, buffer_text(&dac->answer)))
                    : serve_want(dac, &message);
    }
    return E_FAIL;
}

static void pack(struct dac *dac, struct dac_order *order, const struct dac_argument *arguments,
                 size_t count)
{
    ASSERT(count <= DAC_ARGUMENT_LIMIT);
    for (size_t i = 0; i < count; i++) {
        order->kinds[i] = (uint8_t)arguments[i].kind;
        order->values[i] = arguments[i].value;
        if (arguments[i].kind != DAC_POINTER)
            continue;
        order->values[i] = order->data_size;
        if (arguments[i].in)
            order->input_size = order->data_size + (uint32_t)arguments[i].size;
        order->data_size += (uint32_t)ALIGN_UP(arguments[i].size + SLACK, 16);
    }
    ASSERT(order->data_size <= DAC_DATA_LIMIT);
    buffer_truncate(&dac->packet, 0);
    buffer_append(&dac->packet, order, sizeof *order);
    char *input = memset(buffer_extend(&dac->packet, order->input_size), 0, order->input_size);
    for (size_t i = 0; i < count; i++)
        if (arguments[i].in)
            memcpy(input + order->values[i], arguments[i].in, arguments[i].size);
}

static void unpack(const struct buffer *answer, size_t offset, void *out, size_t size)
{
    size_t given = offset < answer->size ? MIN(size, answer->size - offset) : 0;
    if (given)
        memcpy(out, answer->data + offset, given);
    memset((char *)out + given, 0, size - given);
}

static uint32_t perform(struct dac *dac, struct dac_order order,
                        const struct dac_argument *arguments, size_t count)
{
    pack(dac, &order, arguments, count);
    uint32_t result = dac->failure ? E_FAIL : exchange(dac);
    if (!dac_succeeded(result))
        buffer_truncate(&dac->answer, 0);
    for (size_t i = 0; i < count; i++) {
        if (arguments[i].kind == DAC_POINTER && arguments[i].out)
            unpack(&dac->answer, order.values[i], arguments[i].out, arguments[i].size);
        uint64_t *object = arguments[i].is_object ? arguments[i].out : NULL;
        if (object && *object)
            *object = *object >> LIFE_SHIFT ? 0 : *object | dac->life << LIFE_SHIFT;
        for (size_t at = 0; arguments[i].kind == DAC_COLLECTOR && at < dac->answer.size; at += 8)
            unpack(&dac->answer, at, vec_push((u64_vec *)arguments[i].out, 0), sizeof(uint64_t));
    }
    return result;
}

static uint32_t call(struct dac *dac, uint64_t object, enum dac_method method,
                     const struct dac_argument *arguments, size_t count)
{
    uint64_t address = object ^ dac->life << LIFE_SHIFT;
    if (address && !(address >> LIFE_SHIFT))
        return perform(dac, (struct dac_order){DAC_ORDER_CALL, method, .object = address},
                       arguments, count);
    for (size_t i = 0; i < count; i++)
        if (arguments[i].kind == DAC_POINTER && arguments[i].out)
            memset(arguments[i].out, 0, arguments[i].size);
    return E_NOINTERFACE;
}

// A new image of this program, so that the child holds none of our memory or environment.
static int spawn_child(struct dac *dac, int socket, int library)
{
    SCOPED(close) int high_socket = fcntl(socket, F_DUPFD_CLOEXEC, DAC_LIBRARY_FD + 1);
    SCOPED(close) int high_library = fcntl(library, F_DUPFD_CLOEXEC, DAC_LIBRARY_FD + 1);
    if (high_socket < 0 || high_library < 0 || lseek(library, 0, SEEK_SET) < 0)
        return errno;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, high_socket, DAC_SOCKET_FD);
    posix_spawn_file_actions_adddup2(&actions, high_library, DAC_LIBRARY_FD);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t attributes; // its own session: Ctrl-C at the prompt must not end it
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    char name[] = DAC_PROCESS_NAME, *argv[] = {name, NULL}, *environment[2] = {0};
    for (char **variable = environ; *variable; variable++)
        if (string_starts(*variable, "LD_LIBRARY_PATH="))
            environment[0] = *variable;
    int result = posix_spawn(&dac->pid, "/proc/self/exe", &actions, &attributes, argv, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return result;
}

static struct error *begin_life(struct dac *dac, uint64_t *process)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return error_errno("cannot start a process for it");
    close_scoped(&dac->socket);
    dac->socket = ends[0];
    dac->life++;
    int failure = spawn_child(dac, ends[1], dac->library);
    close(ends[1]);
    if (failure) {
        errno = failure;
        return error_errno("cannot start a process for it");
    }
    const struct dac_argument arguments[] = {DAC_VALUE(dac->runtime_base),
                                             DAC_VALUE(dac->pe_machine), DAC_OBJECT(process)};
    uint32_t result =
        perform(dac, (struct dac_order){.kind = DAC_ORDER_CREATE}, arguments, COUNT_OF(arguments));
    if (dac->failure)
        return error_new("%s", dac->failure);
    if (*process)
        return NULL;
    struct error *err = error_new("it does not recognise the runtime (error 0x%08x)", result);
    err->number = result == E_UNSUPPORTED_RUNTIME ? ENODATA : 0;
    return err;
}

// Otherwise the failure stands.
static bool restart(struct dac *dac)
{
    if (dac->life == LIVES)
        return false;
    SCOPED(free) char *failure = TAKE(dac->failure);
    uint64_t *process = &dac->lasting.items->current;
    SCOPED(error_free) struct error *err = begin_life(dac, process);
    vec_each (entry, &dac->lasting)
        if (!err && entry->id)
            call(dac, *process, COM_QUERY,
                 (const struct dac_argument[]){DAC_IN(entry->id), DAC_OBJECT(&entry->current)}, 2);
    if (!err && !dac->failure)
        return true;
    free(dac->failure);
    dac->life = LIVES;
    return give_up(dac, TAKE(failure));
}

static const struct lasting *find_lasting(const struct dac *dac, uint64_t object)
{
    vec_each (entry, &dac->lasting)
        if (entry->object == object)
            return entry;
    return NULL;
}

uint32_t dac_invoke(struct dac *dac, uint64_t object, enum dac_method method,
                    const struct dac_argument *arguments, size_t count)
{
    const struct lasting *lasting = find_lasting(dac, object);
    bool may_restart =
        dac->source.runs_on && !dac->failure && dac->deadline_s != HURRIED_DEADLINE_S;
    for (int retries = 0;; retries++) {
        uint32_t result = call(dac, lasting ? lasting->current : object, method, arguments, count);
        if (!dac->failure || !may_restart || retries == RETRIES || !restart(dac))
            return result;
    }
}

bool dac_recover(struct dac *dac)
{
    return dac->failure && dac->failed_in_hurry && restart(dac);
}

bool dac_survive_crash(struct dac *dac)
{
    return dac->failure && dac->crashed && restart(dac);
}

bool dac_was_restarted(const struct dac *dac)
{
    return dac->life > 1;
}

bool dac_holds(const struct dac *dac, uint64_t object)
{
    return object >> LIFE_SHIFT == dac->life || find_lasting(dac, object);
}

DEFINE_SCOPED(dac_destroy, struct dac *)

struct error *dac_start(int library, const struct dac_source *source, uint64_t runtime_base,
                        uint16_t pe_machine, struct dac **out, uint64_t *process)
{
    SCOPED(dac_destroy) struct dac *dac = xmalloc(sizeof *dac);
    *dac = (struct dac){
        .socket = -1,
        .source = *source,
        .deadline_s = DEADLINE_S,
        .library = library,
        .runtime_base = runtime_base,
        .pe_machine = pe_machine,
    };
    TRY(begin_life(dac, process));
    vec_push(&dac->lasting, {NULL, *process, *process});
    *out = TAKE(dac);
    return NULL;
}

void dac_destroy(struct dac *dac)
{
    if (!dac)
        return;
    end_child(dac);
    close_scoped(&dac->socket);
    vec_deinit(&dac->lasting);
    buffer_deinit(&dac->packet);
    buffer_deinit(&dac->answer);
    free(dac->failure);
    free(dac);
}

const char *dac_failure(const struct dac *dac)
{
    return dac->failure;
}

void dac_set_hurried(struct dac *dac, bool hurried)
{
    dac->deadline_s = hurried ? HURRIED_DEADLINE_S : DEADLINE_S;
}

void dac_forget(struct dac *dac, uint64_t process)
{
    perform(dac, (struct dac_order){.kind = DAC_ORDER_FORGET}, NULL, 0);
    dac_invoke(dac, process, PROCESS_FLUSH, NULL, 0);
}

uint64_t dac_last_word(const struct dac *dac)
{
    return dac->last_word;
}

uint64_t dac_query(struct dac *dac, uint64_t object, const struct guid *id)
{
    uint64_t interface = 0;
    DAC_CALL(dac, object, COM_QUERY, DAC_IN(id), DAC_OBJECT(&interface));
    if (interface && object == dac->lasting.items->object)
        vec_push(&dac->lasting, {id, interface, interface});
    return interface;
}

void dac_release(struct dac *dac, uint64_t object)
{
    dac_invoke(dac, object, COM_RELEASE, NULL, 0);
}
