#include "fake_devices.h"

#include <bpf/btf.h>

#define PAGE_BYTES 4096
#define RAM_BYTES ((size_t)64 << 10)
#define RAM_GVA UINT64_C(0xffffffffc0000000)
#define BAR_GVA (RAM_GVA + (2 << 20))

/* The structs are arrays of words, and these are their members. */
enum { PARENT, NAME, FLAGS, LEFT, RIGHT, CHILDREN, TARGET, OBJECT, NODE_WORDS };
enum { DEVICE_NAME, DEVICE_NODE, DEVICE_PARENT, DEVICE_BUS, DEVICE_DRIVER, DEVICE_WORDS };
enum { FOLDER = 1, FILE_NODE = 2, LINK = 4 };

#define AT(word) (8 * (word))
#define AFTER_DEVICE(word) AT(DEVICE_WORDS + (word))

uint64_t fake_devices_gva(const struct fake_devices *fake, const void *at)
{
	return at ? RAM_GVA + (uint64_t)((const uint8_t *)at - fake->bytes) : 0;
}

#define GVA(at) fake_devices_gva(fake, at)

static uint64_t *place(struct fake_devices *fake, const void *data, size_t size)
{
	void *at = fake->bytes + fake->used;

	fake->used += KS_ALIGN_UP(size, 8);
	return memcpy(at, data, size);
}

#define WORDS(...) place(fake, (uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }))
#define STRING(text) GVA(place(fake, text, strlen(text) + 1))

static uint64_t *add_node(struct fake_devices *fake, uint64_t *folder, const char *name,
			  uint64_t flags, const void *object)
{
	uint64_t *node = WORDS(GVA(folder), STRING(name), flags, 0, 0, 0, 0, GVA(object));

	if (folder) {
		node[fake->used % 16 ? LEFT : RIGHT] = folder[CHILDREN];
		folder[CHILDREN] = GVA(node + LEFT);
	}
	return node;
}

static uint64_t *add_folder(struct fake_devices *fake, uint64_t *folder, const char *name)
{
	return add_node(fake, folder, name, FOLDER, NULL);
}

/* What the caller places next is the rest of the struct that the device begins. */
static uint64_t *add_device(struct fake_devices *fake, uint64_t *folder, const char *name,
			    const uint64_t *parent, const char *driver)
{
	uint64_t *link = add_node(fake, folder, name, LINK, NULL);
	uint64_t *node = WORDS(GVA(folder), link[NAME], FOLDER, 0, 0, 0, 0, 0);
	uint64_t bus = GVA(WORDS(STRING("platform"))), bound = GVA(WORDS(STRING(driver)));
	uint64_t *device = WORDS(link[NAME], GVA(node), GVA(parent), bus, bound);

	link[TARGET] = GVA(node);
	node[OBJECT] = GVA(device);
	return device;
}

/* Each queue of the driver has its virtqueue, its packets, its bytes and its name. */
static uint64_t *add_virtio(struct fake_devices *fake, uint64_t *folder, const uint64_t *parent,
			    const char *driver)
{
	uint64_t *device = add_device(fake, folder, "virtio", parent, driver);
	uint64_t *head = WORDS(0, 0, 0, 0, 0) + 3, *last = head;

	for (uint64_t index = 0; index < 2; index++) {
		uint64_t *own = WORDS(0, 0, 0, 0, 0);
		uint64_t *queue = WORDS(GVA(head), GVA(last), 0, GVA(own + 3), GVA(device) - 16,
					index, 256, BAR_GVA + 0x3000 + 4 * index);

		strcpy((char *)(own + 3), index ? "output.0" : "input.0");
		own[0] = last[0] = head[1] = GVA(queue);
		fake->sent_packets = own + 1;
		last = queue;
	}
	return device;
}

static uint64_t *add_disk(struct fake_devices *fake, const char *name, const uint64_t *parent)
{
	uint64_t *stats = place(fake, (uint64_t[2 * FAKE_CPU_WORDS]){ 0 }, AT(2 * FAKE_CPU_WORDS));
	uint64_t *queue = WORDS(GVA(parent), 2, GVA(stats + FAKE_USAGE), (UINT64_C(1) << 63) + 1);
	uint64_t *gendisk = WORDS(GVA(queue));

	fake->vda_node = add_device(fake, fake->block_folder, name, parent, "") + DEVICE_NODE;
	WORDS(GVA(stats), GVA(gendisk));
	return stats;
}

static void add_btf(struct fake_devices *fake, uint64_t *folder)
{
	struct btf *base = btf__new_empty();
	int word = btf__add_int(base, "u64", 8, 0), stats = btf__add_struct(base, "stats", 16);
	uint32_t size;

	btf__add_field(base, "packets", word, 0, 0);
	btf__add_field(base, "bytes", word, 64, 0);

	struct btf *module = btf__new_empty_split(base);

	for (int sends = 0; sends < 2; sends++) {
		btf__add_struct(module, sends ? "send_queue" : "receive_queue", 40);
		btf__add_field(module, "stats", stats, 64, 0);
		btf__add_field(module, "name", word, 192, 0);
	}

	const void *data = btf__raw_data(module, &size);

	add_node(fake, folder, "virtio_net", FILE_NODE,
		 WORDS(size, GVA(WORDS(GVA(place(fake, data, size))))));
	data = btf__raw_data(base, &size);
	ks_buf_put(&fake->btf_bytes, data, size);
	if (ks_btf_init(&fake->btf, (struct ks_span){ fake->btf_bytes.items, size }, NULL))
		abort();
	btf__free(module);
	btf__free(base);
}

static void add_tree(struct fake_devices *fake)
{
	uint64_t *root = add_folder(fake, NULL, ""), *bus = add_folder(fake, root, "bus");
	uint64_t *pci = add_folder(fake, add_folder(fake, bus, "pci"), "devices");
	uint64_t *virtio = add_folder(fake, add_folder(fake, bus, "virtio"), "devices");
	uint64_t *net = add_folder(fake, add_folder(fake, root, "class"), "net");
	uint64_t *kernel = add_folder(fake, root, "kernel");
	uint64_t *function = add_device(fake, pci, "0000:00:04.0", NULL, "virtio-pci");

	WORDS(0x010000, 0, FAKE_BAR_GPA, FAKE_BAR_GPA + 0x3fff, 0x200);
	fake->used += AT(3 * 5);
	fake->interrupts = WORDS(0, GVA(WORDS(GVA(function))), 0, 24);
	add_node(fake, add_folder(fake, kernel, "irq"), "24", FOLDER, fake->interrupts);
	fake->block_folder = add_folder(fake, root, "block");
	fake->dm_stats = add_disk(fake, "dm-0", NULL);
	fake->vda_stats = add_disk(fake, "vda", add_virtio(fake, virtio, function, "virtio_blk"));

	uint64_t *range = WORDS(FAKE_MMIO_GPA, FAKE_MMIO_GPA + 0x1ff, 0x200);
	uint64_t *platform = add_device(fake, root, "a003e00.virtio_mmio", NULL, "virtio-mmio");

	WORDS(GVA(range));
	add_device(fake, net, "eth0", add_virtio(fake, virtio, platform, "virtio_net"), "");
	add_btf(fake, add_folder(fake, kernel, "btf"));
	fake->kernel.at.init_task =
		GVA(WORDS(GVA(WORDS(GVA(WORDS(GVA(add_device(fake, net, "lo", NULL, ""))))))));
	fake->kernel.at.cpu_count = GVA(WORDS(2));
	fake->kernel.at.per_cpu_offsets = GVA(WORDS(0, AT(FAKE_CPU_WORDS)));
}

static void set_members(struct ks_device_members *at)
{
	const uint32_t none = KS_BTF_ABSENT;

	*at = (struct ks_device_members){
		.node = { AT(PARENT), AT(NAME), AT(FLAGS), AT(LEFT), AT(RIGHT), AT(LEFT),
			  AT(CHILDREN), AT(TARGET), AT(OBJECT) },
		.binary_file = { 0, 8 },
		.device = { AT(DEVICE_WORDS), AT(DEVICE_NAME), AT(DEVICE_NODE), AT(DEVICE_PARENT),
			    AT(DEVICE_BUS), AT(DEVICE_DRIVER) },
		.pci = { 0, AFTER_DEVICE(0), AFTER_DEVICE(1), AFTER_DEVICE(2), none },
		.platform = { 0, AFTER_DEVICE(0) },
		.resource = { 24, 0, 8, 16 },
		.irq = { .number = 24, .msi = 8, .action = 16 },
		.disk = { 0, AFTER_DEVICE(0), AFTER_DEVICE(1), none, 0, 0, 8, 16, none, 24, none },
		.disk_stats = { AT(FAKE_USAGE), AT(FAKE_WAIT), AT(FAKE_SECTORS), AT(FAKE_REQUESTS),
				AT(12), AT(FAKE_IN_FLIGHT) },
		.net.ops = none,
		.virtnet_rx.name = none,
		.virtnet_tx.name = none,
	};
}

static void find_resident(void *context, uint64_t hva, size_t count, bool *out)
{
	const struct fake_devices *fake = context;

	for (size_t i = 0; i < count; i++)
		out[i] = !fake->absent_gpa || hva + i * PAGE_BYTES != fake->absent_gpa;
}

static bool copy_out(void *context, uint64_t hva, void *to, size_t size)
{
	return memcpy(to, ((struct fake_devices *)context)->bytes + hva, size);
}

/* Three pages of tables map two blocks: the RAM, and the PCI function's BAR. */
void fake_devices_init(struct fake_devices *fake)
{
	static const struct ks_paging paging = { 12, 48, UINT64_C(0xffffffffff000), 0x80, 0x80 };
	struct ks_guest_kernel *kernel = &fake->kernel;

	*fake = (struct fake_devices){ ks_calloc(1, RAM_BYTES), .used = (size_t)3 * PAGE_BYTES };

	uint64_t *tables = (void *)fake->bytes;

	tables[511] = PAGE_BYTES | 1;
	tables[1023] = 2 * PAGE_BYTES | 1;
	tables[1024] = 0x81;
	tables[1025] = FAKE_BAR_GPA | 0x81;
	kernel->ram.source =
		(struct ks_ram_source){ find_resident, copy_out, fake, .page_bytes = PAGE_BYTES };
	ks_ram_add(&kernel->ram, (struct ks_ram_region){ .size = RAM_BYTES });
	kernel->space = (struct ks_vspace){ &kernel->ram, .paging = &paging };
	kernel->btf = &fake->btf;
	add_tree(fake);
	fake->devices = (struct ks_guest_devices){ kernel, .has_members = true };
	set_members(&fake->devices.at);
}

void fake_devices_fini(struct fake_devices *fake)
{
	ks_guest_devices_fini(&fake->devices);
	ks_ram_fini(&fake->kernel.ram);
	ks_btf_fini(&fake->btf);
	ks_buf_fini(&fake->btf_bytes);
	free(fake->bytes);
}
