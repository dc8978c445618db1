/*
 * jitdump.h - the log in which a JIT compiler tells when and where it put each function. perf's
 * jitdump-specification.txt defines it. Source lines and unwinding tables are passed over.
 */
#pragma once
#include "base/error.h"
#include "symbols/symtab.h"

/* A function is loaded, or moved. */
struct ks_jit_change {
	uint64_t time;	      /* CLOCK_MONOTONIC, or the CPU's counter */
	uint64_t position;    /* of its record in the file */
	uint64_t address;     /* of the code from now on */
	uint64_t old_address; /* 0 for a load */
	uint64_t offset;      /* of the code in the file, which identifies the function */
	uint32_t size;
	int32_t pid; /* as the process itself sees it */
};

struct ks_jitdump {
	bool swap;
	bool counts_cycles; /* its times are those of the TSC or its like */
	uint16_t elf_machine;
	int32_t pid;		    /* of the first function's process */
	uint64_t size;		    /* of the file, when it was read */
	uint64_t whole_size;	    /* of the header and the records that could be read */
	size_t memory;		    /* about how much it takes */
	struct ks_symtab functions; /* each starts at the offset of its code in the file */
	KS_VEC(struct ks_jit_change) changes; /* in time order */
	struct ks_error damage; /* why a part was not read; its code is 0 if all was */
};

/*
 * Fills @dump, which must be all zeroes, and which the caller ends also after a failure. Reading
 * stops, as at damage, once @dump takes @max_memory bytes. The messages name no file.
 */
KS_MUST_CHECK int ks_jitdump_read(struct ks_jitdump *dump, int fd, size_t max_memory,
				  struct ks_error *err);
void ks_jitdump_fini(struct ks_jitdump *dump);

/* Returns whether @path has the form DIR/jit-PID.dump, and gets that pid. */
bool ks_jitdump_is_path(const char *path, int32_t *pid);
