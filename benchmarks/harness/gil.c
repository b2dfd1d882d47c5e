/* Samples, on a timer signal, whether the calling thread holds the GIL. */
#define _GNU_SOURCE
#include <signal.h>
#include <time.h>
#include <unistd.h>

static int (*holds_gil)(void);
static volatile long held, samples;
static timer_t timer;

static void sample(int signal) {
    /* Ticks that fell in one long system call arrive as one signal. */
    long ticks = 1 + timer_getoverrun(timer);
    samples += ticks;
    if (holds_gil()) held += ticks;
}

int start(int (*check)(void)) {
    struct sigaction action = {.sa_handler = sample, .sa_flags = SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN};
    struct itimerspec every = {{0, 97000}, {0, 97000}};
    holds_gil = check;
    held = samples = 0;
    event._sigev_un._tid = gettid();
    return sigaction(SIGRTMIN, &action, 0) || timer_create(CLOCK_MONOTONIC, &event, &timer) ||
           timer_settime(timer, 0, &every, 0);
}

double stop(void) {
    timer_delete(timer);
    return (double)held / samples;
}
