/* pageout.c - pageout PID START END: has the host swap out these addresses of a process. */
#include <err.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: pageout PID START END");

	uintptr_t start = strtoull(argv[2], NULL, 0);
	struct iovec range = { .iov_len = strtoull(argv[3], NULL, 0) - start };
	long process = syscall(SYS_pidfd_open, strtol(argv[1], NULL, 10), 0);

	memcpy(&range.iov_base, &start, sizeof(start));
	if (process < 0 || syscall(SYS_process_madvise, process, &range, 1, MADV_PAGEOUT, 0) < 0)
		err(1, "cannot page out %s", argv[1]);
	return 0;
}
