/* Which changes of a VM's memory slots are a migration. */
#include "helpers.h"

#include "capture/annotate/slot_table.h"

#define MIB (UINT64_C(1) << 20)

enum { LOW_RAM, HIGH_RAM, DISPLAY, BAR, FIRMWARE, SMM = 1 << 16 };

static int set(struct ks_slot_table *table, uint32_t id, uint64_t mib, uint32_t flags)
{
	return (int)ks_slot_table_apply(
		table, &(struct ks_bpf_slot_event){ .action = KS_SLOT_SET,
						    .slot = { id, flags, .bytes = mib * MIB } });
}

static int read_log(struct ks_slot_table *table, uint32_t id)
{
	return (int)ks_slot_table_apply(
		table, &(struct ks_bpf_slot_event){ .action = KS_SLOT_LOG_READ, .slot.id = id });
}

TEST(a_display_is_no_migration_even_while_the_ram_is_remapped)
{
	KS_SCOPED(ks_slot_table) table = { 0 };

	assert_int_equal(set(&table, LOW_RAM, 128, 0), 0);
	assert_int_equal(set(&table, DISPLAY, 16, KS_SLOT_LOGS_WRITES), 0);
	assert_int_equal(read_log(&table, DISPLAY), 0);
	assert_int_equal(set(&table, LOW_RAM, 0, 0), 0);
	assert_int_equal(table.logged_bytes, 0);
}

TEST(a_round_is_one_reading_of_the_largest_slot)
{
	KS_SCOPED(ks_slot_table) table = { 0 };

	set(&table, LOW_RAM, 2048, 0);
	set(&table, HIGH_RAM, 6144, 0);
	set(&table, BAR, 65536, 0);
	set(&table, FIRMWARE, 4, KS_SLOT_IS_READ_ONLY);
	assert_int_equal(set(&table, LOW_RAM, 2048, KS_SLOT_LOGS_WRITES), KS_DIRTY_LOG_BEGINS);
	assert_int_equal(set(&table, HIGH_RAM, 6144, KS_SLOT_LOGS_WRITES), 0);
	assert_int_equal(set(&table, SMM | HIGH_RAM, 6144, KS_SLOT_LOGS_WRITES), 0);
	assert_int_equal(table.logged_bytes, 8192 * MIB);
	assert_int_equal(read_log(&table, LOW_RAM), 0);
	assert_int_equal(read_log(&table, HIGH_RAM), KS_DIRTY_LOG_READ);
	assert_int_equal(read_log(&table, SMM | HIGH_RAM), 0);
	assert_int_equal(set(&table, LOW_RAM, 2048, 0), 0);
	assert_int_equal(set(&table, HIGH_RAM, 6144, 0), KS_DIRTY_LOG_ENDS);
}

TEST(a_small_vm_counts_only_if_all_its_slots_are_known)
{
	KS_SCOPED(ks_slot_table) whole = { 0 };
	KS_SCOPED(ks_slot_table) partial = { .is_partial = true };

	assert_int_equal(set(&whole, LOW_RAM, 16, KS_SLOT_LOGS_WRITES), KS_DIRTY_LOG_BEGINS);
	assert_int_equal(set(&partial, DISPLAY, 16, KS_SLOT_LOGS_WRITES), 0);
	assert_int_equal(set(&partial, LOW_RAM, 128, KS_SLOT_LOGS_WRITES), KS_DIRTY_LOG_BEGINS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_display_is_no_migration_even_while_the_ram_is_remapped),
		cmocka_unit_test(a_round_is_one_reading_of_the_largest_slot),
		cmocka_unit_test(a_small_vm_counts_only_if_all_its_slots_are_known),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
