#include "analysis/exits/exit_table.h"

void ks_exit_table_fini(struct ks_exit_table *table)
{
	KS_VEC_FOR_EACH(group, &table->groups) {
		KS_MAP_FOR_EACH(slot, &(*group)->by_key)
			ks_histogram_fini(&((struct ks_exit_tally *)slot->value)->durations);
		ks_map_fini(&(*group)->by_key);
	}
	free(table->groups.items);
	ks_map_fini(&table->by_identity);
	ks_interner_fini(&table->interned);
	ks_arena_fini(&table->arena);
	*table = (struct ks_exit_table){ .kind = table->kind };
}

struct ks_exit_group *ks_exit_table_add_group(struct ks_exit_table *table,
					      struct ks_exit_owner owner)
{
	struct ks_exit_group *group = KS_ARENA_NEW(&table->arena, struct ks_exit_group);

	group->owner = owner;
	KS_VEC_PUSH(&table->groups, group);
	return group;
}

static uint32_t number_of(struct ks_interner *set, const void *data, size_t size, bool may_add)
{
	return may_add ? ks_intern(set, data, size) : ks_interner_find(set, data, size);
}

/* Finds or adds the group. Returns NULL if it is missing and @may_add is false. */
static struct ks_exit_group *site_group(struct ks_exit_table *table, struct ks_exit_owner owner,
					const struct ks_exit_site *site, bool may_add)
{
	struct ks_interner *interned = &table->interned;
	const uint64_t identity[] = {
		ks_key_of_pair((uint32_t)owner.vm_pid, (uint32_t)owner.vcpu),
		owner.vm_start_ns,
		site->symbol ? number_of(interned, site->symbol, strlen(site->symbol), may_add)
			     : UINT64_MAX,
		(uintptr_t)site->mode,
		site->ip,
		site->access.space,
		site->access.key,
		site->comm ? number_of(interned, site->comm, strlen(site->comm), may_add)
			   : UINT64_MAX,
		(uint32_t)site->guest_pid,
	};
	uint32_t number = number_of(interned, identity, sizeof(identity), may_add);
	struct ks_exit_group *group = ks_map_get(&table->by_identity, number);

	if (!group && may_add) {
		group = ks_exit_table_add_group(table, owner);
		group->site = *site;
		group->site.symbol = ks_intern_string(interned, site->symbol);
		group->site.comm = ks_intern_string(interned, site->comm);
		ks_map_put(&table->by_identity, number, group);
	}
	if (group)
		group->owner.vm = ks_intern_string(interned, owner.vm);
	return group;
}

struct ks_exit_group *ks_exit_table_group(struct ks_exit_table *table, struct ks_exit_owner owner)
{
	return site_group(table, owner, &(struct ks_exit_site){ 0 }, true);
}

void ks_exit_table_add(struct ks_exit_table *table, struct ks_exit_owner owner,
		       const struct ks_exit_site *site, uint64_t key,
		       const struct ks_exit_tally *tally)
{
	enum ks_space space = table->kind->space;
	bool has_room = table->key_count < KS_MAX_EXIT_KEYS;
	struct ks_exit_group *group = site_group(table, owner, site, has_room);

	if (!group) {
		group = ks_exit_table_group(table, owner);
		table->lost_detail |= site->mode || site->access.space || site->comm;
	}
	/* Only device addresses need a cap, since exit codes and RAM ranges are few. */
	if (!has_room && space && space != KS_SPACE_RAM && !ks_map_get(&group->by_key, key)) {
		key = KS_OTHER_ACCESSES;
		table->lost_detail = true;
	}
	ks_exit_tally_merge(ks_exit_table_tally(table, group, key), tally);
}

void ks_exit_table_list_vms(const struct ks_exit_table *table, struct ks_vm_labels *labels)
{
	KS_VEC_FOR_EACH(group, &table->groups)
		ks_exit_owner_names(labels, &(*group)->owner);
}

void ks_exit_tally_merge(struct ks_exit_tally *sum, const struct ks_exit_tally *more)
{
	ks_histogram_merge(&sum->durations, &more->durations);
	sum->vmm_count += more->vmm_count;
	sum->vmm_ns += more->vmm_ns;
	sum->waiting_ns += more->waiting_ns;
	sum->sleeping_ns += more->sleeping_ns;
	sum->unsplit_ns += more->unsplit_ns;
}

struct ks_exit_tally *ks_exit_table_add_key(struct ks_exit_table *table,
					    struct ks_exit_group *group, uint64_t key)
{
	struct ks_exit_tally *tally = KS_ARENA_NEW(&table->arena, struct ks_exit_tally);

	table->key_count++;
	ks_map_put(&group->by_key, key, tally);
	return tally;
}
