#include "capture/synthesize/bpf_symbols.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>

#include "base/file.h"

#define MAX_FUNCTIONS 256 /* the verifier's limit for one program */
#define MAX_NAME_BYTES 200

struct program {
	struct bpf_prog_info info;
	uint64_t addresses[MAX_FUNCTIONS];
	uint32_t sizes[MAX_FUNCTIONS];
	uint8_t tags[MAX_FUNCTIONS][BPF_TAG_SIZE];
	struct bpf_func_info types[MAX_FUNCTIONS];
};

static bool read_program(uint32_t id, struct program *program)
{
	KS_AUTO_CLOSE int fd = bpf_prog_get_fd_by_id(id);

	program->info = (struct bpf_prog_info){
		.nr_jited_ksyms = MAX_FUNCTIONS,
		.jited_ksyms = (uintptr_t)program->addresses,
		.nr_jited_func_lens = MAX_FUNCTIONS,
		.jited_func_lens = (uintptr_t)program->sizes,
		.nr_prog_tags = MAX_FUNCTIONS,
		.prog_tags = (uintptr_t)program->tags,
		.nr_func_info = MAX_FUNCTIONS,
		.func_info = (uintptr_t)program->types,
		.func_info_rec_size = sizeof(*program->types),
	};
	/* The kernel clears the pointers where it hides addresses. */
	return fd >= 0 &&
	       !bpf_obj_get_info_by_fd(fd, &program->info, &(uint32_t){ sizeof(program->info) }) &&
	       program->info.jited_ksyms && program->info.jited_prog_len;
}

/* The name is spelled as in /proc/kallsyms: "bpf_prog_TAG_NAME". */
static void put_name(struct ks_buf *out, const struct program *program, const struct btf *btf,
		     size_t index)
{
	const struct btf_type *type = btf && index < program->info.nr_func_info
					      ? btf__type_by_id(btf, program->types[index].type_id)
					      : NULL;
	const char *name = type ? btf__name_by_offset(btf, type->name_off) : program->info.name;

	ks_buf_format(out, "bpf_prog_");
	for (size_t i = 0; i < BPF_TAG_SIZE; i++)
		ks_buf_format(out, "%02x", program->tags[index][i]);
	if (name && *name)
		ks_buf_format(out, "_%.*s", MAX_NAME_BYTES, name);
	ks_buf_u8(out, 0);
}

static void describe_program(struct ks_buf *out, const struct program *program,
			     const struct ks_sample_id *stamp)
{
	const struct bpf_prog_info *info = &program->info;
	struct btf *btf = info->btf_id ? btf__load_from_kernel_by_id(info->btf_id) : NULL;
	size_t start;

	for (size_t i = 0; i < KS_MIN(info->nr_jited_ksyms, MAX_FUNCTIONS); i++) {
		start = ks_encode_begin(out, PERF_RECORD_KSYMBOL, 0);
		ks_buf_u64(out, program->addresses[i]);
		ks_buf_u32(out, program->sizes[i]);
		ks_buf_u16(out, PERF_RECORD_KSYMBOL_TYPE_BPF);
		ks_buf_u16(out, 0);
		put_name(out, program, btf, i);
		ks_encode_end(out, start, stamp);
	}
	btf__free(btf);

	start = ks_encode_begin(out, PERF_RECORD_BPF_EVENT, 0);
	ks_buf_u16(out, PERF_BPF_EVENT_PROG_LOAD);
	ks_buf_u16(out, 0);
	ks_buf_u32(out, info->id);
	ks_buf_put(out, info->tag, sizeof(info->tag));
	ks_encode_end(out, start, stamp);
}

void ks_describe_bpf_programs(struct ks_buf *out, const struct ks_attr *layout)
{
	KS_AUTO_FREE struct program *program = KS_NEW(struct program);

	for (uint32_t id = 0; !bpf_prog_get_next_id(id, &id);)
		if (read_program(id, program))
			describe_program(out, program, &(struct ks_sample_id){ .attr = layout });
}
