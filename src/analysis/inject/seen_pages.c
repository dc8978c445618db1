#include "analysis/inject/seen_pages.h"

/* The smallest page of any architecture. */
#define PAGE_BYTES 4096
#define GOLDEN_RATIO 0x9e3779b97f4a7c15

static void on_mmap(struct ks_seen_pages *seen, const struct ks_event *ev)
{
	/* A kernel gets every address outside its modules, so its mapping's end does not matter. */
	if ((ev->mmap.start | ev->mmap.len) % PAGE_BYTES &&
	    !strstr(ev->mmap.path, "kernel.kallsyms"))
		seen->by_address = true;
	seen->kernel_changes += ks_event_cpumode(ev) == PERF_RECORD_MISC_KERNEL;
}

void ks_seen_pages_update(struct ks_seen_pages *seen, const struct ks_event *ev)
{
	switch (ev->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		on_mmap(seen, ev);
		break;
	case PERF_RECORD_KSYMBOL:
		seen->kernel_changes++;
		break;
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		/* Only a guest's own switches matter: they change its vCPU's address space. */
		if (!ev->attr || !ev->attr->from_guest)
			return;
		break;
	case KS_RECORD_FINISHED_ROUND:
	case KS_RECORD_CALLCHAIN_DEFERRED:
		return;
	default:
		break;
	}
	seen->changes++;
}

/* Returns false if the page was known. @space is a hash, so address spaces do not collide. */
static inline bool add(struct ks_seen_pages *seen, uint64_t space, uint64_t page)
{
	uint64_t key = space ^ page;
	uint64_t *slot = &seen->keys[key * GOLDEN_RATIO >> (64 - KS_SEEN_PAGE_BITS)];

	if (KS_LIKELY(*slot == key))
		return false;
	*slot = key;
	return true;
}

static KS_ALWAYS_INLINE bool add_sample(struct ks_seen_pages *seen, const struct ks_event *sample,
					bool swap, bool from_guest, uint64_t mask)
{
	const struct ks_span chain = sample->sample.callchain;
	unsigned int mode = ks_event_cpumode(sample);
	bool of_host = mode < PERF_RECORD_MISC_GUEST_KERNEL && !from_guest;

	/* All host tasks share the kernel's mappings, and a process's threads share its own. */
	uint64_t task = ks_hash_pair(
		ks_key_of_pair(of_host ? 0 : mode, (uint32_t)(of_host ? sample->pid : sample->tid)),
		seen->changes << 32 ^ (from_guest ? sample->id : 0));
	uint64_t kernel = of_host ? ~seen->kernel_changes * GOLDEN_RATIO : ~task;
	uint64_t space = mode == PERF_RECORD_MISC_KERNEL ? kernel : task;
	bool any = add(seen, space, sample->sample.ip & mask);

	for (size_t at = 0; at < chain.len; at += 8) {
		uint64_t ip = ks_load_u64(chain.data + at, swap);

		if (ip >= (uint64_t)PERF_CONTEXT_MAX)
			space = ip == (uint64_t)PERF_CONTEXT_KERNEL ? kernel
								    : task ^ ip * GOLDEN_RATIO;
		else
			any |= add(seen, space, ip & mask);
	}
	return any;
}

bool ks_seen_pages_add(struct ks_seen_pages *seen, const struct ks_event *sample)
{
	const uint64_t page_mask = ~(uint64_t)(PAGE_BYTES - 1);

	if (KS_LIKELY(!(sample->swap | sample->attr->from_guest | seen->by_address)))
		return add_sample(seen, sample, false, false, page_mask);
	return add_sample(seen, sample, sample->swap, sample->attr->from_guest,
			  seen->by_address ? UINT64_MAX : page_mask);
}
