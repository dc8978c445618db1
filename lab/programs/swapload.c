/*
 * swapload.c - loads for a guest that put different code at one address in turn. The task is named
 * after the code that it runs, so its name tells what each sample's should be.
 */
#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <linux/if_alg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define PLUGIN_BYTES 65536

static long long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static int must(long result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return (int)result;
}

static void called_back(void)
{
	for (volatile unsigned int i = 0; i < 20000; i++)
		;
}

/* The copy gets the pages, and often the inode, of the one that was closed before it. */
static int copy_in_memory(int fd, const char *name)
{
	static char bytes[PLUGIN_BYTES];
	int copy = must(memfd_create(name, 0), "memfd_create");

	must(write(copy, bytes, (size_t)must(read(fd, bytes, sizeof(bytes)), name)), name);
	close(fd);
	return copy;
}

/* A plugin is one segment that needs no relocation, and its entry is its one function. */
static void run_plugin(char *place, const char *path, long long turn_ms, int is_copied)
{
	int fd = must(open(path, O_RDONLY), path);
	void (*function)(void (*)(void));

	prctl(PR_SET_NAME, basename(path));
	fd = is_copied ? copy_in_memory(fd, basename(path)) : fd;
	if (mmap(place, PLUGIN_BYTES, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd, 0) !=
	    place)
		err(1, "mmap of %s", path);
	close(fd);
	*(void **)&function = place + ((const Elf64_Ehdr *)place)->e_entry;
	for (long long end_ms = now_ms() + turn_ms; now_ms() < end_ms;)
		function(called_back);
	munmap(place, PLUGIN_BYTES);
}

static void run_hash(const char *name, long long turn_ms)
{
	static const char bytes[1 << 16];
	struct sockaddr_alg address = { .salg_family = AF_ALG, .salg_type = "hash" };
	int listener = must(socket(AF_ALG, SOCK_SEQPACKET, 0), "socket");

	prctl(PR_SET_NAME, name);
	snprintf((char *)address.salg_name, sizeof(address.salg_name), "%s", name);
	must(bind(listener, (struct sockaddr *)&address, sizeof(address)), name);

	int fd = must(accept(listener, NULL, NULL), "accept");

	for (long long end_ms = now_ms() + turn_ms; now_ms() < end_ms;)
		must(write(fd, bytes, sizeof(bytes)), name);
}

int main(int argc, char **argv)
{
	if (argc < 4)
		errx(2, "usage: swapload files|copies MILLISECONDS PLUGIN... (until it is killed)\n"
			"       swapload hash MILLISECONDS ALGORITHM");

	long long turn_ms = strtoll(argv[2], NULL, 10);

	if (!strcmp(argv[1], "hash")) {
		run_hash(argv[3], turn_ms);
		return 0;
	}

	char *place = mmap(NULL, PLUGIN_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (int next = 3;; next = next + 1 < argc ? next + 1 : 3)
		run_plugin(place, argv[next], turn_ms, !strcmp(argv[1], "copies"));
}
