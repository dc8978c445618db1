/*
 * machine.h - the host and its guests, as a recording's events describe them.
 *
 * Every machine, process, thread, dso and string here stays in place until ks_machines_free(), or
 * in a live session until a sweep (sweep.h). So an analysis may keep pointers to them as keys.
 */
#pragma once
#include <pthread.h>

#include "base/notes.h"
#include "base/string_pool.h"
#include "machine/judge/kernel_judge.h"
#include "machine/maps.h"
#include "perfdata/chunks/clock_marks.h"
#include "perfdata/format/header.h"
#include "symbols/kernel_file.h"

enum ks_dso_kind {
	KS_DSO_KERNEL,
	KS_DSO_MODULE, /* one load of it */
	KS_DSO_FILE,
	KS_DSO_ANONYMOUS, /* memory with no file behind it, as a JIT compiler fills it */
	KS_DSO_GENERATED, /* one function that a kernel made: a BPF program, a trampoline */
};

/* The path of a process's executable anonymous memory is that of its JIT's list of names. */
#define KS_JIT_MAP_PREFIX "/tmp/perf-"

/*
 * A body of code. Addresses in it are offsets for a file or a generated function, and run-time
 * addresses otherwise.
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

	/* Of a module. A load is alike if it has the same path and range. */
	uint64_t loaded_ns;	     /* 0: before the recording */
	uint64_t gone_ns;	     /* when other code first took a part of its range; or 0 */
	struct ks_dso *first_alike;  /* NULL in the first one, and in a live session */
	struct ks_symtab of_reloads; /* in the first one: what was recorded for the others */

	/* These serve late_loads.c. */
	struct ks_dso *displaced_by;
	struct {
		struct ks_dso *load; /* NULL unless this dso is a stand-in */
		int32_t guest_pid;
		uint64_t since_ns; /* the task's first sample; with no task, the end of the span */
	} stands_for;

	/* The rest belongs to names.c. */
	struct ks_symtab recorded; /* what the recording itself carries */
	struct ks_symtab given;	   /* the same, but from a user's file; see given_names.h */
	struct ks_symtab loaded;
	bool load_tried;
	char *source;	    /* where the loaded symbols came from */
	char *doubt;	    /* why none were loaded, or why they may mislead */
	bool doubt_matters; /* more than that a file is simply not here */
};

/* Who vouches for a file of a kernel's symbols. */
enum ks_file_origin {
	KS_FILE_FOUND,	    /* nobody: kvmscope came upon it */
	KS_FILE_KEPT,	    /* the recording, of which it is a part */
	KS_FILE_GIVEN,	    /* the user, for whichever machine it fits */
	KS_FILE_OF_MACHINE, /* the user, for this VM */
};

struct ks_kernel {
	struct ks_dso *dso;

	/* These belong to modules.c. */
	struct ks_maps modules;	       /* as they lie now */
	KS_VEC(struct ks_dso *) loads; /* oldest first */
	struct ks_maps first_loads;    /* at each address */
	struct ks_map alike_loads;     /* the first of each path and range */
	struct ks_map unplaced_pages;  /* the time of the first sample in each */
	struct ks_map stand_ins;       /* see late_loads.h */
	struct ks_dso *unknown;	       /* all ranges of which nothing is known; or NULL */
	uint64_t last_load_ns;
	bool has_recorded_names; /* in itself or in a module */

	/* From the kernel's mapping record. The anchor is the symbol that shows the KASLR shift. */
	bool described, inherited; /* inherited: from the default guest */
	bool description_is_true;  /* it came from the running kernel, and not from a user's file */
	const char *anchor;
	uint64_t anchor_address, end;

	const struct ks_kallsyms *symbols;
	struct ks_kallsyms *own_symbols;    /* @symbols, unless those are shared */
	uint64_t shift;			    /* a recorded address, less the same one in @symbols */
	struct ks_kernel_evidence evidence; /* only its sites are kept here */
	uint64_t judged_news; /* of @evidence, when @symbols were judged; UINT64_MAX if for good */
	enum ks_file_origin origin;
	enum ks_verdict verdict; /* on @symbols */
	uint64_t doubt_due_ns;	 /* when a live session warns that they are still unchecked; or 0 */
	char *module_list;	 /* from where @own_symbols came, until it has been taken in */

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
	struct ks_maps maps;   /* dropped a while after its last thread has exited */
	size_t inherited;      /* how many of those were copied from its parent */
	struct ks_machine *vm; /* the VM that it runs, once that is known */
};

struct ks_thread {
	int32_t tid;
	int32_t vcpu;	      /* -1 if it is none, or unknown */
	bool vcpu_is_certain; /* KVM said so; else its name only suggests it */
	bool exited, swept_after_exit;
	bool in_nested_guest; /* by KVM's events, this vCPU runs a guest of its guest */
	const char *comm;     /* NULL if unknown */
	struct ks_process *process;
	struct ks_thread *guest_task; /* what this vCPU runs in its guest; NULL if unknown */
	struct ks_thread *seen_task;  /* room for that, where the recorder read it in guest RAM */
	struct ks_dso *nested; /* while a guest task runs a guest of its own: all that one's code */
};

static inline bool ks_thread_runs_nested_guest(const struct ks_thread *vcpu)
{
	return vcpu->in_nested_guest || (vcpu->guest_task && vcpu->guest_task->nested);
}

struct ks_machine {
	int32_t pid; /* KS_HOST_PID, KS_DEFAULT_GUEST_PID, or its VMM's */
	uint32_t boot;
	uint64_t start_time_ns;		/* of its VMM; 0 if unknown */
	const char *name, *vmm;		/* NULL unless recorded; see ks_machine_name() */
	struct ks_thread *leader;	/* its VMM's first thread */
	struct ks_machine *predecessor; /* the one that had its pid before */
	uint32_t ordinal;		/* how many had its pid before */
	bool ran_high_addresses;	/* it is a 64-bit guest */
	bool ran_linux_addresses;
	uint8_t sweeps_since_end; /* up to 2; from then on only a holder keeps it */
	const char *release;	  /* of a guest's kernel; NULL unless recorded */
	const char *obstacle;	  /* what kept the recorder from seeing all; or NULL */
	struct ks_map spaces;	  /* a guest's processes, by the recorder's numbers */
	/* Programs that are linked at fixed addresses overlap, unlike those that ASLR places. */
	const char *fixed_program; /* the path of the first such; or NULL */
	bool has_several_fixed_programs;
	struct ks_kernel kernel;
	struct ks_map threads, processes; /* the latest of each tid and pid */
	struct ks_map dsos;		  /* the latest of each path */
};

/* Where the user says that symbols are. Any may be NULL. */
struct ks_symbol_options {
	const char *kallsyms, *vmlinux, *symfs;
	const char *guestmount, *guestkallsyms, *guestvmlinux, *guestmodules, *guest_symfs;
	const char *buildid_dir; /* perf's cache; NULL stands for ~/.debug */
	bool ignore_vmlinux;	 /* look for no kernel image that was not named */
	bool guest_code;	 /* guests run code of their VMM, at the addresses it has there */
	bool offline;		 /* ask no debuginfod server */
	bool no_guest_memory, no_demangle;
};

/* The files that options name for a kernel. Which option named one does not matter. */
struct ks_given_files {
	struct ks_kernel_file files[3];
};

#define KS_RECENT_EXITS 1024

struct ks_machines {
	const struct ks_header *header;
	struct ks_symbol_options options;
	const char *folder; /* of a recording in directory form; else NULL */
	struct ks_notes *notes;
	uint64_t written_ns; /* since 1970: when the recording's file was written; 0 if unknown */
	struct ks_clock_mark clock; /* the latest; all zeroes if there was none */
	uint64_t last_mapping_ns;
	bool has_changed_files; /* a file got no build-id for that reason */
	bool is_live;
	bool kernel_is_upper_half; /* on this architecture, in a 64-bit Linux */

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
	/* The VMs that the user chose, as in a filter; borrowed. A file is meant for those. */
	struct ks_ints chosen_pids;
	struct ks_strings chosen_vms;

	/*
	 * Sets @ahead, if the recording can be read again and has more than is here: later records,
	 * or with @for_sites also samples that were not taken as evidence.
	 */
	void (*look_ahead)(void *context, bool for_sites);
	void *look_ahead_context;
	struct ks_machines *ahead; /* these machines at the end of the recording; borrowed */
	pthread_mutex_t judging;
	bool gathers_for_host; /* evidence, as for guests */

	struct ks_map readable_names; /* by the address of a mangled one */
	struct ks_string_pool strings;
};

/* @header, @notes and the strings of @options must outlive the result. */
struct ks_machines *ks_machines_new(const struct ks_header *header,
				    const struct ks_symbol_options *options,
				    struct ks_notes *notes);
void ks_machines_free(struct ks_machines *machines);

/* For a sweep: frees all whose address is no key of @kept, to which nothing may point any more. */
void ks_machines_keep_only(struct ks_machines *machines, const struct ks_map *kept);

/* No machine lists these. */
struct ks_process *ks_machines_blank_process(struct ks_machines *machines);
struct ks_thread *ks_machines_blank_thread(struct ks_machines *machines);

/* Of a process's mapping: KS_DSO_FILE or KS_DSO_ANONYMOUS. */
enum ks_dso_kind ks_user_dso_kind(const char *path);

/* These three find, or else create. */
struct ks_machine *ks_machines_get(struct ks_machines *machines, int32_t pid);
struct ks_thread *ks_machine_new_thread(struct ks_machines *machines, struct ks_machine *machine,
					int32_t pid, int32_t tid);
/* An unknown @build_id, or NULL, matches any file of that path. */
struct ks_dso *ks_machine_dso(struct ks_machines *machines, struct ks_machine *machine,
			      enum ks_dso_kind kind, const char *path,
			      const struct ks_build_id *build_id);

/* Always a new one, which takes the place of any other of that path. */
struct ks_dso *ks_machine_new_dso(struct ks_machines *machines, struct ks_machine *machine,
				  enum ks_dso_kind kind, const char *path,
				  const struct ks_build_id *build_id);

/* Stands for all code of a VM's own guests, which has no names. */
struct ks_dso *ks_machine_nested_code(struct ks_machines *machines, struct ks_machine *vm);

/* Its modules go too. */
void ks_kernel_drop_symbols(struct ks_kernel *kernel);

/* A new guest, which takes the place of any other of that pid. */
struct ks_machine *ks_machines_add(struct ks_machines *machines, int32_t pid);
/* A new process, likewise. */
struct ks_process *ks_machine_add_process(struct ks_machines *machines, struct ks_machine *machine,
					  int32_t pid);

/* As fork(2) does. @child has no mappings yet. */
void ks_process_inherit(struct ks_machines *machines, struct ks_process *child,
			const struct ks_process *parent);
void ks_process_unmap_all(struct ks_machines *machines, struct ks_process *process);

/* The thread can still be found, for it is sampled on its way out. */
void ks_machines_end_thread(struct ks_machines *machines, struct ks_thread *thread);

/* The host's thread on which an injected event ran. Its process has the VM. */
struct ks_thread *ks_machines_vcpu_thread(struct ks_machines *machines,
					  const struct ks_guest_id *guest);

static inline struct ks_thread *ks_machine_thread(struct ks_machines *machines,
						  struct ks_machine *machine, int32_t pid,
						  int32_t tid)
{
	struct ks_thread *thread = ks_map_get(&machine->threads, (uint32_t)tid);

	if (KS_LIKELY(thread && thread->process->pid == pid))
		return thread;
	return ks_machine_new_thread(machines, machine, pid, tid);
}

/* A VM's recorded name, or else "COMMAND:PID"; see vm_names.h. */
const char *ks_machine_name(struct ks_machines *machines, const struct ks_machine *vm);

/* "[kernel.kallsyms]", "[guest.kernel.kallsyms]" or "[guest.kernel.kallsyms.PID]". */
const char *ks_kernel_dso_name(struct ks_machines *machines, int32_t machine_pid);
