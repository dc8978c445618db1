/* user_stack.c - unwinds a guest's user space, and asks at each step what was mapped there. */
#include "guest/unwind/unwind.h"

#define PAGE_BYTES 4096

struct process {
	struct ks_guest_spaces *spaces;
	struct ks_guest_space *space;
	const struct ks_snapshot *snapshot;
	struct ks_guest_region_match *mappings; /* one for each address that was asked about */
	size_t count;
};

static struct ks_span bytes_at(void *context, uint64_t gva, size_t size)
{
	return ks_snapshot_bytes(((const struct process *)context)->snapshot, gva, size);
}

static struct ks_guest_region_match find_mapping(const struct process *process, uint64_t gva)
{
	const struct ks_snapshot *snapshot = process->snapshot;
	const struct ks_guest_region_match *leaf = process->mappings;
	bool has_page = !process->count && !((gva ^ snapshot->user_page.gpa) % PAGE_BYTES);

	/* What the first frame's physical page shows of its file holds for all frames in that file.
	 */
	if (process->count && leaf->region && ks_guest_region_holds(leaf->region, gva))
		return *leaf;
	return ks_guest_spaces_find(process->spaces, process->space, &snapshot->task, gva,
				    has_page ? snapshot->user_page : (struct ks_guest_page){ 0 });
}

bool ks_code_place_of(struct ks_guest_region_match match, uint64_t gva, struct ks_code_place *out)
{
	const struct ks_guest_region *region = match.region;

	if (!region || !region->mapping.is_code)
		return false;
	*out = (struct ks_code_place){ .is_generated = !region->file };
	if (region->file && match.is_certain) {
		out->image = region->file->image;
		out->offset = ks_guest_region_offset(region, gva);
	}
	return true;
}

static bool find_code(void *context, uint64_t gva, struct ks_code_place *out)
{
	struct process *process = context;

	if (process->count == KS_GUEST_MAX_USER_FRAMES ||
	    (process->count && (!gva || ks_is_kernel_gva(gva))))
		return false;

	struct ks_guest_region_match match = find_mapping(process, gva);

	process->mappings[process->count++] = match;
	return ks_code_place_of(match, gva, out);
}

struct ks_registers ks_user_registers(const struct ks_guest_arch *arch,
				      const struct ks_snapshot *snapshot,
				      const struct ks_guest_frame *frame)
{
	struct ks_registers registers = { .is_interrupted = true };
	uint64_t value;

	for (unsigned int i = 0; i < arch->register_count; i++) {
		unsigned int number = arch->dwarf_numbers ? arch->dwarf_numbers[i] : i;

		if (number != arch->abi->sp && ks_frame_register(arch, snapshot, frame, i, &value))
			ks_register_set(&registers, number, value);
	}
	if (frame->sp)
		ks_register_set(&registers, arch->abi->sp, frame->sp);
	ks_register_set(&registers, arch->abi->ip, frame->ip);
	return registers;
}

void ks_unwind_user(struct ks_unwinder *unwinder, const struct ks_guest_kernel *kernel,
		    struct ks_guest_spaces *spaces, const struct ks_snapshot *snapshot,
		    struct ks_guest_stack *stack)
{
	struct process process = { spaces, ks_guest_spaces_get(spaces, &snapshot->task), snapshot,
				   .mappings = stack->mappings };
	const struct ks_process_view view = { kernel->arch->abi,
					      kernel->arch->strip_signature
						      ? ks_plain_address(kernel, UINT64_MAX >> 9)
						      : UINT64_MAX,
					      bytes_at, find_code, &process };
	struct ks_user_frame frames[KS_GUEST_MAX_USER_FRAMES];
	struct ks_code_place place;

	if (!stack->has_user_frame)
		return;
	if (snapshot->lacks_stacks) {
		find_code(&process, stack->ips[stack->count++] = stack->user_frame.ip, &place);
		return;
	}

	size_t count = ks_unwind(unwinder, &view,
				 ks_user_registers(kernel->arch, snapshot, &stack->user_frame),
				 frames, KS_ARRAY_LEN(frames), &stack->reaches_outermost);

	for (size_t i = 0; i < count; i++) {
		stack->ips[stack->count++] = frames[i].ip;
		stack->user_sps[i] = frames[i].sp;
	}
}
