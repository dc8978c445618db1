/*
 * modules.h - tracks the modules and other code that a kernel loads outside its image.
 *
 * Each load of a module is a dso of its own, with its own names. A sample therefore keeps its name,
 * whatever is loaded at that address later.
 */
#pragma once
#include "machine/model/machine.h"

struct ks_module_load {
	const char *path;
	const struct ks_build_id *build_id; /* may be NULL */
	uint64_t start, end;
	/* 0 for a module from the initial list, which never replaces another. */
	uint64_t time_ns;
};

struct ks_dso *ks_machine_load_module(struct ks_machines *machines, struct ks_machine *machine,
				      struct ks_module_load load);

/* Returns the dso that stands for all unidentified code outside the image. It has no names. */
struct ks_dso *ks_kernel_unknown_code(struct ks_machines *machines, struct ks_machine *machine);

/* Drops the modules of the initial list, once that turns out to be from another boot. */
void ks_kernel_forget_listed_modules(struct ks_kernel *kernel);

/* Gives a VM that has no mappings of its own those of perf's default guest, if there is one. */
void ks_machine_inherit_kernel(struct ks_machines *machines, struct ks_machine *vm);

/* The load that held @address at @time_ns, or else the kernel's own dso. A time of 0 is now. */
struct ks_dso *ks_kernel_code_at(const struct ks_kernel *kernel, uint64_t address,
				 uint64_t time_ns);

/* Adds a function that the recording names to the dso that held its address at @time_ns. */
void ks_machine_add_function(struct ks_machines *machines, struct ks_machine *machine,
			     struct ks_symbol function, uint64_t time_ns);

/* Notes a sample outside the kernel's image, at an address where no module is known yet. */
void ks_kernel_note_unplaced(struct ks_kernel *kernel, uint64_t address, uint64_t time_ns);

/* Returns the module that such a sample turned out to be in, or else the kernel's own dso. */
struct ks_dso *ks_kernel_late_code(const struct ks_kernel *kernel, uint64_t address);
