// An order book with a bug: a cancelled order stays in a customer's list. Its memory is used
// again, and the program crashes much later, in code that has nothing wrong with it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct product {
    const char *name;
    long price;
};

struct order {
    const struct product *product;
    long count;
    long number;
};

static const struct product tea = {"tea", 350};
static struct order *customer_orders[1000];
static char *notes[1000];

static void place_order(long number)
{
    struct order *order = malloc(sizeof *order);
    *order = (struct order){&tea, 1 + number % 5, number};
    customer_orders[number] = order;
}

static void cancel_order(long number)
{
    free(customer_orders[number]);
}

static void add_note(long number)
{
    notes[number] = strdup("leave at the back door");
}

static long total_of(const struct order *order)
{
    return order->product->price * order->count;
}

int main(void)
{
    long total = 0;
    for (long number = 0; number < 1000; number++) {
        place_order(number);
        if (number == 617)
            cancel_order(number);
        add_note(number);
    }
    for (long number = 0; number < 1000; number++)
        total += total_of(customer_orders[number]);
    printf("%ld\n", total);
    return 0;
}
