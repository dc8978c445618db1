#include "analysis/exits/exit_lines.h"

#include <inttypes.h>

#define MAX_RANGE_ROWS 32

/* Finds or adds the line that has the owner, site and name of @model. */
static struct ks_exit_line *find_line(struct ks_exit_lines *lines, const struct ks_exit_line *model)
{
	const struct ks_exit_site *site = &model->site;
	const uint64_t identity[] = {
		(uintptr_t)model->name,
		ks_key_of_pair((uint32_t)model->owner.vm_pid, (uint32_t)model->owner.vcpu),
		model->owner.vm_start_ns,
		(uintptr_t)ks_intern_string(&lines->texts, site->symbol),
		(uintptr_t)site->mode,
		site->ip,
		site->access.space,
		site->access.key,
		(uintptr_t)ks_intern_string(&lines->texts, site->comm),
		(uint32_t)site->guest_pid,
	};
	uint32_t index = ks_intern(&lines->index, identity, sizeof(identity));

	if (index >= lines->list.len)
		KS_VEC_PUSH(&lines->list, *model);
	return &lines->list.items[index];
}

static void add_tally(struct ks_exit_lines *lines, struct ks_exit_line *line,
		      const struct ks_kvm_kind *kind, uint64_t key,
		      const struct ks_exit_tally *tally)
{
	uint64_t count = tally->durations.count, time_ns = tally->durations.sum;

	ks_exit_tally_merge(&line->tally, tally);
	ks_exit_tally_merge(&lines->all, tally);
	if (!ks_kvm_is_halt(kind, key)) {
		ks_exit_tally_merge(&lines->busy, tally);
		line->busy_count += count;
		line->busy_ns += time_ns;
	}
	for (size_t i = 0; kind->flags && i < KS_MAX_EXIT_FLAGS && kind->flags[i].name; i++) {
		line->flag_counts[i] += key & kind->flags[i].code ? count : 0;
		lines->any_flags |= line->flag_counts[i];
	}
}

static uint64_t widen(uint64_t range_key, unsigned int bits)
{
	return bits > (range_key & 63) ? ks_range_key(range_key, bits) : range_key;
}

static bool ranges_fit(const struct ks_exit_table *table, unsigned int bits)
{
	KS_SCOPED(ks_map) seen = { 0 };

	KS_VEC_FOR_EACH(group, &table->groups) {
		KS_MAP_FOR_EACH(slot, &(*group)->by_key) {
			ks_map_put(&seen, widen(slot->key, bits), slot);
			if (seen.len > MAX_RANGE_ROWS)
				return false;
		}
	}
	return true;
}

static struct ks_exit_owner shown_owner(struct ks_exit_owner owner, const struct ks_exit_view *view)
{
	if (!view->by_vm && !view->by_vcpu)
		return KS_ANY_EXIT_OWNER;
	if (!view->by_vcpu)
		owner.vcpu = -1;
	return owner;
}

/* One address can be a different device in each of the VMs that a line sums. */
static void join_devices(struct ks_exit_line *line, const struct ks_kvm_kind *kind,
			 const struct ks_device_map *other)
{
	struct ks_access access =
		kind->space ? (struct ks_access){ kind->space, line->key } : line->site.access;
	KS_SCOPED(ks_buf) own = { 0 };
	KS_SCOPED(ks_buf) others = { 0 };

	if (!line->devices || line->devices == other)
		return;
	ks_device_map_meaning(line->devices, access, &own);
	ks_device_map_meaning(other, access, &others);
	if (strcmp(ks_buf_text(&own), ks_buf_text(&others)) != 0)
		line->devices = NULL;
}

void ks_exit_lines_gather(struct ks_exit_lines *lines, const struct ks_exit_table *table,
			  const struct ks_exit_view *view, const struct ks_scope *scope)
{
	KS_SCOPED(ks_buf) name = { 0 };
	unsigned int range_bits = 0;

	ks_exit_table_list_vms(table, &lines->labels);
	if (table->kind->space == KS_SPACE_RAM && view->widen_ranges)
		while (!ranges_fit(table, range_bits))
			range_bits++;
	KS_VEC_FOR_EACH(item, &table->groups) {
		const struct ks_exit_group *group = *item;

		if (!ks_scope_takes(scope, group->owner.vm_pid, group->owner.vcpu))
			continue;

		struct ks_vm_names vm = ks_exit_owner_names(&lines->labels, &group->owner);
		const struct ks_device_map *devices = ks_exit_view_devices(view, &group->owner);

		KS_MAP_FOR_EACH(slot, &group->by_key) {
			const struct ks_exit_tally *tally = slot->value;
			struct ks_exit_line model = { .owner = shown_owner(group->owner, view),
						      .vm = vm,
						      .devices = devices,
						      .key = widen(slot->key, range_bits) };

			if (!tally->durations.count)
				continue;
			if (scope->level == KS_LEVEL_ROWS) {
				name.len = 0;
				ks_key_name(view->names, table->kind, model.key, &name);
				model.name = ks_intern_string(&lines->texts, ks_buf_text(&name));
				model.site = group->site;
			}

			struct ks_exit_line *line = find_line(lines, &model);

			join_devices(line, table->kind, devices);
			add_tally(lines, line, table->kind, model.key, tally);
		}
	}
	/* The rows need its memory next. */
	ks_interner_fini(&lines->index);
}

void ks_exit_lines_fini(struct ks_exit_lines *lines)
{
	KS_VEC_FOR_EACH(line, &lines->list)
		ks_histogram_fini(&line->tally.durations);
	ks_histogram_fini(&lines->all.durations);
	ks_histogram_fini(&lines->busy.durations);
	free(lines->list.items);
	ks_interner_fini(&lines->index);
	ks_interner_fini(&lines->texts);
	ks_vm_labels_fini(&lines->labels);
}

struct ks_cell ks_exit_bar(uint64_t count, uint64_t largest)
{
	static const char full[] = "########################################";
	size_t width = sizeof(full) - 1;

	/* The length is rounded up, so that every count above 0 is visible. */
	return ks_text(full + width - (count * width + largest - 1) / KS_MAX(largest, 1));
}

struct ks_cell ks_exit_site_text(const struct ks_exit_site *site, struct ks_buf *text)
{
	if (site->symbol || !site->mode)
		return ks_text(site->symbol);
	if (site->ip)
		ks_buf_format(text, "0x%" PRIx64, site->ip);
	else
		ks_buf_format(text, "[%s]", site->mode);
	return ks_text(ks_buf_text(text));
}

struct ks_cell ks_exit_access_text(const struct ks_device_map *devices, struct ks_access access,
				   struct ks_buf *text)
{
	KS_SCOPED(ks_buf) meaning = { 0 };

	if (!access.space)
		return ks_unknown();
	ks_access_name(access, text);
	ks_device_map_meaning(devices, access, &meaning);
	ks_buf_format(text, "%s%s", meaning.len ? " " : "", ks_buf_text(&meaning));
	return ks_text(ks_buf_text(text));
}
