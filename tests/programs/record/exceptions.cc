// Throws through frames, destructors and threads, at random depths.
#include <future>
#include <iostream>
#include <random>
#include <stdexcept>
#include <vector>

static thread_local int unwound;

struct Counted {
    ~Counted()
    {
        unwound++;
    }
};

static int descend(unsigned depth)
{
    Counted counted;
    if (!depth)
        throw std::runtime_error("bottom");
    return descend(depth - 1) + 1;
}

static int attempt(unsigned depth)
{
    try {
        return descend(depth);
    } catch (const std::exception &) {
        std::throw_with_nested(std::out_of_range(std::to_string(unwound)));
    }
}

int main()
{
    std::random_device chance;
    std::vector<std::future<int>> results;
    for (int i = 0; i < 8; i++)
        results.push_back(std::async(std::launch::async, attempt, chance() % 100));
    for (auto &result : results) {
        try {
            result.get();
        } catch (const std::out_of_range &error) {
            std::cout << "unwound " << error.what() << '\n';
        }
    }
}
