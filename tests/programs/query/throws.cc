// Throws three exceptions, then crashes.
#include <stdexcept>
#include <string>

namespace shop
{
struct SoldOut {
};

struct Till {
    int takings = 0;
    __attribute__((noinline, weak)) std::string sell(std::string item, const int &price);
};

std::string Till::sell(std::string item, const int &price)
{
    if (price < 0)
        throw std::invalid_argument(item);
    if (price == 0)
        throw SoldOut();
    takings += price;
    return item.append(" sold");
}
} // namespace shop

int *volatile nowhere;

int main()
{
    shop::Till till;
    for (int price = -2; price < 3; price++) {
        try {
            till.sell("tea", price);
        } catch (...) {
        }
    }
    return *nowhere;
}
