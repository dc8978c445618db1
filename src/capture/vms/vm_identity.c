#include "capture/vms/vm_identity.h"

#include "base/text.h"

#define MAX_NAME_BYTES 255
#define SHORT_ID_DIGITS 12 /* as container tools show an id */
#define POD_UID_BYTES 36

void ks_vm_identity_fini(struct ks_vm_identity *identity)
{
	free(identity->name);
	free(identity->vmm);
}

/* The last value of -NAME or --NAME, after a space or an equals sign; or NULL. */
static const char *option_value(const struct ks_strings *words, const char *name)
{
	const char *value = NULL;

	for (size_t i = 1; i < words->len; i++) {
		const char *word = words->items[i];
		size_t dashes = strspn(word, "-");

		if (!dashes || dashes > 2 || !ks_starts_with(word + dashes, name))
			continue;
		word += dashes + strlen(name);
		if (*word == '=')
			value = word + 1;
		else if (!*word && i + 1 < words->len)
			value = words->items[++i];
	}
	return value;
}

/*
 * Returns the value of @key in QEMU's "VALUE,KEY=VALUE,...". A bare first value stands for @key,
 * and ",," is a comma.
 */
static char *suboption(const char *list, const char *key)
{
	KS_SCOPED(ks_buf) part = { 0 };
	char *value = NULL;

	for (const char *at = list; at && *at; at += *at == ',') {
		bool is_first = at == list;

		for (part.len = 0; *at && (*at != ',' || at[1] == ','); at += 1 + (*at == ','))
			ks_buf_u8(&part, (uint8_t)*at);

		const char *text = ks_buf_text(&part);
		bool has_key = ks_starts_with(text, key);

		if (has_key || (is_first && !strchr(text, '='))) {
			free(value);
			value = ks_strdup(has_key ? text + strlen(key) : text);
		}
	}
	return value;
}

static char *copy_of(const char *text)
{
	return text ? ks_strdup(text) : NULL;
}

static bool is_generic_name(const char *name)
{
	static const char *generic[] = { "",
					 "api",
					 "ch",
					 "ch-api",
					 "clh",
					 "clh-api",
					 "cloud-hypervisor",
					 "control",
					 "crosvm",
					 "crosvm_control",
					 "firecracker",
					 "root",
					 "run",
					 "socket",
					 "tmp",
					 "var",
					 "vm",
					 "vmm" };

	return ks_strings_contain(&(struct ks_strings){ generic, .len = KS_ARRAY_LEN(generic) },
				  name);
}

/* "/run/vms/web.sock" and "/run/vms/web/api.sock" both belong to "web". Frees @path. */
static char *name_of_socket(char *path)
{
	KS_AUTO_FREE char *owned KS_UNUSED = path;
	char *suffix = path ? strstr(basename(path), ".sock") : NULL;

	if (suffix)
		*suffix = '\0';
	while (path) {
		char *slash = strrchr(path, '/');

		if (!is_generic_name(basename(path)))
			return ks_strdup(basename(path));
		if (!slash)
			break;
		*slash = '\0';
	}
	return NULL;
}

static char *plain_name(const struct ks_strings *words)
{
	return copy_of(option_value(words, "name"));
}

static char *qemu_name(const struct ks_strings *words)
{
	return suboption(option_value(words, "name"), "guest=");
}

static char *firecracker_name(const struct ks_strings *words)
{
	return copy_of(option_value(words, "id"))
		       ?: name_of_socket(copy_of(option_value(words, "api-sock")));
}

static char *cloud_hypervisor_name(const struct ks_strings *words)
{
	return name_of_socket(suboption(option_value(words, "api-socket"), "path="));
}

static char *crosvm_name(const struct ks_strings *words)
{
	return plain_name(words)
		       ?: name_of_socket(copy_of(option_value(words, "socket")
							 ?: option_value(words, "s")));
}

static const struct vmm {
	const char *program; /* a prefix of the program's name */
	const char *name;
	char *(*name_vm)(const struct ks_strings *words);
} vmms[] = {
	{ "qemu", "qemu", qemu_name },
	{ "firecracker", "firecracker", firecracker_name },
	{ "cloud-hyperviso", "cloud-hypervisor", cloud_hypervisor_name },
	{ "crosvm", "crosvm", crosvm_name },
	{ "lkvm", "kvmtool", plain_name },
	{ "kvmtool", "kvmtool", plain_name },
};

static const struct vmm *find_vmm(const char *program)
{
	/* Debian and Proxmox run QEMU as "kvm". A prefix would also match KVM's self-tests. */
	if (!strcmp(program, "kvm"))
		program = "qemu";
	for (size_t i = 0; i < KS_ARRAY_LEN(vmms); i++)
		if (ks_starts_with(program, vmms[i].program))
			return &vmms[i];
	return NULL;
}

static char *kata_name(const char *cgroup)
{
	static const char *const marks[] = { "kata_overhead/", "kata_", "kata-" };

	for (size_t i = 0; i < KS_ARRAY_LEN(marks); i++) {
		const char *id = strstr(cgroup, marks[i]);

		if (id && strspn(id + strlen(marks[i]), "0123456789abcdef") >= SHORT_ID_DIGITS)
			return ks_format("kata-%.*s", SHORT_ID_DIGITS, id + strlen(marks[i]));
	}
	return NULL;
}

/*
 * Finds the UID in "/kubepods/burstable/podUID/...", or in systemd's "...-podUID.slice", where it
 * has underscores.
 */
static char *pod_name(const char *cgroup)
{
	for (const char *at = strstr(cgroup, "kubepods"); at && (at = strstr(at, "pod"));) {
		at += strlen("pod");
		if (strspn(at, "0123456789abcdef-_") != POD_UID_BYTES)
			continue;

		char *name = ks_format("pod-%.*s", POD_UID_BYTES, at);

		for (char *bar; (bar = strchr(name, '_'));)
			*bar = '-';
		return name;
	}
	return NULL;
}

struct ks_vm_identity ks_vm_identify(int32_t pid, const char *comm, const struct ks_strings *words,
				     const char *cgroup)
{
	const struct vmm *vmm =
		find_vmm(words->len ? basename(words->items[0]) : "") ?: find_vmm(comm);
	KS_AUTO_FREE char *given = vmm ? vmm->name_vm(words) : plain_name(words);
	struct ks_vm_identity identity = { .vmm = ks_strdup(vmm ? vmm->name : comm) };

	if (given && *given)
		identity.name = ks_strndup(given, MAX_NAME_BYTES);
	else if (cgroup)
		identity.name = kata_name(cgroup) ?: pod_name(cgroup);
	identity.is_named = identity.name;
	identity.name = identity.name ?: ks_format("%s:%d", comm, pid);
	return identity;
}
