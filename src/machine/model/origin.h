/* origin.h - finds the machine, task and dso of a sample. It loads no symbols. */
#pragma once
#include "machine/model/machine.h"

enum ks_mode {
	KS_MODE_UNKNOWN,
	KS_MODE_HOST_KERNEL,
	KS_MODE_HOST_USER,
	KS_MODE_HYPERVISOR,
	KS_MODE_GUEST_KERNEL,
	KS_MODE_GUEST_USER,
};

/* "host-kernel" and so on; NULL for KS_MODE_UNKNOWN. */
const char *ks_mode_name(enum ks_mode mode);
/* As perf marks a symbol: 'k', '.', 'H', 'g', 'u'. */
char ks_mode_letter(enum ks_mode mode);

static inline bool ks_mode_is_guest(enum ks_mode mode)
{
	return mode == KS_MODE_GUEST_KERNEL || mode == KS_MODE_GUEST_USER;
}

/* An address within a dso. */
struct ks_place {
	struct ks_dso *dso; /* NULL if nothing is known to be mapped there */
	uint64_t address;   /* in @dso */
};

/* The function and dso of a place, as names/ finds them. */
struct ks_name {
	const char *symbol; /* NULL if unknown; lives as long as the machines */
	const char *dso;    /* likewise */
	uint64_t start;	    /* of the function, counted as the place's address is */
	uint32_t size;
	const char *linkage; /* @symbol before demangling */
	bool is_bounds_only; /* the function has no name, so @symbol is "FILE+0xSTART" */
	bool is_recorded;    /* the recording has this function of a program already */
};

static inline bool ks_name_is_real(const struct ks_name *name)
{
	return name->symbol && !name->is_bounds_only;
}

/* A frame has no padding, so that stacks can be compared as bytes. */
struct ks_frame {
	struct ks_place place;
	uint64_t ip; /* as sampled */
	enum ks_mode mode;
	uint32_t unused;
};

struct ks_origin {
	struct ks_thread *thread;   /* on the host; for a guest's sample, its vCPU */
	struct ks_machine *machine; /* whose code ran */
	struct ks_frame frame;
	uint64_t time_ns; /* 0 if unknown */

	/* The task inside the guest: -1 and NULL where unknown. */
	int32_t guest_pid;
	const char *guest_comm, *guest_cgroup;
	const struct ks_maps *user_maps; /* of whichever task ran; NULL if unknown */
};

void ks_origin_of_sample(struct ks_machines *machines, const struct ks_event *sample,
			 struct ks_origin *origin);

/* Resolves any address in the address space of @origin. */
struct ks_frame ks_origin_locate(struct ks_machines *machines, const struct ks_origin *origin,
				 enum ks_mode mode, uint64_t ip);

/* Resolves an address in the host's kernel, with the modules that it had at @time_ns. */
struct ks_place ks_host_kernel_place(struct ks_machines *machines, uint64_t address,
				     uint64_t time_ns);

#define KS_MAX_STACK_DEPTH 8192 /* a record has room for no more */

enum ks_stack_end {
	KS_STACK_UNTOLD, /* the recording does not say, so only the frames can show it */
	KS_STACK_WHOLE,	 /* its last frame is where the thread began */
	KS_STACK_CUT,
};

/*
 * Fills @frames, leaf first, and returns their number. It begins with @origin's own frame. @end
 * may be NULL.
 */
size_t ks_origin_stack(struct ks_machines *machines, const struct ks_origin *origin,
		       const struct ks_event *sample, struct ks_frame *frames, size_t room,
		       enum ks_stack_end *end);
