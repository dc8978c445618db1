/* cgroups.c - the way from a task to the name of its cgroup in the unified hierarchy. */
#include "guest/kernel/infer/inference.h"

#define MAX_SETS 8
#define SET_BYTES 256
#define CGROUP_BYTES 512
#define NODE_BYTES 256
/* Beyond the task's name, its css_set comes within so many bytes. */
#define SET_WITHIN 2048
/* A kernfs_node begins with counts, its parent and its name. */
#define NODE_HEAD_BYTES 64

/*
 * In a css_set, the set of its domain comes before the cgroup. A cgroup begins with its own
 * address, and with no controller.
 */
static enum ks_evidence is_cgroup(struct ks_inference *inference, const struct ks_instance *set,
				  uint32_t at)
{
	uint64_t cgroup = ks_word_at(set, at);

	return ks_confirms_if(ks_word_at(set, at - 8) == set->gva && cgroup != set->gva &&
			      ks_is_pointer(cgroup) && ks_peek(inference, cgroup) == cgroup &&
			      !ks_peek(inference, cgroup + 8));
}

/* The task's place in the list of that set's tasks follows. */
static enum ks_evidence is_set(struct ks_inference *inference, const struct ks_instance *task,
			       uint32_t at)
{
	uint64_t set = ks_word_at(task, at);

	if (!ks_is_pointer(set))
		return KS_REFUTES;
	return ks_confirms_if(ks_is_pointer(ks_word_at(task, at + 8)) &&
			      ks_has_member(inference, set, ks_words(8, SET_BYTES), is_cgroup));
}

/*
 * The parent comes before the name. Only the root has no parent, and only its name is empty. It is
 * always at hand, as the cgroup of the kernel's threads.
 */
static enum ks_evidence is_name(struct ks_inference *inference, const struct ks_instance *node,
				uint32_t at)
{
	uint64_t name = ks_word_at(node, at), parent = ks_word_at(node, at - 8);
	char first;

	if (!ks_is_kernel_gva(name) || (parent && !ks_is_pointer(parent)))
		return KS_REFUTES;
	if (!ks_peek_bytes(inference, name, &first, 1))
		return KS_NO_EVIDENCE;
	return parent ? ks_refutes_unless(first) : ks_decided_by(!first);
}

/* A node begins with two counts, has a name, and has a private pointer that leads back. */
static enum ks_evidence is_node(struct ks_inference *inference, const struct ks_instance *cgroup,
				uint32_t at)
{
	uint8_t bytes[NODE_BYTES];
	struct ks_instance node = { ks_word_at(cgroup, at), bytes, .size = sizeof(bytes) };

	if (!ks_is_pointer(node.gva))
		return KS_REFUTES;
	if (!ks_peek_bytes(inference, node.gva, bytes, sizeof(bytes)))
		return KS_NO_EVIDENCE;
	if (!ks_int_at(&node, 0) || ks_int_at(&node, 4) > UINT16_MAX)
		return KS_REFUTES;
	for (uint32_t back = NODE_HEAD_BYTES; back < NODE_BYTES; back += 8)
		if (ks_word_at(&node, back) == cgroup->gva)
			return ks_confirms_if(ks_has_member(inference, node.gva,
							    ks_words(8, NODE_HEAD_BYTES), is_name));
	return KS_NO_EVIDENCE;
}

void ks_infer_cgroups(struct ks_inference *inference)
{
	struct ks_guest_layout *layout = &inference->layout;
	const __auto_type at = &layout->cgroup;
	struct ks_instances sets = ks_instances_new(inference, MAX_SETS, SET_BYTES);
	struct ks_instances cgroups = ks_instances_new(inference, MAX_SETS, CGROUP_BYTES);
	struct ks_instances nodes = ks_instances_new(inference, MAX_SETS, NODE_HEAD_BYTES);

	layout->task.cgroups = ks_only_offset(inference, &inference->tasks,
					      ks_words(layout->task.comm, SET_WITHIN), is_set);
	ks_instances_follow(inference, &sets, &inference->tasks, layout->task.cgroups);
	at->of_set = ks_only_offset(inference, &sets, ks_words(8, SET_BYTES), is_cgroup);
	ks_instances_follow(inference, &cgroups, &sets, at->of_set);
	at->node = ks_first_offset(inference, &cgroups, ks_words(0, CGROUP_BYTES), is_node);
	ks_instances_follow(inference, &nodes, &cgroups, at->node);
	at->node_name = ks_first_offset(inference, &nodes, ks_words(8, NODE_HEAD_BYTES), is_name);
	at->node_parent = ks_beside(at->node_name, -8);
}
