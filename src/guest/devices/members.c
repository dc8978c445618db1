#include "guest/devices/members.h"

#include <linux/btf.h>

#define MEMBER(field, type, path) KS_BTF_MEMBER(struct ks_device_members, field, type, path)
#define SIZE(field, type) KS_BTF_SIZE(struct ks_device_members, field, type)

static const struct ks_btf_member rows[] = {
	MEMBER(task_namespaces, "task_struct", "nsproxy"),
	MEMBER(net_namespace, "nsproxy", "net_ns"),
	MEMBER(loopback, "net", "loopback_dev"),
	MEMBER(node.parent, "kernfs_node", "__parent"), /* from 6.15 */
	MEMBER(node.parent, "kernfs_node", "parent"),
	MEMBER(node.name, "kernfs_node", "name"),
	MEMBER(node.flags, "kernfs_node", "flags"),
	MEMBER(node.rb, "kernfs_node", "rb"),
	MEMBER(node.left, "kernfs_node", "rb.rb_left"),
	MEMBER(node.right, "kernfs_node", "rb.rb_right"),
	MEMBER(node.children, "kernfs_node", "dir.children.rb_node"),
	MEMBER(node.target, "kernfs_node", "symlink.target_kn"),
	MEMBER(node.object, "kernfs_node", "priv"),
	MEMBER(binary_file.size, "bin_attribute", "size"),
	MEMBER(binary_file.content, "bin_attribute", "private"),
	MEMBER(btf_data, "btf", "data"),
	MEMBER(io_waiters, "rq", "nr_iowait"),
	SIZE(device.bytes, "device"),
	MEMBER(device.name, "device", "kobj.name"),
	MEMBER(device.node, "device", "kobj.sd"),
	MEMBER(device.parent, "device", "parent"),
	MEMBER(device.bus, "device", "bus"),
	MEMBER(device.driver, "device", "driver"),
	MEMBER(bus_name, "bus_type", "name"),
	MEMBER(driver_name, "device_driver", "name"),
	MEMBER(pci.device, "pci_dev", "dev"),
	MEMBER(pci.class, "pci_dev", "class"),
	MEMBER(pci.irq, "pci_dev", "irq"),
	MEMBER(pci.resources, "pci_dev", "resource"),
	MEMBER(pci.msix_table, "pci_dev", "msix_base"), /* from 5.17 */
	MEMBER(platform.device, "platform_device", "dev"),
	MEMBER(platform.resources, "platform_device", "resource"),
	SIZE(resource.bytes, "resource"),
	MEMBER(resource.start, "resource", "start"),
	MEMBER(resource.end, "resource", "end"),
	MEMBER(resource.flags, "resource", "flags"),
	MEMBER(irq.object, "irq_desc", "kobj"),
	MEMBER(irq.number, "irq_desc", "irq_data.irq"),
	MEMBER(irq.msi, "irq_desc", "irq_common_data.msi_desc"),
	MEMBER(irq.action, "irq_desc", "action"),
	MEMBER(irq.count, "irq_desc", "tot_count"),
	MEMBER(irq.msi_device, "msi_desc", "dev"),
	MEMBER(irq.action_name, "irqaction", "name"),
	MEMBER(irq.next_action, "irqaction", "next"),
	MEMBER(disk.device, "block_device", "bd_device"), /* from 5.11 */
	MEMBER(disk.stats, "block_device", "bd_stats"),
	MEMBER(disk.device, "hd_struct", "__dev"),
	MEMBER(disk.stats, "hd_struct", "dkstats"),
	MEMBER(disk.gendisk, "block_device", "bd_disk"),
	MEMBER(disk.first_part, "gendisk", "part0.__dev"), /* before 5.11 */
	MEMBER(disk.queue, "gendisk", "queue"),
	MEMBER(disk.mq_ops, "request_queue", "mq_ops"),
	MEMBER(disk.mq_queues, "request_queue", "nr_hw_queues"),
	MEMBER(disk.usage, "request_queue", "q_usage_counter.percpu_count_ptr"),
	MEMBER(disk.usage_data, "request_queue", "q_usage_counter.data"), /* from 5.10 */
	MEMBER(disk.usage_count, "request_queue", "q_usage_counter.count"),
	MEMBER(disk.usage_data_count, "percpu_ref_data", "count"),
	SIZE(disk_stats.bytes, "disk_stats"),
	MEMBER(disk_stats.wait_ns, "disk_stats", "nsecs"),
	MEMBER(disk_stats.sectors, "disk_stats", "sectors"),
	MEMBER(disk_stats.requests, "disk_stats", "ios"),
	MEMBER(disk_stats.busy_ticks, "disk_stats", "io_ticks"),
	MEMBER(disk_stats.in_flight, "disk_stats", "in_flight"),
	SIZE(net.bytes, "net_device"),
	MEMBER(net.device, "net_device", "dev"),
	MEMBER(net.ops, "net_device", "netdev_ops"),
	MEMBER(net.rx_packets, "net_device", "stats.rx_packets"),
	MEMBER(net.tx_packets, "net_device", "stats.tx_packets"),
	MEMBER(net.rx_bytes, "net_device", "stats.rx_bytes"),
	MEMBER(net.tx_bytes, "net_device", "stats.tx_bytes"),
	MEMBER(net.own_stats, "net_device_ops", "ndo_get_stats64"),
	SIZE(net.napi_bytes, "napi_struct"),
	MEMBER(virtnet_rx.name, "receive_queue", "name"),
	MEMBER(virtnet_rx.packets, "receive_queue", "stats.packets"),
	MEMBER(virtnet_rx.bytes, "receive_queue", "stats.bytes"),
	MEMBER(virtnet_tx.name, "send_queue", "name"),
	MEMBER(virtnet_tx.packets, "send_queue", "stats.packets"),
	MEMBER(virtnet_tx.bytes, "send_queue", "stats.bytes"),
};

void ks_device_members_find(struct ks_device_members *members, const struct ks_btf *btf)
{
	ks_btf_members(btf, rows, KS_ARRAY_LEN(rows), members, sizeof(*members));
}

/* The two are joined into the one BTF that they were split from. */
void ks_device_members_find_virtnet(struct ks_device_members *members, const struct ks_btf *kernel,
				    struct ks_span module)
{
	struct ks_cursor head = ks_cursor_over(module.data, module.len, KS_HOST_IS_BIG_ENDIAN);
	KS_SCOPED(ks_buf) joined = { .swap = KS_HOST_IS_BIG_ENDIAN };
	KS_SCOPED(ks_btf) btf = { 0 };
	struct ks_device_members found;
	struct ks_cursor parts[2];
	uint32_t preamble = ks_cursor_u32(&head);
	uint64_t head_bytes = ks_cursor_u32(&head);

	for (size_t i = 0; i < KS_ARRAY_LEN(parts); i++) {
		struct ks_cursor whole = ks_cursor_over(module.data, module.len, false);

		ks_cursor_bytes(&whole, head_bytes + ks_cursor_u32(&head));
		parts[i] = ks_cursor_part(&whole, ks_cursor_u32(&head));
		if (whole.failed || head.failed)
			return;
	}

	uint32_t type_bytes = (uint32_t)(kernel->types.len + parts[0].len);

	ks_buf_u32(&joined, preamble);
	ks_buf_u32(&joined, sizeof(struct btf_header));
	ks_buf_u32(&joined, 0);
	ks_buf_u32(&joined, type_bytes);
	ks_buf_u32(&joined, type_bytes);
	ks_buf_u32(&joined, (uint32_t)(kernel->strings.len + parts[1].len));
	ks_buf_put(&joined, kernel->types.data, kernel->types.len);
	ks_buf_put(&joined, parts[0].data, parts[0].len);
	ks_buf_put(&joined, kernel->strings.data, kernel->strings.len);
	ks_buf_put(&joined, parts[1].data, parts[1].len);
	if (ks_btf_init(&btf, (struct ks_span){ joined.items, joined.len }, NULL))
		return;
	ks_device_members_find(&found, &btf);
	members->virtnet_rx = found.virtnet_rx;
	members->virtnet_tx = found.virtnet_tx;
}
