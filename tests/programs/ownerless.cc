// Waits that name no owner, or only look like a convoy. usage: ownerless SCENARIO
#include <cstdio>
#include <mutex>
#include <string>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <thread>
#include <unistd.h>

static pthread_barrier_t gate;
static std::mutex turn;

static int stock();

static int prices() // NOLINT(misc-no-recursion): that is the bug
{
    static const int value = (pthread_barrier_wait(&gate), stock());
    return value;
}

static int stock() // NOLINT(misc-no-recursion)
{
    static const int value = (pthread_barrier_wait(&gate), prices());
    return value;
}

static void serve(int events)
{
    const std::lock_guard<std::mutex> guard(turn);
    epoll_event event{};
    while (epoll_wait(events, &event, 1, -1) < 0) {
    }
}

int main(int argc, char **argv)
{
    const std::string scenario = argc > 1 ? argv[1] : "";
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pthread_barrier_init(&gate, nullptr, 2);
    const int events = epoll_create1(0);
    for (int i = 0; i < 5 && scenario == "followers"; i++)
        std::thread(serve, events).detach();
    if (scenario != "followers")
        std::thread(prices).detach();
    if (scenario == "statics-beside-main")
        std::thread(stock).detach();
    std::puts("ready");
    std::fflush(stdout);
    return scenario == "statics" ? stock() : pause();
}
