/*
 * machine.h - the host and its guests, as a recording's events describe them.
 *
 * Every machine, process, thread, dso and string keeps its address until ks_machines_free(), or in
 * a live session until a sweep (sweep.h). An analysis may therefore use these pointers as keys.
 */
#pragma once
#include <pthread.h>

#include "base/interner.h"
#include "base/notes.h"
#include "kvm/arch/device_map.h"
#include "machine/model/maps.h"
#include "machine/model/vm_match.h"
#include "machine/verify/verify.h"
#include "perfdata/chunks/clock_marks.h"
#include "perfdata/format/header.h"
#include "symbols/kernel_file.h"

enum ks_dso_kind {
	KS_DSO_KERNEL,
	KS_DSO_MODULE, /* one load of a module */
	KS_DSO_FILE,
	KS_DSO_ANONYMOUS, /* memory with no file behind it, as a JIT compiler fills it */
	KS_DSO_GENERATED, /* one function that a kernel made: a BPF program, a trampoline */
};

/* Executable anonymous memory is named after the perf map file that its JIT compiler writes. */
#define KS_JIT_MAP_PREFIX "/tmp/perf-"

/*
 * A body of code. Addresses in a file or a generated function are offsets from its start; all
 * others are run-time addresses.
 */
struct ks_dso {
	struct ks_machine *machine;
	enum ks_dso_kind kind;
	const char *path; /* as recorded */
	const char *name; /* as shown: "libc.so.6", "[kvm]", "[kernel.kallsyms]" */
	struct ks_build_id build_id;
	struct ks_mapping code; /* its latest executable mapping; all zeroes if there is none */
	int32_t mapper_pid;	/* of the process that made that mapping */
	struct ks_inode inode;	/* of that mapping's file */
	uint32_t number;	/* of a guest's file; 0 for none. See guest_files.h */

	/* These describe a module's load. Two loads are alike if they have one path and range. */
	uint64_t loaded_ns;	     /* 0: before the recording */
	uint64_t gone_ns;	     /* when other code first overlapped it; or 0 */
	struct ks_dso *first_alike;  /* NULL in the first load, and in a live session */
	struct ks_symtab of_reloads; /* in the first load: the names recorded for later ones */

	/* These serve late_loads.c. */
	struct ks_dso *displaced_by;
	struct {
		struct ks_dso *load; /* NULL unless this dso is a stand-in */
		int32_t guest_pid;
		uint64_t since_ns; /* the task's first sample; with no task, the end of the span */
	} stands_for;

	/* These belong to programs.c. */
	struct ks_program *program;
	bool lacks_program; /* no file was found for it */

	/* The rest belongs to names/. */
	struct ks_symtab recorded; /* names stored in the recording */
	struct ks_symtab given;	   /* stored too, but from a user's file; see given_names.h */
	struct ks_symtab unnamed;  /* stored functions of a numbered file that have only bounds */
	struct ks_symtab loaded;
	struct ks_stripped *stripped; /* the functions that @loaded lacks; only in a guest's file */
	bool load_tried;
	bool awaits_scan;   /* loading is tried again once its machine's folders are scanned */
	char *source;	    /* where the loaded symbols came from */
	char *doubt;	    /* why none were loaded, or why they may mislead */
	bool doubt_matters; /* @doubt is a warning, and not just a missing file */
};

/* Where a file of kernel symbols came from, which decides how much proof it needs. */
enum ks_file_origin {
	KS_FILE_FOUND,	    /* kvmscope found it by itself */
	KS_FILE_KEPT,	    /* it is a part of the recording */
	KS_FILE_GIVEN,	    /* the user gave it, for whichever machine it matches */
	KS_FILE_OF_MACHINE, /* the user gave it for this VM */
};

struct ks_kernel {
	struct ks_dso *dso;

	/* These belong to modules.c. */
	struct ks_maps modules;	       /* the current layout */
	KS_VEC(struct ks_dso *) loads; /* oldest first */
	struct ks_maps first_loads;    /* the earliest load at each address */
	struct ks_map alike_loads;     /* the first load of each path and range */
	struct ks_map unplaced_pages;  /* by page: when it was first sampled */
	struct ks_map stand_ins;       /* see late_loads.h */
	struct ks_dso *unknown;	       /* stands for all unidentified code; or NULL */
	uint64_t last_load_ns;
	bool has_recorded_names; /* for the image or for a module */

	/* These come from the kernel's MMAP record. The anchor symbol shows the KASLR shift. */
	bool described, inherited; /* inherited: copied from perf's default guest */
	bool description_is_true;  /* read from the running kernel, not from a user's file */
	const char *anchor;
	uint64_t anchor_address, end;

	const struct ks_kallsyms *symbols;
	struct ks_kallsyms *own_symbols;    /* @symbols, unless those are shared */
	uint64_t shift;			    /* a run-time address minus its address in @symbols */
	struct ks_kernel_evidence evidence; /* only its ips and weight are kept here */
	/*
	 * The weight of @evidence when @symbols were last verified; UINT64_MAX if that was final.
	 */
	uint64_t verified_weight;
	enum ks_file_origin origin;
	enum ks_verdict verdict; /* about @symbols */
	uint64_t doubt_due_ns;	 /* when to warn that @symbols are still unchecked; or 0 */
	char *module_list;	 /* /proc/modules of @own_symbols, until it is applied */

	/* This belongs to given_names.c. */
	struct {
		const char *path; /* NULL unless the recording has names from such a file */
		enum ks_verdict verdict;
		uint32_t withdrawals;
		bool is_noted;
	} given;
};

struct ks_process {
	int32_t pid;
	uint32_t live_threads;
	struct ks_maps maps;	    /* dropped a while after its last thread has exited */
	size_t inherited;	    /* how many mappings were copied from its parent */
	struct ks_machine *vm;	    /* the VM that it runs, once that is known */
	struct ks_jit_process *jit; /* NULL unless it has a JIT compiler's code; see jit.h */
};

struct ks_thread {
	int32_t tid;
	int32_t vcpu;	      /* its vCPU id; -1 if it is no vCPU, or unknown */
	bool vcpu_is_certain; /* KVM gave the id; otherwise it is guessed from @comm */
	bool exited, swept_after_exit;
	bool in_nested_guest; /* KVM's events show that this vCPU runs an L2 guest */
	const char *comm;     /* NULL if unknown */
	const char *cgroup;   /* of a guest's task; NULL if unknown */
	struct ks_process *process;
	struct ks_thread *guest_task;	 /* what this vCPU runs in its guest; NULL if unknown */
	struct ks_thread *task_from_ram; /* storage for a @guest_task read from guest RAM */
	struct ks_dso *nested;		 /* set while this guest task runs an L2 guest */
};

static inline bool ks_thread_runs_nested_guest(const struct ks_thread *vcpu)
{
	return vcpu->in_nested_guest || (vcpu->guest_task && vcpu->guest_task->nested);
}

struct ks_machine {
	int32_t pid; /* KS_HOST_PID, KS_DEFAULT_GUEST_PID, or its VMM's */
	uint32_t boot;
	uint64_t start_time_ns; /* of its VMM; 0 if unknown */
	const char *name, *vmm; /* NULL unless recorded; see ks_machine_name() */
	struct ks_vm_aliases aliases;
	struct ks_thread *leader;	/* its VMM's first thread */
	struct ks_machine *predecessor; /* the previous machine with this pid */
	uint32_t ordinal;		/* the number of predecessors */
	bool ran_high_addresses;	/* it ran in the upper half, so it is 64-bit */
	bool ran_linux_addresses;
	/* Sweeps since this VM ended. From the second on, it is freed unless it is still in use. */
	uint8_t sweeps_since_end;
	const char *release;	   /* of a guest's kernel; NULL unless recorded */
	const char *obstacle;	   /* why the recorder could not read all of it; or NULL */
	const char *exit_obstacle; /* why its exits have no tasks; or NULL */
	struct ks_map spaces;	   /* a guest's processes, by address-space number */
	struct ks_map files;	   /* a guest's numbered files, which are not in @dsos */
	struct ks_folder_index *mount_index; /* of its folder under --guestmount; or NULL */
	uint32_t last_file_number, last_script_number;
	/* Programs that are linked at fixed addresses overlap, unlike those that ASLR places. */
	const char *fixed_program; /* the first such program's path; or NULL */
	bool has_several_fixed_programs;
	struct ks_device_map devices; /* of a guest, as last described */
	char *device_obstacle;	      /* why the recorder could not read those; or NULL */
	struct ks_kernel kernel;
	struct ks_map threads, processes; /* the latest of each tid and pid */
	struct ks_map dsos;		  /* the latest of each path */
};

/* The user's options for finding symbols. Any string may be NULL. */
struct ks_symbol_options {
	const char *kallsyms, *vmlinux, *symfs;
	const char *guestmount, *guestkallsyms, *guestvmlinux, *guestmodules, *guest_symfs;
	const char *guest_btf;
	const char *buildid_dir; /* perf's cache; NULL stands for ~/.debug */
	bool ignore_vmlinux;	 /* look for no kernel image that was not named */
	bool guest_code;	 /* guests run code of their VMM, at the addresses it has there */
	bool offline;		 /* ask no debuginfod server */
	bool no_guest_memory, no_demangle;
};

/* The files that the options name for a kernel. Each is recognised by its content. */
struct ks_given_files {
	struct ks_kernel_file files[3];
};

#define KS_RECENT_EXITS 1024

struct ks_machines {
	const struct ks_header *header;
	struct ks_symbol_options options;
	const char *folder;	    /* of a recording in directory form; else NULL */
	const char *recording_path; /* NULL for a stream */
	struct ks_notes *notes;
	uint64_t written_ns; /* since 1970: when the recording's file was written; 0 if unknown */
	struct ks_clock_chunk clock; /* the latest; all zeroes if there was none */
	uint64_t last_mapping_ns;
	bool has_changed_files; /* a file got no build-id because it has changed */
	bool is_live;
	bool kernel_is_upper_half; /* 64-bit Linux lies there on this architecture */

	struct ks_machine *host;
	KS_VEC(struct ks_machine *) all; /* the host first */
	struct ks_map by_pid;		 /* the latest guest of each pid */
	KS_VEC(struct ks_dso *) dsos;
	KS_VEC(struct ks_process *) processes;
	KS_VEC(struct ks_thread *) threads;
	struct ks_process *recent_exits[KS_RECENT_EXITS]; /* a ring */
	uint64_t discoveries; /* grows when a sample shows a VM, a vCPU id or a nested guest */
	size_t exit_count, inherited_mappings;

	struct ks_given_files host_files, guest_files;
	struct ks_folder_index *symfs_index; /* of --guest-symfs; or NULL */
	/* Until when a search waits for a folder's scan. It is 0 while rings have to be emptied. */
	uint64_t scan_deadline_ns;
	/* The user's -p and --vm, borrowed. A given file of symbols is meant for these VMs. */
	struct ks_ints chosen_pids;
	struct ks_strings chosen_vms;

	/*
	 * Reads the recording again to its end and sets @ahead, if that is possible and adds
	 * something: later records or, with @for_ips, samples that were not kept as evidence.
	 */
	void (*look_ahead)(void *context, bool for_ips);
	void *look_ahead_context;
	struct ks_machines *ahead; /* these machines at the end of the recording; borrowed */
	pthread_mutex_t verify_lock;
	bool gathers_for_host; /* collect evidence about the host's kernel too */

	struct ks_programs *programs; /* NULL until a stack is unwound; see programs.h */
	struct ks_jit *jit;	      /* NULL until it is needed; see jit.h */
	struct ks_map readable_names; /* demangled names, by the mangled one's address */
	struct ks_string_pool strings;
};

/* @header, @notes and the strings of @options must outlive the result. */
struct ks_machines *ks_machines_new(const struct ks_header *header,
				    const struct ks_symbol_options *options,
				    struct ks_notes *notes);
void ks_machines_free(struct ks_machines *machines);

/* Frees every object whose address is not a key of @kept. Nothing may still point to one. */
void ks_machines_keep_only(struct ks_machines *machines, const struct ks_map *kept);

/* These allocate a zeroed object that belongs to @machines, but to no machine's tables. */
struct ks_process *ks_machines_blank_process(struct ks_machines *machines);
struct ks_thread *ks_machines_blank_thread(struct ks_machines *machines);

/* Returns KS_DSO_FILE or KS_DSO_ANONYMOUS for the path of a process's mapping. */
enum ks_dso_kind ks_user_dso_kind(const char *path);

/* Returns the current machine of @pid, which is created if there is none. */
struct ks_machine *ks_machines_get(struct ks_machines *machines, int32_t pid);

/* As ks_machines_get(), but never the host: a @pid below 1 means perf's default guest. */
static inline struct ks_machine *ks_machines_guest(struct ks_machines *machines, int32_t pid)
{
	return ks_machines_get(machines, KS_MAX(pid, KS_DEFAULT_GUEST_PID));
}

/* Finds or creates a dso. An empty or NULL @build_id matches any file of that path. */
struct ks_dso *ks_machine_dso(struct ks_machines *machines, struct ks_machine *machine,
			      enum ks_dso_kind kind, const char *path,
			      const struct ks_build_id *build_id);

/* Creates a dso, which replaces any other of that path. */
struct ks_dso *ks_machine_new_dso(struct ks_machines *machines, struct ks_machine *machine,
				  enum ks_dso_kind kind, const char *path,
				  const struct ks_build_id *build_id);

/* Creates a dso that no search by path finds. */
struct ks_dso *ks_machines_unlisted_dso(struct ks_machines *machines, struct ks_machine *machine,
					enum ks_dso_kind kind, const char *path);

/* Returns the dso that stands for all code of @vm's nested guests, which has no names. */
struct ks_dso *ks_machine_nested_code(struct ks_machines *machines, struct ks_machine *vm);

/* Frees the kernel's symbols, evidence and module layout. */
void ks_kernel_drop_symbols(struct ks_kernel *kernel);

/* These create a guest, a process or a thread, which replaces any other with its id. */
struct ks_machine *ks_machines_add(struct ks_machines *machines, int32_t pid);
struct ks_process *ks_machine_add_process(struct ks_machines *machines, struct ks_machine *machine,
					  int32_t pid);
struct ks_thread *ks_machine_new_thread(struct ks_machines *machines, struct ks_machine *machine,
					int32_t pid, int32_t tid);

/* Copies @parent's mappings, as fork(2) does. @child must have none yet. */
void ks_process_inherit(struct ks_machines *machines, struct ks_process *child,
			const struct ks_process *parent);
void ks_process_unmap_all(struct ks_machines *machines, struct ks_process *process);

/* Marks @thread as exited. It can still be found, since it may be sampled on its way out. */
void ks_machines_end_thread(struct ks_machines *machines, struct ks_thread *thread);

/*
 * Returns the vCPU thread on which an event injected from a guest ran, and sets its process's VM.
 */
struct ks_thread *ks_machines_vcpu_thread(struct ks_machines *machines,
					  const struct ks_guest_id *guest);

/* Finds or creates a thread. */
static inline struct ks_thread *ks_machine_thread(struct ks_machines *machines,
						  struct ks_machine *machine, int32_t pid,
						  int32_t tid)
{
	struct ks_thread *thread = ks_map_get(&machine->threads, (uint32_t)tid);

	if (KS_LIKELY(thread && thread->process->pid == pid))
		return thread;
	return ks_machine_new_thread(machines, machine, pid, tid);
}

/* Whether the user named this kernel's symbols, which then win over the recording's own. */
bool ks_kernel_symbols_given(const struct ks_machines *machines, const struct ks_machine *machine);

/* Returns the files that the options name for the host's kernel or the guests', read only once. */
const struct ks_given_files *ks_machines_given_files(struct ks_machines *machines, bool of_host);

/* Returns the pooled copy of @text, which it frees. */
const char *ks_machines_pool(struct ks_machines *machines, char *text);

/* A VM's recorded name, or else "COMMAND:PID"; see vm_names.h. */
const char *ks_machine_name(struct ks_machines *machines, const struct ks_machine *vm);

/* "[kernel.kallsyms]", "[guest.kernel.kallsyms]" or "[guest.kernel.kallsyms.PID]". */
const char *ks_kernel_dso_name(struct ks_machines *machines, int32_t machine_pid);
