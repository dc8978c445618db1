"""
A monotonic clock for kvmscope that stands still until it is moved, for tests of what goes by time.

The fixture `clock` makes one, and kvmscope gets it with `env=clock.env`. The test may move it, or
the command that kvmscope runs: in Python with `SteppedClock()`, and in a shell with `STEP`.
"""
import mmap
import os
import sys

from .waiting import wait_until

STEP = f"{sys.executable} -m support.stepped_clock"  # and the seconds

# kvmscope preloads this. Its waits are counted, and are cut short since their end would never come.
LIBRARY = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile struct { uint64_t moved_ns, waits; } *shared;
static _Atomic uint64_t base_ns;

__attribute__((constructor)) static void begin(void)
{
    int fd = open(getenv("STEPPED_CLOCK"), O_RDWR);
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    base_ns = now.tv_sec * 1000000000ull + now.tv_nsec;
    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    unsetenv("LD_PRELOAD");
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (clock != CLOCK_MONOTONIC || !shared)
        return syscall(SYS_clock_gettime, clock, now);

    uint64_t ns = ++base_ns + shared->moved_ns;

    *now = (struct timespec){ ns / 1000000000, ns % 1000000000 };
    return 0;
}

int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *limit, const sigset_t *mask)
{
    int waits = !limit || limit->tv_sec || limit->tv_nsec;

    shared->waits += waits;
    return syscall(SYS_ppoll, fds, count, &(struct timespec){ 0, waits * 5000000 }, mask, 8);
}

int poll(struct pollfd *fds, nfds_t count, int ms)
{
    return ppoll(fds, count, &(struct timespec){ ms != 0 }, NULL);
}
"""
MOVED_NS, WAITS = 0, 1


class SteppedClock:
    def __init__(self, env=os.environ):
        self.env = env
        with open(env["STEPPED_CLOCK"], "r+b") as file:
            self._shared = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")

    def await_rounds(self):
        """kvmscope does a round of work between two waits. Three rounds bring any sample in."""
        until = self._shared[WAITS] + 4
        wait_until(lambda: self._shared[WAITS] >= until)

    def move(self, seconds):
        """Lets kvmscope take in what has happened so far, and then moves the clock."""
        self.await_rounds()
        self._shared[MOVED_NS] += int(seconds * 1e9)

    def step(self, seconds):
        """Moves the clock, and waits until kvmscope has done what was due by then."""
        self.move(seconds)
        self.await_rounds()


if __name__ == "__main__":
    SteppedClock().step(float(sys.argv[1]))
