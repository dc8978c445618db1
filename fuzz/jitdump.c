/* A jitdump file: read, replayed in a process and in its child, and made into an ELF image. */
#include "fuzz.h"

#include <assert.h>
#include <sys/mman.h>

#include "base/file.h"
#include "machine/model/jit.h"
#include "symbols/elf.h"
#include "symbols/jit_image.h"

#define MAX_MEMORY ((size_t)1 << 20)

static void replay(struct ks_jit_log *log, bool is_timed)
{
	const struct ks_header header = { 0 };
	struct ks_machines *machines =
		ks_machines_new(&header, &(struct ks_symbol_options){ 0 }, NULL);
	struct ks_process *process = ks_machine_add_process(machines, machines->host, 10);
	struct ks_dso *file = ks_machine_dso(machines, machines->host, KS_DSO_FILE, "/a", NULL);
	size_t count = 0;

	log->is_timed = is_timed;
	log->dso = ks_machine_dso(machines, machines->host, KS_DSO_ANONYMOUS, "/jit-10.dump", NULL);
	ks_jit_follow(machines, process, log, true);
	KS_VEC_FOR_EACH(change, &log->dump.changes) {
		const struct ks_mapping *found =
			ks_jit_find(machines, process, change->time, change->address, NULL);

		assert(!found || (found->start <= change->address && change->address < found->end &&
				  found->offset + (found->end - found->start) <= log->dump.size));
		if (++count % 5 == 0)
			ks_jit_apply_mapping(machines, process, change->time,
					     &(struct ks_mapping){ change->old_address,
								   change->address + 1, 0, file });
		if (count == 2)
			ks_jit_inherit(machines,
				       ks_machine_add_process(machines, machines->host, 11),
				       process, change->time);
	}
	ks_jit_advance_all(machines, UINT64_MAX);
	ks_machines_free(machines);
}

static void make_image(const struct ks_jitdump *dump, int dump_fd)
{
	KS_AUTO_CLOSE int fd = memfd_create("image", 0);
	KS_AUTO_FREE char *path = ks_format("/proc/self/fd/%d", fd);
	KS_AUTO(ks_elf) elf = NULL;
	KS_SCOPED(ks_symtab) table = { 0 };
	struct ks_build_id written;

	if (ks_jit_image_write(fd, dump, &dump->functions, dump_fd, &written) ||
	    ks_elf_open(path, &elf, NULL))
		abort();

	struct ks_build_id found = ks_elf_build_id(elf);

	assert(ks_build_id_equal(&found, &written));
	ks_elf_read_symbols(elf, NULL, &table);
	KS_VEC_FOR_EACH(symbol, &table.symbols)
		fuzz_touch_text(symbol->name);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	KS_AUTO_CLOSE int fd = memfd_create("jitdump", 0);
	struct ks_jit_log log = { 0 };

	if (fd < 0 || ks_write_all(fd, data, size))
		abort();
	if (!ks_jitdump_read(&log.dump, fd, MAX_MEMORY, NULL)) {
		replay(&log, true);
		replay(&log, false);
		make_image(&log.dump, fd);
	}
	ks_jitdump_fini(&log.dump);
	return 0;
}
