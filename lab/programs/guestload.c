/* guestload.c - known loads for the lab's Linux guests. Each runs until it is killed. */
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noipa))
#define DIRTY_BYTES (64 << 20)
#define FRESH_BYTES (192 << 20)

#ifdef __x86_64__
#define DEVICE_GPA 0xfed00000 /* the HPET */
#else
#define DEVICE_GPA 0x09010000 /* the RTC of QEMU's virt machine */
#endif

static int must_open(const char *path)
{
	int fd = open(path, O_RDWR | O_SYNC);

	if (fd < 0)
		err(1, "%s", path);
	return fd;
}

static KEEP void read_urandom(void)
{
	static char buffer[1 << 16];
	int fd = must_open("/dev/urandom");

	while (read(fd, buffer, sizeof(buffer)) > 0)
		;
}

static inline __attribute__((always_inline)) void spin(unsigned int turns)
{
	for (volatile unsigned int i = 0; i < turns; i++)
		;
}

static KEEP void burn_three_quarters(void)
{
	spin(30000);
}

static KEEP void burn_one_quarter(void)
{
	spin(10000);
}

static KEEP void burn(void)
{
	for (;;) {
		burn_three_quarters();
		burn_one_quarter();
	}
}

static KEEP void read_device(void)
{
	volatile uint32_t *device =
		mmap(NULL, 4096, PROT_READ, MAP_SHARED, must_open("/dev/mem"), DEVICE_GPA);

	if (device == MAP_FAILED)
		err(1, "mmap of /dev/mem");
	for (;;)
		(void)*device;
}

/* Port I/O from user space faults under the emulator, so it goes through the kernel. */
static KEEP void use_ports(void)
{
	int fd = must_open("/dev/port");
	char byte = 0;

	while (pwrite(fd, &byte, 1, 0x80) == 1 && pread(fd, &byte, 1, 0x71) == 1)
		;
}

static KEEP void nap(void)
{
	while (!usleep(1000))
		;
}

static volatile char *map_pages(size_t bytes)
{
	void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		err(1, "mmap");
	return pages;
}

static KEEP void dirty_pages(void)
{
	volatile char *pages = map_pages(DIRTY_BYTES);

	for (size_t at = 0;; at = (at + 4096) % DIRTY_BYTES)
		pages[at] |= 1;
}

/* It returns to its caller once it has the memory, and holds that in the background. */
static KEEP void take_fresh_pages(void)
{
	volatile char *pages = map_pages(FRESH_BYTES);

	for (size_t at = 0; at < FRESH_BYTES; at += 4096)
		pages[at] = 0;
	if (!daemon(0, 0))
		pause();
}

static const struct {
	const char *name;
	void (*run)(void);
} loads[] = {
	{ "urandom", read_urandom },   { "burn", burn }, { "mmio", read_device },
	{ "ports", use_ports },	       { "nap", nap },	 { "dirty", dirty_pages },
	{ "fresh", take_fresh_pages },
};

int main(int argc, char **argv)
{
	for (size_t i = 0; argc == 2 && i < sizeof(loads) / sizeof(loads[0]); i++) {
		if (strcmp(argv[1], loads[i].name) != 0)
			continue;
		prctl(PR_SET_NAME, loads[i].name);
		loads[i].run();
		err(1, "%s stopped", loads[i].name);
	}
	errx(2, "usage: guestload urandom|burn|mmio|ports|nap|dirty|fresh");
}
