// Crashes whose cause is easily missed or mistaken. usage: mistakes KIND
// The line that is to blame for each kind is marked "culprit: KIND".
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// NOLINTBEGIN(clang-analyzer-*,bugprone-*,cert-*,performance-*): every mistake here is meant

#define KEEP __attribute__((noinline))
#define USE(pointer) __asm__ volatile("" ::"r"(pointer) : "memory")

struct node {
    struct node *next;
    const char *name;
    long weight;
};

static volatile long one = 1, sink;
struct node *head;
char *text;

KEEP static struct node *push(void)
{
    struct node *node = malloc(sizeof *node);
    *node = (struct node){head, "x", 1};
    return head = node;
}

KEEP static void walk(void)
{
    for (const struct node *node = head; node; node = node->next)
        sink += node->name[0];
}

KEEP static void drop(void *block)
{
    free(block); // culprit: tail_call poisoned_list stale_table
}

KEEP static void top_of_heap(void)
{
    text = malloc(24);
    memset(text, 'A', 40 * one); // culprit: top_of_heap
    USE(text);
    text = malloc(5000);
}

KEEP static void poisoned_list(void)
{
    struct node *first = push(), *second = push();
    drop(first);
    drop(second);
    head->next = (struct node *)0x1234;
    head = NULL;
    push();
    push();
    walk();
}

KEEP static void off_the_mapping(void)
{
    text = malloc(1 << 18);
    memset(text, 1, one << 26); // culprit: off_the_mapping
    USE(text);
}

KEEP static void tail_call(void)
{
    drop(push());
    drop(head);
    sink++;
}

// What is read through the stale pointer is a sound pointer, but to something else.
KEEP static void stale_table(void)
{
    static long other[] = {7, 7, 7};
    struct node **volatile table = malloc(sizeof *head);
    table[0] = push();
    drop(table);
    long **reused = malloc(sizeof *head);
    reused[0] = other;
    USE(reused);
    head = table[0];
    walk();
}

KEEP static void never_set(void)
{
    drop(push());
    head = malloc(sizeof *head); // culprit: never_set
    head->name = "a";
    walk();
}

KEEP static void zeroed(void)
{
    head = calloc(1, sizeof *head); // culprit: zeroed
    walk();
}

KEEP static void moved(void)
{
    memset(&push()->name, 'A', 8 * one); // culprit: moved
    text = malloc(8);
    head = realloc(head, 4000);
    walk();
}

KEEP static void no_variable(void)
{
    push()->name = getenv("NO_SUCH_VARIABLE"); // culprit: no_variable
    walk();
}

KEEP static void unmapped(void)
{
    text = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(text, 4096); // culprit: unmapped
    sink += *text;
}

// The copy lies just past the block that strdup was given.
KEEP static void duplicated(void)
{
    text = malloc(24);
    memset(text, 'A', 20 * one); // culprit: duplicated
    text[20] = '\0';
    head = (struct node *)strdup(text);
    walk();
}

// The stream's buffer lies just past the stream.
KEEP static void from_a_file(void)
{
    FILE *file = fopen("/proc/self/status", "r");
    text = malloc(64);
    head = (struct node *)fgets(text, 64, file); // culprit: from_a_file
    walk();
}

KEEP static void scanned(void)
{
    char first[2], second[2];
    text = malloc(16);
    push();
    const char *line = "a b 0123456789012345678901234567890123456789012345678";
    sscanf(line, "%s %s %s", first, second, text); // culprit: scanned
    walk();
}

static pthread_t other;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t go, done;

static void *clear_text(void *unused)
{
    sem_wait(&go);
    pthread_mutex_lock(&lock);
    text = NULL; // culprit: checked_elsewhere published joined
    pthread_mutex_unlock(&lock);
    sem_post(&done);
    return unused;
}

KEEP static void start_other(void)
{
    text = strdup("a");
    sem_init(&go, 0, 0);
    sem_init(&done, 0, 0);
    pthread_create(&other, NULL, clear_text, NULL);
}

KEEP static int has_text(void)
{
    return text != NULL;
}

KEEP static void checked_elsewhere(void)
{
    start_other();
    if (has_text()) {
        sem_post(&go);
        sem_wait(&done);
        sink += *text;
    }
}

KEEP static void published(void)
{
    start_other();
    for (long i = 0; i < 2 * one; i++) {
        pthread_mutex_lock(&lock);
        const char *copy = text;
        pthread_mutex_unlock(&lock);
        sink += *copy;
        sem_post(&go);
        sem_wait(&done);
    }
}

KEEP static void joined(void)
{
    start_other();
    if (text) {
        sem_post(&go);
        pthread_join(other, NULL);
        sink += *text;
    }
}

static struct node *pile[8];
static volatile long height = 1;

static void *raise_pile(void *unused)
{
    sem_wait(&go);
    height = 5; // culprit: raced_index
    sem_post(&done);
    return unused;
}

KEEP static void raced_index(void)
{
    pile[one] = push();
    pthread_create(&other, NULL, raise_pile, NULL);
    if (height == 1) {
        sem_post(&go);
        sem_wait(&done);
        sink += pile[height]->weight;
    }
}

KEEP static struct node *find(long weight)
{
    struct node *node = head;
    while (node && node->weight != weight)
        node = node->next;
    return node;
}

KEEP static void not_found(void)
{
    push();
    push();
    sink += find(7 * one)->weight;
}

KEEP static void locked_twice(void)
{
    pthread_mutex_lock(&lock);
    ualarm(200000, 0);
    pthread_mutex_lock(&lock);
}

volatile double ratio;

KEEP static void fraction(void)
{
    sink = 123; // the ratio's source
    ratio = (double)sink / 7;
}

static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static long mail = 1;

static void *send_mail(void *unused)
{
    sem_wait(&go);
    pthread_mutex_lock(&lock);
    mail = 0; // culprit: awaited polled
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    sem_wait(&done);
    return unused;
}

KEEP static void awaited(void)
{
    sem_init(&go, 0, 0);
    sem_init(&done, 0, 0);
    pthread_create(&other, NULL, send_mail, NULL);
    pthread_mutex_lock(&lock);
    sem_post(&go);
    while (mail == 1)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    sink = one / mail;
}

KEEP static void polled(void)
{
    long seen;
    sem_init(&go, 0, 0);
    sem_init(&done, 0, 0);
    pthread_create(&other, NULL, send_mail, NULL);
    while ((seen = __atomic_load_n(&mail, __ATOMIC_SEQ_CST)) == 1) {
        sem_post(&go);
        sched_yield();
    }
    sink = one / seen;
}

static volatile long stacked;
const char *jobs[3] = {"x"};

static void *stack_two(void *unused)
{
    sem_wait(&go);
    stacked = 2;
    sem_post(&done);
    pause();
    return unused;
}

KEEP static void woken(void)
{
    sem_init(&go, 0, 0);
    sem_init(&done, 0, 0);
    pthread_create(&other, NULL, stack_two, NULL);
    if (!stacked) {
        sem_post(&go);
        sem_wait(&done);
    }
    sink = *jobs[stacked]; // culprit: woken
}

static void *send_node(void *unused)
{
    sem_wait(&go);
    struct node *node = calloc(1, sizeof *node); // culprit: handed_over
    USE(node);
    head = node;
    sem_post(&done);
    pause();
    return unused;
}

KEEP static void handed_over(void)
{
    sem_init(&go, 0, 0);
    sem_init(&done, 0, 0);
    pthread_create(&other, NULL, send_node, NULL);
    if (!*(struct node *volatile *)&head) {
        sem_post(&go);
        sem_wait(&done);
    }
    sink = head->name[0];
}

KEEP static void scribble(void)
{
    char junk[512];
    memset(junk, 'x', sizeof junk - (size_t)one);
    USE(junk);
}

KEEP static void lend_local(void)
{
    struct node nodes[8] = {{NULL, "x", 1}};
    head = nodes; // culprit: outlived
    USE(nodes);
}

KEEP static void outlived(void)
{
    lend_local();
    scribble();
    sink = head->name[0];
}

KEEP static void use_unset(void)
{
    struct node nodes[8];
    USE(nodes);
    sink = nodes[0].name[0]; // culprit: unset_local
}

KEEP static void unset_local(void)
{
    scribble();
    use_unset();
    sink = 0;
}

KEEP static void unset_result(void)
{
    char *result;
    USE(&result);
    sink = *result; // the result's use
}

KEEP static void set_text(long number)
{
    text = (char *)number;
}

KEEP static void not_null(void)
{
    set_text(one * 1000); // the number's making
    USE(text);
    sink = *text;
}

KEEP static void mid_block(void)
{
    text = strdup("   x"); // culprit: mid_block
    text += 3 * one;
    USE(text);
    drop(text);
}

// NOLINTEND(clang-analyzer-*,bugprone-*,cert-*,performance-*)

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } kinds[] = {
        {"top_of_heap", top_of_heap},
        {"poisoned_list", poisoned_list},
        {"off_the_mapping", off_the_mapping},
        {"tail_call", tail_call},
        {"stale_table", stale_table},
        {"never_set", never_set},
        {"zeroed", zeroed},
        {"moved", moved},
        {"no_variable", no_variable},
        {"unmapped", unmapped},
        {"checked_elsewhere", checked_elsewhere},
        {"published", published},
        {"joined", joined},
        {"locked_twice", locked_twice},
        {"fraction", fraction},
        {"duplicated", duplicated},
        {"from_a_file", from_a_file},
        {"scanned", scanned},
        {"raced_index", raced_index},
        {"not_found", not_found},
        {"awaited", awaited},
        {"polled", polled},
        {"woken", woken},
        {"unset_result", unset_result},
        {"handed_over", handed_over},
        {"outlived", outlived},
        {"unset_local", unset_local},
        {"not_null", not_null},
        {"mid_block", mid_block},
    };
    for (size_t i = 0; argc == 2 && i < sizeof kinds / sizeof *kinds; i++)
        if (!strcmp(argv[1], kinds[i].name))
            kinds[i].run();
    return 2;
}
