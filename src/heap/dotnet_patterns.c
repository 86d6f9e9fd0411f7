// Whose a .NET type is, and the usual ways to leak.
// An EventPipe snapshot gives a nested type no outer name, so such types go by their own here.
#include <string.h>

#include "base/strings.h"
#include "heap/dotnet_holders.h"

static const struct pattern static_collection = {
    .name = "static-collection",
    .title = "a static collection",
    .cause = "A static field lives as long as the process, and so does all that is added to it.",
    .remedy = "Remove each item when its work is done, cap the collection, or move it to an owner "
              "with a shorter life.",
};

static const struct pattern unbounded_cache = {
    .name = "unbounded-cache",
    .title = "a cache with no bound",
    .cause = "New keys keep arriving, and no entry is evicted.",
    .remedy = "Give it a size limit and an expiry (MemoryCache with SizeLimit, and a Size on each "
              "entry), and check that its keys can recur.",
};

static const struct pattern event_handler = {
    .name = "event-handler",
    .title = "an event whose publisher outlives its subscribers",
    .cause = "Subscribing makes the publisher hold the subscriber, and these never unsubscribe.",
    .remedy = "Unsubscribe with -= when the subscriber is done, usually in Dispose, or subscribe "
              "through a weak reference.",
};

static const struct pattern timer = {
    .name = "timer",
    .title = "an undisposed Timer",
    .cause = "The runtime's timer queue holds each running timer, with its callback and its state.",
    .remedy = "Dispose each timer when its owner is done, or let the owners share one.",
};

static const struct pattern undisposed = {
    .name = "undisposed",
    .title = "an undisposed IDisposable",
    .cause = "These hold a registration or a resource that only Dispose gives back.",
    .remedy = "Dispose each one with `using`: streams and handles, what CancellationToken.Register "
              "returns, linked token sources, and service scopes.",
};

static const struct pattern async_state = {
    .name = "async-state",
    .title = "an AsyncLocal or an async state machine",
    .cause = "An async method that never finishes keeps its locals, and an execution context keeps "
             "its AsyncLocal values.",
    .remedy = "Complete, cancel or time out what is awaited. Restore an AsyncLocal when its scope "
              "ends, and start long-lived work under ExecutionContext.SuppressFlow.",
};

static const struct pattern singleton = {
    .name = "singleton",
    .title = "a singleton that keeps per-request data",
    .cause = "A long-lived object adds to one of its fields, and never takes anything out.",
    .remedy = "Keep the data in a scoped service or a local, or remove it when the request ends.",
};

static const struct pattern finalizer_queue = {
    .name = "finalizer-queue",
    .title = "a backlog of finalizers",
    .cause = "These are dead, but the finalizer thread is blocked or cannot keep up.",
    .remedy = "See what that thread is doing with `hindcast why`. Dispose the objects, so that "
              "they need no finalizer.",
};

static const struct pattern gc_handle = {
    .name = "gc-handle",
    .title = "GC handles that are never freed",
    .cause = "Each GCHandle keeps its object alive, and a pinning one also fragments the heap.",
    .remedy = "Call Free on each GCHandle, and dispose each MemoryHandle.",
};

static const struct pattern threads = {
    .name = "threads",
    .title = "threads that never end",
    .cause = "Each thread keeps its stack, and all that it refers to.",
    .remedy = "See what they wait for with `hindcast threads`, and use the thread pool.",
    .is_thread = true,
};

static const struct pattern local_collection = {
    .name = "local-collection",
    .title = "a collection in a method that never returns",
    .cause = "A local variable of a long-running loop lives as long as a static field.",
    .remedy = "Clear the collection on each round, or cap it.",
};

bool dotnet_is_frameworks(const char *name)
{
    static const char *const prefixes[] = {"System.", "Microsoft.", "Internal.", "Interop+",
                                           "mscorlib"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (string_starts(name, prefixes[i]))
            return true;
    return false;
}

// Whether the type's own name, without its type arguments, has one of the words between bars.
static bool is_named(const char *type, const char *words)
{
    size_t length = strcspn(type, "[");
    for (const char *angle = strchr(type, '<'); angle && angle < type + length;
         angle = strchr(angle + 1, '<'))
        if (angle > type && angle[-1] != '+' && angle[-1] != '.' && !strchr(angle, '+'))
            length = (size_t)(angle - type);
    for (const char *word = words; *word; word += *word == '|') {
        size_t size = strcspn(word, "|");
        if (memmem(type, length, word, size))
            return true;
        word += size;
    }
    return false;
}

static enum type_origin origin_of(const struct known_type *type)
{
    // The box of an async method is the framework's type, but it names the method.
    static const char box[] = "AsyncStateMachineBox<";
    const char *boxed = strstr(type->name, box);
    if (boxed && string_starts(type->name, "System.Runtime.CompilerServices.") &&
        !dotnet_is_frameworks(boxed + strlen(box)))
        return ORIGIN_GENERATED;
    if (dotnet_is_frameworks(type->name) ||
        (type->module && dotnet_is_frameworks(path_basename(type->module))) ||
        string_ends(type->name, "[]") || type->flags & (TYPE_ARRAY | TYPE_STRING))
        return ORIGIN_FRAMEWORK;
    bool generated = is_named(type->name, "<>|>d__") || type->flags & TYPE_DELEGATE;
    return generated ? ORIGIN_GENERATED : ORIGIN_APPLICATION;
}

static bool is_link(const struct known_type *type)
{
    return type->flags & (TYPE_ARRAY | TYPE_DELEGATE) || !is_named(type->name, ".") ||
           is_named(type->name, "System.Collections.|Node|Tuple");
}

static bool passes(const struct suspect *suspect, size_t from, const char *words)
{
    for (size_t i = from; i < suspect->path.count; i++)
        if (is_named(suspect->path.steps[i].type, words))
            return true;
    return false;
}

static bool grows_through(const struct suspect *suspect, const char *words)
{
    return passes(suspect, suspect->first_growing, words);
}

static bool grows_with(const struct suspect *suspect, const char *words)
{
    vec_each (name, &suspect->companions)
        if (is_named(*name, words))
            return true;
    return false;
}

#define ASYNC_LOCALS "AsyncLocalValueMap"
#define STATE_MACHINES "AsyncStateMachineBox|DelayPromise|ContinueWithTaskContinuation"
#define REGISTRATIONS "CallbackNode|CancellationTokenSource|ChangeTokenRegistration"
#define RESOURCES "SafeFileHandle|SafeSocketHandle|SafeWaitHandle|SafePipeHandle|SafeMemoryMapped"
#define TIMERS "TimerQueueTimer"
#define DELEGATES "System.EventHandler|System.Action|System.Func|EventHandler"

static bool is_delegate(const struct path_step *step)
{
    return step->flags & TYPE_DELEGATE ||
           (is_named(step->type, DELEGATES) && !string_ends(step->type, "[]"));
}

// The patterns in which the runtime's own machinery holds each object.
static const struct pattern *by_links(const struct suspect *suspect)
{
    const struct path *path = &suspect->path;
    size_t head = suspect->first_growing;
    if (path->root.kind == ROOT_FINALIZER)
        return &finalizer_queue;
    if (grows_with(suspect, "System.Threading.Thread+StartHelper") ||
        string_equal(path->steps[head].type, "System.Threading.Thread"))
        return &threads;
    if (passes(suspect, 0, ASYNC_LOCALS) || grows_through(suspect, STATE_MACHINES))
        return &async_state;
    if (passes(suspect, 0, "MemoryCache"))
        return &unbounded_cache;
    if (grows_through(suspect, REGISTRATIONS) || passes(suspect, 0, "CallbackNode"))
        return &undisposed;
    if (grows_through(suspect, TIMERS "|System.Threading.Timer|System.Timers.Timer"))
        return &timer;
    bool in_invocation_list = head >= 2 && is_delegate(&path->steps[head - 2]) &&
                              string_equal(path->steps[head - 1].type, "System.Object[]");
    return in_invocation_list || is_delegate(&path->steps[head]) ? &event_handler : NULL;
}

// The patterns that show in what else multiplies.
static const struct pattern *by_companions(const struct suspect *suspect)
{
    if (grows_with(suspect, STATE_MACHINES "|" ASYNC_LOCALS))
        return &async_state;
    if (grows_with(suspect, "CallbackNode|" RESOURCES))
        return &undisposed;
    return grows_with(suspect, TIMERS) ? &timer : NULL;
}

// The task of an async method that has finished is a value like any other.
static bool is_result(const struct suspect *suspect)
{
    for (size_t i = suspect->first_growing; i < suspect->path.count; i++)
        if (is_named(suspect->path.steps[i].type, STATE_MACHINES))
            return string_equal(suspect->path.steps[i].field, "m_result");
    return false;
}

static bool says_cache(const char *name)
{
    return name && (strcasestr(name, "cache") || strcasestr(name, "memoi"));
}

// The patterns in which a collection of the application's holds them.
static const struct pattern *by_holder(const struct suspect *suspect)
{
    const struct path *path = &suspect->path;
    bool is_static = path->root.kind == ROOT_STATIC;
    bool keyed = false, owned = false, cache = is_static && says_cache(path->root.name);
    for (size_t i = 0; i < suspect->first_growing; i++) {
        const struct path_step *step = &path->steps[i];
        bool lists_objects =
            string_equal(step[1].type, "System.Collections.Generic.List<System.Object>");
        if (string_equal(step->field, "_disposables") ||
            (lists_objects && is_named(step->type, "ServiceProviderEngineScope")))
            return &undisposed; // a service container keeps these until it is disposed itself
        struct known_type type = {step->type, step->module, step->flags};
        if (origin_of(&type) == ORIGIN_APPLICATION) {
            cache = is_named(step->type, "Cache|Memoi") || says_cache(step->field) || (!i && cache);
            owned = true;
            keyed = false;
        }
        if (is_named(step->type, "Dictionary|Hashtable|SortedList|ConditionalWeakTable"))
            keyed = true;
        else if (is_named(step->type, "Generic.List|Queue|HashSet|Stack|Bag"))
            keyed = false; // the keys stay the same, and what they lead to grows
    }
    cache |= keyed &&
             (is_named(suspect->type.name, "Cache") || grows_through(suspect, "System.Lazy|Cache"));
    if (cache && (keyed || owned))
        return &unbounded_cache;
    if (suspect->type.flags & (TYPE_DISPOSABLE | TYPE_FINALIZABLE))
        return &undisposed;
    if (owned)
        return &singleton;
    if (!suspect->first_growing &&
        (path->root.kind == ROOT_HANDLE || path->root.kind == ROOT_PINNED))
        return &gc_handle;
    if (keyed)
        return &unbounded_cache;
    if (is_static && (is_result(suspect) || !passes(suspect, 0, "AsyncStateMachineBox")))
        return &static_collection;
    return path->root.kind == ROOT_STACK || is_static ? &local_collection : NULL;
}

static const struct pattern *pattern_of(const struct suspect *suspect)
{
    if (is_result(suspect))
        return by_holder(suspect);
    const struct pattern *pattern = suspect->path.count ? by_links(suspect) : NULL;
    if (!pattern)
        pattern = by_companions(suspect);
    if (!pattern && suspect->path.count)
        return by_holder(suspect);
    if (!pattern && grows_with(suspect, "EventHandler"))
        return &event_handler;
    return pattern;
}

const struct dialect dotnet_dialect = {origin_of, is_link, pattern_of, dotnet_keeper, dotnet_bound};
