#include "guest/memory/ram.h"

void ks_ram_fini(struct ks_ram *ram)
{
	free(ram->regions.items);
	*ram = (struct ks_ram){ 0 };
}

void ks_ram_add(struct ks_ram *ram, struct ks_ram_region region)
{
	size_t kept = 0;

	if (!region.size || region.gpa + region.size < region.gpa ||
	    (region.gpa | region.hva | region.size) % ram->source.page_bytes)
		return;
	KS_VEC_PUSH(&ram->regions, region);
	for (struct ks_ram_region *at = &ram->regions.items[ram->regions.len - 1];
	     at > ram->regions.items && at[-1].gpa > region.gpa; at--) {
		at[0] = at[-1];
		at[-1] = region;
	}
	KS_VEC_FOR_EACH(next, &ram->regions) {
		struct ks_ram_region *last = kept ? &ram->regions.items[kept - 1] : NULL;

		if (last && last->gpa + last->size == next->gpa &&
		    last->hva + last->size == next->hva)
			last->size += next->size;
		else
			ram->regions.items[kept++] = *next;
	}
	ram->regions.len = kept;
}

/* The region that holds @gpa, or else the first above it. */
static const struct ks_ram_region *region_from(const struct ks_ram *ram, uint64_t gpa)
{
	size_t low = 0, high = ram->regions.len;

	while (low < high) {
		size_t middle = (low + high) / 2;
		const struct ks_ram_region *region = &ram->regions.items[middle];

		if (region->gpa + region->size <= gpa)
			low = middle + 1;
		else
			high = middle;
	}
	return low < ram->regions.len ? &ram->regions.items[low] : NULL;
}

const struct ks_ram_region *ks_ram_region_of(const struct ks_ram *ram, uint64_t gpa)
{
	const struct ks_ram_region *region = region_from(ram, gpa);

	return region && region->gpa <= gpa ? region : NULL;
}

/* Reads a range of at most a batch of pages, with one copy for each run of resident pages. */
static size_t read_batch(const struct ks_ram_source *source, uint64_t hva, uint8_t *to, size_t size)
{
	size_t page = source->page_bytes, skew = hva % page, got = 0;
	size_t count = (skew + size + page - 1) / page;
	bool resident[KS_RAM_BATCH_PAGES];

	source->resident(source->context, hva - skew, count, resident);
	for (size_t first = 0, last = 0; first < count; first = last) {
		while (last < count && resident[last] == resident[first])
			last++;

		size_t start = first ? first * page - skew : 0;
		size_t len = KS_MIN(last * page - skew, size) - start;

		if (resident[first] && source->copy(source->context, hva + start, to + start, len))
			got += len;
		else
			memset(to + start, 0, len);
	}
	return got;
}

size_t ks_ram_read_some(const struct ks_ram *ram, uint64_t gpa, void *to, size_t size)
{
	size_t most = (KS_RAM_BATCH_PAGES - 1) * ram->source.page_bytes, got = 0;

	for (size_t done = 0, len; done < size; done += len, gpa += len) {
		const struct ks_ram_region *region = region_from(ram, gpa);
		uint8_t *part = (uint8_t *)to + done;

		len = KS_MIN(size - done, most);
		if (region && region->gpa <= gpa) {
			len = KS_MIN(len, region->gpa + region->size - gpa);
			got += read_batch(&ram->source, region->hva + gpa - region->gpa, part, len);
		} else {
			len = region ? KS_MIN(len, region->gpa - gpa) : len;
			memset(part, 0, len);
		}
	}
	return got;
}

uint64_t ks_ram_u64(const struct ks_ram *ram, uint64_t gpa)
{
	uint8_t bytes[8];

	return ks_ram_read(ram, gpa, bytes, sizeof(bytes)) ? ks_guest_uint(bytes, 8) : 0;
}

static bool start_batch(struct ks_ram_probe *probe)
{
	const struct ks_ram_source *source = &probe->ram->source;
	const struct ks_ram_region *region = region_from(probe->ram, probe->next_gpa);

	if (!region || region->gpa >= probe->end_gpa)
		return false;
	probe->next_gpa = KS_MAX(probe->next_gpa, region->gpa);
	probe->next_gpa -= probe->next_gpa % source->page_bytes;

	uint64_t skipped = probe->next_gpa - region->gpa;
	size_t count = KS_MIN((region->size - skipped) / source->page_bytes, KS_RAM_BATCH_PAGES);

	probe->batch_gpa = probe->next_gpa;
	probe->batch_end_gpa = probe->next_gpa + count * source->page_bytes;
	probe->batch_hva = region->hva + skipped;
	source->resident(source->context, probe->batch_hva, count, probe->resident);
	return true;
}

uint64_t ks_ram_absent_bytes(const struct ks_ram *ram, uint64_t gpa, uint64_t size)
{
	struct ks_ram_probe probe = { ram, .next_gpa = gpa, .end_gpa = gpa + size };
	size_t page = ram->source.page_bytes;
	uint64_t absent = 0;

	while (probe.next_gpa < probe.end_gpa && start_batch(&probe))
		for (size_t i = 0; probe.next_gpa < KS_MIN(probe.batch_end_gpa, probe.end_gpa);
		     probe.next_gpa += page)
			absent += probe.resident[i++] ? 0 : page;
	return absent;
}

bool ks_ram_probe_next(struct ks_ram_probe *probe, uint64_t *gpa, void *to, size_t size)
{
	const struct ks_ram_source *source = &probe->ram->source;

	while (probe->next_gpa < probe->end_gpa &&
	       (probe->next_gpa < probe->batch_end_gpa || start_batch(probe))) {
		uint64_t offset = probe->next_gpa - probe->batch_gpa;

		*gpa = probe->next_gpa;
		probe->next_gpa +=
			KS_MIN(KS_MAX(probe->stride, source->page_bytes), probe->end_gpa - *gpa);
		if (probe->resident[offset / source->page_bytes] &&
		    source->copy(source->context, probe->batch_hva + offset, to, size))
			return true;
	}
	return false;
}
