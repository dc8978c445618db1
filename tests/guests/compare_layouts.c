/*
 * compare_layouts MACHINE RAM-IMAGE [EXCERPT]
 * Prints each member's offset as it is inferred, and as the kernel's BTF has it. -1 is absent.
 * EXCERPT is a new file for tests/fixtures, once xz has compressed it.
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "guest/kernel/search.h"
#include "guest/memory/ram_image.h"
#include "guest_excerpt.h"

static void compare(struct ks_guest_kernel *kernel)
{
	struct ks_inferred inferred = ks_guest_infer(kernel);
	struct ks_guest_layout described = ks_guest_layout_find(kernel->btf);

	for (size_t i = 0; i < LAYOUT_MEMBERS; i++) {
		if (layout_member_name(i))
			printf("%s", layout_member_name(i));
		else
			printf("unnamed.%zu", i);
		printf(" %d %d\n", (int32_t)layout_member(&inferred.layout, i),
		       (int32_t)layout_member(&described, i));
	}
	printf("vmemmap %" PRId64 " %" PRId64 "\n", (int64_t)inferred.vmemmap_gva ?: -1,
	       (int64_t)kernel->vmemmap_gva ?: -1);
}

static void save_excerpt(struct ks_guest_kernel *kernel, const char *path)
{
	KS_SCOPED(ks_buf) excerpt = { 0 };
	KS_AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0644);

	guest_excerpt_make(kernel, &excerpt);
	if (fd < 0 || ks_write_all(fd, excerpt.items, excerpt.len))
		err(1, "%s", path);
}

int main(int argc, char **argv)
{
	if (argc != 3 && argc != 4)
		errx(2, "usage: compare_layouts x86_64|aarch64 RAM-IMAGE [EXCERPT]");

	const struct ks_guest_arch *arch =
		strcmp(argv[1], ks_guest_arm64.machine) ? &ks_guest_x86_64 : &ks_guest_arm64;
	int fd = open(argv[2], O_RDONLY);
	KS_SCOPED(ks_ram) ram = { 0 };
	KS_AUTO(ks_guest_kernel) kernel = NULL;
	struct ks_error error;

	if (fd < 0)
		err(1, "%s", argv[2]);
	if (ks_ram_of_image(&fd, &ram, &error) ||
	    ks_guest_kernel_find(arch, &ram, (struct ks_guest_hint){ 0 }, &kernel, &error))
		errx(1, "%s: %s", argv[2], error.msg);
	compare(kernel);
	if (argc == 4)
		save_excerpt(kernel, argv[3]);
	return 0;
}
