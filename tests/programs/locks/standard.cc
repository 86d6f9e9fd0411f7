// The C++ library's locks, whose wrappers should stay out of the stacks.
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "tracer.h"

namespace shop
{
std::mutex stock_lock;
std::atomic<bool> done;

__attribute__((noinline)) void recount()
{
    std::lock_guard<std::mutex> guard(stock_lock);
    std::this_thread::sleep_for(std::chrono::milliseconds(4));
}

__attribute__((noinline)) void sell()
{
    std::unique_lock<std::mutex> guard(stock_lock);
}
} // namespace shop

int main()
{
    std::thread seller([] {
        for (; !shop::done; std::this_thread::sleep_for(std::chrono::microseconds(200)))
            shop::sell();
    });
    for (int i = 0; i < 60; i++, std::this_thread::sleep_for(std::chrono::microseconds(100)))
        shop::recount();
    let_tracer_catch_up();
    shop::done = true;
    seller.join();
}
