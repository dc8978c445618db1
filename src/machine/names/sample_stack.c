#include "machine/names/sample_stack.h"

#include <elf.h>

#include "machine/model/jit.h"
#include "machine/model/programs.h"
#include "machine/names/loaders.h"
#include "program/unwinder.h"

/* A frame takes at least 16 bytes of a dump, except for the leaf. */
#define MAX_USER_FRAMES (KS_MAX_DUMP_BYTES / 16 + 2)
/* perf's default size of a dump. It fits a CPU's first cache beside the unwinder's own data. */
#define PREFETCHED_BYTES 8192

struct dumped_thread {
	struct ks_machines *machines;
	const struct ks_maps *maps;
	const struct ks_process *compiler; /* the process, if it has a JIT compiler's code */
	uint64_t sp;
	struct ks_span stack;

	/* A caller mostly lies in the same mapping as its callee. */
	const struct ks_mapping *last_mapping;
	struct ks_image *last_image;
};

static struct ks_span bytes_at(void *context, uint64_t address, size_t size)
{
	const struct dumped_thread *thread = context;
	uint64_t at = address - thread->sp;

	if (at > thread->stack.len || size > thread->stack.len - at)
		return (struct ks_span){ 0 };
	return (struct ks_span){ thread->stack.data + at, thread->stack.len - at };
}

static bool is_code(const struct ks_image *image, uint64_t offset)
{
	KS_VEC_FOR_EACH(segment, &image->segments)
		if (offset - segment->offset < segment->size && segment->flags & PF_X)
			return true;
	return false;
}

/* These recordings have the mappings of data too. */
static bool find_code(void *context, uint64_t address, struct ks_code_place *out)
{
	struct dumped_thread *thread = context;
	const struct ks_mapping *mapping = thread->last_mapping;

	if (!mapping || address < mapping->start || address >= mapping->end)
		mapping = ks_maps_find(thread->maps, address);
	/* `inject --jit` drops the mappings of memory that holds compiled code. */
	if (!mapping) {
		*out = (struct ks_code_place){ .offset = address, .is_generated = true };
		return thread->compiler && ks_jit_overlaps(thread->compiler, address, address + 1);
	}

	struct ks_dso *dso = mapping->dso;

	if (!dso->code.end)
		return false;
	if (mapping != thread->last_mapping)
		thread->last_image =
			dso->kind == KS_DSO_FILE
				? ks_programs_image(thread->machines, dso, ks_open_program)
				: NULL;
	thread->last_mapping = mapping;
	*out = (struct ks_code_place){ thread->last_image,
				       address - mapping->start + mapping->offset,
				       .is_generated = dso->kind == KS_DSO_ANONYMOUS };
	return !out->image || is_code(out->image, out->offset);
}

/* A killed perf never writes the header that names the architecture. Its registers show that. */
static const struct ks_abi *abi_of(const struct ks_header *header, uint64_t sampled_registers)
{
	const char *arch = header->arch;

	if (arch ? !strcmp(arch, "x86_64") : sampled_registers == ks_abi_x86_64.perf_mask)
		return &ks_abi_x86_64;
	if (arch ? !strcmp(arch, "aarch64") || !strcmp(arch, "arm64")
		 : (sampled_registers & ks_abi_arm64.perf_mask) == ks_abi_arm64.perf_mask)
		return &ks_abi_arm64;
	return NULL;
}

static struct ks_registers registers_of(const struct ks_abi *abi, const struct ks_event *sample,
					const uint8_t *values)
{
	struct ks_registers registers = { .is_interrupted = true };

	for (uint64_t left = sample->attr->perf.sample_regs_user; left;
	     left &= left - 1, values += 8) {
		unsigned int bit = (unsigned int)__builtin_ctzll(left);
		unsigned int number = KS_NO_REGISTER;

		if (abi->perf_mask >> bit & 1)
			number = abi->of_perf_register ? abi->of_perf_register[bit] : bit;
		if (number != KS_NO_REGISTER)
			ks_register_set(&registers, number, ks_load_u64(values, sample->swap));
	}
	return registers;
}

/* arm64 signs a return address in the bits above those of the process's addresses. */
static uint64_t address_mask(const struct ks_abi *abi, const struct ks_maps *maps)
{
	if (abi->link == KS_NO_REGISTER || !maps->count)
		return UINT64_MAX;
	return UINT64_MAX >>
	       __builtin_clzll((ks_maps_last_starting_before(maps, UINT64_MAX)->end - 1) | 1);
}

/* Returns how many frames there are, which is 0 if the registers are of no use. */
static size_t unwind_dump(struct ks_machines *machines, const struct ks_origin *origin,
			  const struct ks_event *sample, const struct ks_stack_dump *dump,
			  struct ks_user_frame *frames, size_t room, bool *is_whole)
{
	const struct ks_abi *abi = abi_of(machines->header, sample->attr->perf.sample_regs_user);
	struct dumped_thread thread = { machines, origin->user_maps, .stack = dump->stack };
	uint64_t ip;

	if (origin->machine == machines->host && origin->thread->process->jit)
		thread.compiler = origin->thread->process;
	if (!abi || dump->abi != PERF_SAMPLE_REGS_ABI_64) {
		ks_warn(machines->notes,
			"only the stacks of x86-64 and arm64 programs are unwound; "
			"record others with -g");
		return 0;
	}

	/* Another core has read the dump, and each step would wait for the next of its words. */
	for (size_t at = 0; at < KS_MIN(dump->stack.len, PREFETCHED_BYTES); at += 64)
		__builtin_prefetch(dump->stack.data + at);

	struct ks_registers registers = registers_of(abi, sample, dump->registers.data);
	const struct ks_process_view view = { abi, address_mask(abi, thread.maps), bytes_at,
					      find_code, &thread };

	/* A thread of io_uring or vhost belongs to a process, but has never run its code. */
	if (!ks_register_get(&registers, abi->sp, &thread.sp) ||
	    !ks_register_get(&registers, abi->ip, &ip) || !ip)
		return 0;
	ks_programs_trim(machines);
	return ks_unwind(ks_programs_unwinder(machines), &view, registers, frames, room, is_whole);
}

static bool is_user(enum ks_mode mode)
{
	return mode == KS_MODE_HOST_USER || mode == KS_MODE_GUEST_USER;
}

/* This is out of line, so that other samples do not pay for its large stack frame. */
static KS_NOINLINE size_t add_user_frames(struct ks_machines *machines,
					  const struct ks_origin *origin,
					  const struct ks_event *sample, struct ks_frame *frames,
					  size_t count, size_t room, enum ks_stack_end *end)
{
	enum ks_mode mode = sample->attr->from_guest ? KS_MODE_GUEST_USER : KS_MODE_HOST_USER;
	struct ks_user_frame unwound[MAX_USER_FRAMES];
	struct ks_stack_dump dump;
	size_t in_kernel = 0;
	bool is_whole = false;

	while (in_kernel < count && !is_user(frames[in_kernel].mode))
		in_kernel++;
	if (in_kernel == room || !origin->user_maps || !ks_stack_dump_decode(sample, &dump) ||
	    !dump.abi)
		return count;

	size_t in_user = unwind_dump(machines, origin, sample, &dump, unwound,
				     KS_MIN(room - in_kernel, MAX_USER_FRAMES), &is_whole);

	if (!in_user)
		return count;
	/* The leaf stays the sample's own address. As in perf, a caller's lies within its call. */
	for (size_t i = !in_kernel; i < in_user; i++)
		frames[in_kernel + i] = ks_origin_locate(machines, origin, mode,
							 unwound[i].ip - unwound[i].follows_call);
	if (end)
		*end = is_whole ? KS_STACK_WHOLE : KS_STACK_CUT;
	return in_kernel + in_user;
}

size_t ks_sample_stack(struct ks_machines *machines, const struct ks_origin *origin,
		       const struct ks_event *sample, struct ks_frame *frames, size_t room,
		       enum ks_stack_end *end)
{
	size_t count = ks_origin_stack(machines, origin, sample, frames, room, end);

	if (room > 1 && ks_sample_needs_unwinding(sample))
		return add_user_frames(machines, origin, sample, frames, count, room, end);
	return count;
}
