#include "capture/vms/vm_identity.h"

#include "base/text.h"

#define MAX_NAME_BYTES 255
#define POD_UID_BYTES 36

void ks_vm_identity_fini(struct ks_vm_identity *identity)
{
	free(identity->name);
	free(identity->vmm);
}

/* The value of the word at @index if that is -NAME or --NAME, after a space or an equals sign. */
static const char *value_at(const struct ks_strings *words, size_t index, const char *name)
{
	const char *word = words->items[index];

	KS_ASSUME(word);

	size_t dashes = strspn(word, "-");

	if (!dashes || dashes > 2 || !ks_starts_with(word + dashes, name))
		return NULL;
	word += dashes + strlen(name);
	if (*word == '=')
		return word + 1;
	return !*word && index + 1 < words->len ? words->items[index + 1] : NULL;
}

/* The last value of the option @name, or NULL. */
static const char *option_value(const struct ks_strings *words, const char *name)
{
	const char *value = NULL;

	for (size_t i = 1; i < words->len; i++)
		value = value_at(words, i, name) ?: value;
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

/* Returns the sandbox's id, or NULL. The caller frees it. */
static char *kata_id(const char *cgroup)
{
	static const char *const marks[] = { "kata_overhead/", "kata_", "kata-" };

	for (size_t i = 0; cgroup && i < KS_ARRAY_LEN(marks); i++) {
		const char *mark = strstr(cgroup, marks[i]);
		const char *id = mark ? mark + strlen(marks[i]) : "";
		size_t digits = strspn(id, "0123456789abcdef");

		if (digits >= KS_SHORT_ID_DIGITS)
			return ks_strndup(id, digits);
	}
	return NULL;
}

/* Returns what the last option that sets the guest's SMBIOS UUID gives, or NULL. */
static char *given_uuid(const struct ks_strings *words)
{
	static const struct {
		const char *option, *key;
	} places[] = {
		{ "uuid", "uuid=" },	 /* libvirt */
		{ "smbios", "uuid=" },	 /* Proxmox and crosvm */
		{ "platform", "uuid=" }, /* Cloud Hypervisor */
		{ "platform", "system_uuid=" },
	};

	for (size_t i = words->len; i-- > 1;) {
		for (size_t place = 0; place < KS_ARRAY_LEN(places); place++) {
			char *uuid = suboption(value_at(words, i, places[place].option),
					       places[place].key);

			if (uuid)
				return uuid;
		}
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
	KS_AUTO_FREE char *sandbox = kata_id(cgroup);
	KS_AUTO_FREE char *uuid = given_uuid(words);
	struct ks_vm_identity identity = { .vmm = ks_strdup(vmm ? vmm->name : comm) };

	if (given && *given)
		identity.name = ks_strndup(given, MAX_NAME_BYTES);
	else if (sandbox)
		identity.name = ks_format("kata-%.*s", KS_SHORT_ID_DIGITS, sandbox);
	else if (cgroup)
		identity.name = pod_name(cgroup);
	identity.is_named = identity.name;
	identity.name = identity.name ?: ks_format("%s:%d", comm, pid);

	/* Only Proxmox's QEMU has -id. Firecracker has no UUID, but is often named after one. */
	const char *id = vmm && vmm->name_vm == qemu_name ? option_value(words, "id") : NULL;

	id = id ?: sandbox ?: ks_container_id_in(identity.name);
	identity.aliases = ks_vm_aliases_of(uuid ?: identity.name, id);
	return identity;
}
