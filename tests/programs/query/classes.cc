// Holds C++ classes and containers, and waits inside a method.
#include <array>
#include <cstdio>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <unistd.h>
#include <unordered_map>
#include <vector>

namespace zoo
{
enum class Diet : char {
    Plants,
    Meat
};

struct Animal {
    virtual ~Animal() = default;
    int legs = 4;
    static int population;
};
int Animal::population = 12;

struct Tagged {
    virtual ~Tagged() = default;
    long tag = 99;
};

struct Swimmer : virtual Animal {
    int depth = 30;
};

struct Otter : Tagged, Swimmer {
    std::string name = "a name too long to be stored inline";
    Diet diet = Diet::Meat;
    void rest(const int &hours);
};

template <typename T> struct Box {
    T content;
};

int keepers = 3;

__attribute__((noinline)) void Otter::rest(const int &hours)
{
    std::puts("ready");
    std::fflush(stdout);
    pause();
    depth += hours;
}
} // namespace zoo

zoo::Otter otter;
zoo::Animal *animal = &otter;
zoo::Box<zoo::Box<int>> box{{7}};
std::vector<std::string> words{"b", "a", ""};
std::array<int, 3> fixed{1, 2, 3};
std::list<int> chain{4, 5, 6};
std::deque<long> queue;
std::set<int> sorted;
std::map<std::string, int> ages{{"ann", 31}, {"bo", 4}};
std::unordered_map<int, double> prices{{1, 0.5}, {2, 1.5}};
std::unique_ptr<zoo::Tagged> owned = std::make_unique<zoo::Tagged>();
std::shared_ptr<int> shared = std::make_shared<int>(8);
auto second_word = words.begin() + 1;
auto last_link = --chain.cend();
auto oldest = ages.find("ann");
auto cheapest = prices.find(1);

int main()
{
    for (int i = 0; i < 200; i++) {
        queue.push_front(i);
        sorted.insert(i * 7 % 200);
    }
    int hours = 6;
    otter.rest(hours);
}
