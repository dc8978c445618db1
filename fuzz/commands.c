/* Whole commands, from the recording to the rendered result. */
#include "fuzz.h"

#include <assert.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/map.h"
#include "cli/command.h"

static const char *const lines[] = {
	"info --header",
	"report --host --stdio --guestkallsyms /dev/null",
	"report --host --json --sort vm,mode,comm,dso,sym,vcpu,guest-comm",
	"report --host --stdio --children -g graph",
	"report --stdio -D",
	"report --stdio --off-cpu",
	"script --host --show-mmap-events",
	"buildid-list -H",
	"stat report --stdio",
	"stat report --json --event mmio",
	"stat report --stdio --by guest-comm,guest-pid --slowest 3",
	"stat report --csv --event ioport",
	"vcpu report --stdio",
	"memory report",
	"io report --stdio",
	"why",
	"kmem stat --caller --alloc",
	"kmem --page stat --caller --alloc",
	"inject -b -o /dev/null",
	"inject --jit --sched-stat -o /dev/null",
	"export --host --format folded -o /dev/null",
	"export --off-cpu=all --format svg -o /dev/null",
	"export --format trace -o /dev/null",
};

static void run(const char *line, int input)
{
	KS_AUTO_FREE char *words = ks_format("kvmscope %s -i /proc/self/fd/%d", line, input);
	char *argv[16] = { 0 }, *rest = words;

	for (size_t count = 0; rest; count++)
		argv[count] = strsep(&rest, " ");

	int status = ks_cli_main(argv);

	assert(status >= KS_EXIT_OK && status <= KS_EXIT_DAMAGED);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	KS_AUTO_CLOSE int input = memfd_create("recording", 0);
	uint64_t hash = 0;

	if (input < 0 || ks_write_all(input, data, size))
		abort();
	/* The content picks the command, so that a finding repeats and a seed needs no prefix. */
	for (size_t i = 0; i < size; i += 8)
		hash += data[i];
	run(lines[ks_hash_pair(hash, size) % KS_ARRAY_LEN(lines)], input);
	return 0;
}
