/* user_stack.c - unwinds a guest's user space, and asks at each step what was mapped there. */
#include "guest/unwind/unwind.h"

#define PAGE_BYTES 4096

struct unwinder {
	struct ks_guest_spaces *spaces;
	struct ks_guest_space *space;
	const struct ks_snapshot *snapshot;
	struct ks_guest_stack *stack;
};

/* Returns whether the frame lies in code. Any other word of a stack must not be stored. */
static bool add_frame(const struct unwinder *unwinder, uint64_t ip)
{
	const struct ks_snapshot *snapshot = unwinder->snapshot;
	struct ks_guest_stack *stack = unwinder->stack;
	size_t depth = stack->count - stack->kernel_count;
	struct ks_guest_region_match *match = &stack->mappings[depth];
	bool has_gpa = !depth && !((ip ^ snapshot->ip_gpa) % PAGE_BYTES);

	if (depth == KS_GUEST_MAX_FRAMES || (depth && (!ip || ks_is_kernel_gva(ip))))
		return false;
	/* What the first frame's physical page shows of its file holds for all frames in that file.
	 */
	if (depth && stack->mappings->region && ks_guest_region_holds(stack->mappings->region, ip))
		*match = *stack->mappings;
	else
		*match = ks_guest_spaces_find(unwinder->spaces, unwinder->space, &snapshot->task,
					      ip, has_gpa ? snapshot->ip_gpa : 0);
	if (depth && !(match->region && match->region->mapping.is_code))
		return false;
	stack->ips[stack->count++] = ip;
	return true;
}

void ks_unwind_user(const struct ks_guest_kernel *kernel, struct ks_guest_spaces *spaces,
		    const struct ks_snapshot *snapshot, struct ks_guest_stack *stack)
{
	struct unwinder unwinder = { spaces, ks_guest_spaces_get(spaces, &snapshot->task), snapshot,
				     stack };
	struct ks_guest_frame frame = stack->user_frame;

	if (!stack->has_user_frame || !add_frame(&unwinder, frame.ip) || snapshot->lacks_stacks)
		return;

	uint64_t ip = kernel->arch->skipped_user_caller(kernel, snapshot, &frame), next;

	if (ip && !ks_is_kernel_gva(ip) && !add_frame(&unwinder, ip))
		return;
	while (frame.fp >= frame.sp && ks_snapshot_word(snapshot, frame.fp, &next) &&
	       ks_snapshot_word(snapshot, frame.fp + 8, &ip) &&
	       add_frame(&unwinder, ks_plain_address(kernel, ip))) {
		frame.sp = frame.fp + 16;
		frame.fp = next;
	}
}
