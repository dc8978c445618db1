#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "capture/guests/vmm_memory.h"
#include "helpers.h"

static uint64_t pagemap_entry(pid_t pid, const void *page)
{
	KS_AUTO_FREE char *path = ks_format("/proc/%d/pagemap", pid);
	KS_AUTO_CLOSE int fd = open(path, O_RDONLY);
	uint64_t entry = 0;

	assert_int_equal(ks_pread_all(fd, &entry, sizeof(entry),
				      (uintptr_t)page / (size_t)getpagesize() * sizeof(entry)),
			 sizeof(entry));
	return entry;
}

static bool is_exclusive(pid_t pid, const void *page)
{
	return pagemap_entry(pid, page) >> 56 & 1;
}

/* The kernel treats a page that KSM has merged as it does one that a fork has left shared. */
TEST(a_shared_page_stays_shared)
{
	const size_t page = (size_t)getpagesize();
	uint8_t *pages =
		mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ks_vmm_memory *memory;
	uint8_t byte = 0;
	uint64_t gpa;

	memset(pages, 7, 2 * page);

	pid_t child = fork();

	assert_true(child >= 0);
	if (!child) {
		alarm(600);
		_exit(pause());
	}
	/* This leaves the child the first page for itself. */
	pages[0] = 8;
	assert_int_equal(ks_vmm_memory_open(child, &memory, NULL), 0);

	KS_SCOPED(ks_ram) ram = { .source = ks_vmm_memory_source(memory) };
	struct ks_ram_probe probe = { &ram, 0, 2 * page, .stride = page };

	ks_ram_add(&ram, (struct ks_ram_region){ 0, (uintptr_t)pages, 2 * page });
	assert_int_equal(ks_ram_u64(&ram, page), 0x0707070707070707);
	assert_false(is_exclusive(child, pages + page));

	/* A probe copies from its batch after other pages have been asked about. */
	assert_true(ks_ram_probe_next(&probe, &gpa, &byte, 1));
	assert_int_equal(ks_ram_u64(&ram, 0), 0x0707070707070707);
	assert_true(ks_ram_probe_next(&probe, &gpa, &byte, 1));
	assert_int_equal(gpa, page);
	assert_int_equal(byte, 7);
	assert_false(is_exclusive(child, pages + page));
	assert_true(is_exclusive(child, pages));

	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	ks_vmm_memory_free(memory);
	munmap(pages, 2 * page);
}

/* This process stands for a VMM whose RAM is the pages 1 to 4 of a file. Page N holds the byte N.
 */
struct snapshot {
	size_t page;
	uint8_t *pages;
	struct ks_vmm_memory *memory;
	struct ks_ram ram;
};

static struct snapshot restore(int fd, int sharing, uint8_t hole)
{
	struct snapshot vm = { .page = (size_t)getpagesize() };
	KS_AUTO_FREE uint8_t *bytes = ks_calloc(1, vm.page);

	for (uint8_t number = 1; number <= 4; number++)
		if (number != hole)
			assert_int_equal(pwrite(fd, memset(bytes, number, vm.page), vm.page,
						(off_t)(number * vm.page)),
					 vm.page);
	vm.pages = mmap(NULL, 4 * vm.page, PROT_READ | PROT_WRITE, sharing, fd, (off_t)vm.page);
	close(fd);
	assert_int_equal(ks_vmm_memory_open(getpid(), &vm.memory, NULL), 0);
	vm.ram.source = ks_vmm_memory_source(vm.memory);
	ks_ram_add(&vm.ram, (struct ks_ram_region){ 0, (uintptr_t)vm.pages, 4 * vm.page });
	return vm;
}

static void snapshot_fini(struct snapshot *vm)
{
	ks_ram_fini(&vm->ram);
	ks_vmm_memory_free(vm->memory);
	munmap(vm->pages, 4 * vm->page);
}

/* Reads all but the first byte in one go, and returns the last byte of each page as a digit. */
static unsigned int digits_of(const struct snapshot *vm)
{
	KS_AUTO_FREE uint8_t *bytes = ks_calloc(4, vm->page);
	unsigned int digits = 0;

	ks_ram_read_some(&vm->ram, 1, bytes + 1, 4 * vm->page - 1);
	for (size_t i = 1; i <= 4; i++)
		digits = 10 * digits + bytes[i * vm->page - 1];
	return digits;
}

TEST(untouched_pages_are_read_from_their_file_and_stay_unmapped)
{
	char path[] = "/var/tmp/kvmscope-snapshot-XXXXXX";
	KS_SCOPED(snapshot) vm = restore(mkstemp(path), MAP_PRIVATE, 0);
	struct ks_ram_probe probe = { &vm.ram, 0, 4 * vm.page, .stride = vm.page };
	uint64_t gpa;
	uint8_t byte;

	assert_true(ks_ram_probe_next(&probe, &gpa, &byte, 1));
	unlink(path);
	assert_int_equal(digits_of(&vm), 1234);
	assert_int_equal(ks_ram_absent_bytes(&vm.ram, 0, 4 * vm.page), 0);
	for (size_t i = 0; i < 4; i++)
		assert_false(pagemap_entry(getpid(), vm.pages + i * vm.page) >> 63);

	/* The VMM's own copy wins, also where it was made after a probe had asked. */
	memset(vm.pages + vm.page, 9, vm.page);
	assert_int_equal(digits_of(&vm), 1934);
	assert_true(ks_ram_probe_next(&probe, &gpa, &byte, 1));
	assert_int_equal(byte, 9);

	/* A balloon takes the third page. */
	assert_ptr_equal(mmap(vm.pages + 2 * vm.page, vm.page, PROT_READ,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 vm.pages + 2 * vm.page);
	ks_vmm_memory_remapped(vm.memory);
	assert_int_equal(digits_of(&vm), 1904);
	assert_false(ks_ram_probe_next(&probe, &gpa, &byte, 1) && gpa == 2 * vm.page);
	assert_false(pagemap_entry(getpid(), vm.pages + 2 * vm.page) >> 63);
}

TEST(a_copy_that_is_swapped_out_is_not_taken_from_the_file)
{
	char path[] = "/dev/shm/kvmscope-snapshot-XXXXXX";
	KS_SCOPED(snapshot) vm = restore(mkstemp(path), MAP_PRIVATE, 0);

	assert_int_equal(digits_of(&vm), 1234);
	unlink(path);
	memset(vm.pages + vm.page, 9, vm.page);
	madvise(vm.pages + vm.page, vm.page, MADV_PAGEOUT);

	/* Where this machine has no swap, the copy stays. */
	bool is_out = pagemap_entry(getpid(), vm.pages + vm.page) >> 62 & 1;

	print_message("the copy is %s\n", is_out ? "swapped out" : "resident");
	assert_int_equal(digits_of(&vm), is_out ? 1034 : 1934);
	assert_int_equal(pagemap_entry(getpid(), vm.pages + vm.page) >> 62 & 1, is_out);
}

/* On tmpfs a page that is swapped out looks like a hole. */
TEST(of_a_file_in_memory_only_what_is_in_memory_is_read)
{
	char path[] = "/dev/shm/kvmscope-snapshot-XXXXXX";
	KS_SCOPED(snapshot) vm = restore(mkstemp(path), MAP_SHARED, 2);

	assert_int_equal(digits_of(&vm), 1034);
	unlink(path);
	assert_int_equal(ks_ram_absent_bytes(&vm.ram, 0, 4 * vm.page), vm.page);
	for (size_t i = 0; i < 4; i++)
		assert_false(pagemap_entry(getpid(), vm.pages + i * vm.page) >> 63);
	memset(vm.pages + vm.page, 9, vm.page);
	assert_int_equal(digits_of(&vm), 1934);
}

TEST(a_slot_of_a_device_is_no_ram)
{
	static const struct {
		const char *path;
		bool is_ram;
	} cases[] = {
		{ "", true },
		{ "/memfd:memory-backend-memfd (deleted)", true },
		{ "/dev/hugepages/libvirt/qemu/1-db/qemu_back_mem.ram0.Xq1 (deleted)", true },
		{ "/dev/zero (deleted)", true },
		{ "/dev/dax0.0", true },
		{ "/var/lib/snapshots/memory", true },
		{ "anon_inode:[kvm-gmem]", true },
		{ "/[kvm-gmem] (deleted)", true },
		{ "anon_inode:[vfio-device]", false },
		{ "/dev/vfio/devices/vfio0", false },
		{ "/sys/devices/pci0000:00/0000:00:02.0/resource0", false },
		{ "/dev/null", false }, /* for any character device */
	};
	struct ks_vmm_memory *memory;

	assert_int_equal(ks_vmm_memory_open(getpid(), &memory, NULL), 0);
	for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++) {
		KS_SCOPED(ks_ram) ram = { .source = ks_vmm_memory_source(memory) };
		KS_AUTO_FREE char *maps =
			ks_format("00100000-00200000 rw-p 00000000 00:00 0 \n"
				  "00200000-00300000 rw-s 10000000000 00:0f 2077      %s\n"
				  "00300000-00400000 rw-p 00000000 00:00 0 ",
				  cases[i].path);

		ks_ram_add(&ram, (struct ks_ram_region){ 0, 0x100000, 0x100000 });
		ks_ram_add(&ram, (struct ks_ram_region){ 0x800000, 0x280000, 0x80000 });
		ks_ram_add(&ram, (struct ks_ram_region){ 0xa00000, 0x300000, 0x100000 });
		ks_vmm_memory_drop_devices(memory, maps, &ram);
		assert_int_equal(ram.regions.len, 2 + cases[i].is_ram);
		assert_int_equal(!!ks_ram_region_of(&ram, 0x800000), cases[i].is_ram);
	}

	KS_SCOPED(ks_ram) own = { .source = ks_vmm_memory_source(memory) };
	size_t page = own.source.page_bytes;

	ks_ram_add(&own, (struct ks_ram_region){ 0, (uintptr_t)&own / page * page, page });
	ks_vmm_memory_drop_devices(memory, NULL, &own);
	assert_int_equal(own.regions.len, 1);
	ks_vmm_memory_free(memory);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_shared_page_stays_shared),
		cmocka_unit_test(untouched_pages_are_read_from_their_file_and_stay_unmapped),
		cmocka_unit_test(a_copy_that_is_swapped_out_is_not_taken_from_the_file),
		cmocka_unit_test(of_a_file_in_memory_only_what_is_in_memory_is_read),
		cmocka_unit_test(a_slot_of_a_device_is_no_ram),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
