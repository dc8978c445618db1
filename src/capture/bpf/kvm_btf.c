#include "capture/bpf/kvm_btf.h"

#include <linux/btf.h>
#include <sys/mman.h>

#include "base/file.h"

#define MAX_BTF_BYTES ((size_t)256 << 20)

/* A module's BTF has every type that it uses and vmlinux lacks, so a back end's has KVM's too. */
static const char *const module_paths[] = {
	"/sys/kernel/btf/kvm_intel",
	"/sys/kernel/btf/kvm_amd",
	"/sys/kernel/btf/kvm",
};

/* A module numbers its types and strings on from those of vmlinux, so they are just appended. */
static bool append_file(struct ks_buf *types, struct ks_buf *strings, const char *path)
{
	KS_SCOPED(ks_buf) file = { 0 };
	struct btf_header header;

	if (ks_read_file(path, MAX_BTF_BYTES, &file, NULL) || file.len < sizeof(header))
		return false;
	memcpy(&header, file.items, sizeof(header));

	uint64_t types_at = (uint64_t)header.hdr_len + header.type_off;
	uint64_t strings_at = (uint64_t)header.hdr_len + header.str_off;

	if (types_at + header.type_len > file.len || strings_at + header.str_len > file.len)
		return false;
	ks_buf_put(types, file.items + types_at, header.type_len);
	ks_buf_put(strings, file.items + strings_at, header.str_len);
	return true;
}

static bool write_sections(int fd, const struct ks_buf *types, const struct ks_buf *strings)
{
	struct btf_header header = {
		.magic = BTF_MAGIC,
		.version = BTF_VERSION,
		.hdr_len = sizeof(header),
		.type_len = (uint32_t)types->len,
		.str_off = (uint32_t)types->len,
		.str_len = (uint32_t)strings->len,
	};

	return !ks_write_all(fd, &header, sizeof(header)) &&
	       !ks_write_all(fd, types->items, types->len) &&
	       !ks_write_all(fd, strings->items, strings->len);
}

void ks_kvm_btf_init(struct ks_kvm_btf *btf)
{
	KS_SCOPED(ks_buf) types = { 0 };
	KS_SCOPED(ks_buf) strings = { 0 };

	memset(btf, 0, sizeof(*btf));
	btf->options.sz = sizeof(btf->options);
	btf->fd = memfd_create("btf", MFD_CLOEXEC);
	if (btf->fd < 0 || !append_file(&types, &strings, "/sys/kernel/btf/vmlinux"))
		return;
	for (size_t i = 0; i < KS_ARRAY_LEN(module_paths); i++)
		if (append_file(&types, &strings, module_paths[i]))
			break;
	if (!write_sections(btf->fd, &types, &strings))
		return;
	snprintf(btf->path, sizeof(btf->path), "/proc/self/fd/%d", btf->fd);
	btf->options.btf_custom_path = btf->path;
}

void ks_kvm_btf_fini(struct ks_kvm_btf *btf)
{
	ks_auto_close(&btf->fd);
}
