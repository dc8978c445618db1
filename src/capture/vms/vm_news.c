#include "capture/vms/vm_news.h"

#include <linux/netlink.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/host/process.h"

#define KERNEL_GROUP 1 /* the second is udev's */
#define QUEUE_BYTES (1 << 20)

struct ks_vm_news {
	int fd;
	char message[4096];
};

struct ks_vm_news *ks_vm_news_open(void)
{
	struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = KERNEL_GROUP };

	if (!ks_sees_host_pids() || !ks_is_in_host_user_namespace())
		return NULL;

	int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK,
			NETLINK_KOBJECT_UEVENT);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address))) {
		ks_auto_close(&fd);
		return NULL;
	}
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ QUEUE_BYTES }, sizeof(int));

	struct ks_vm_news *news = KS_NEW(struct ks_vm_news);

	news->fd = fd;
	return news;
}

void ks_vm_news_free(struct ks_vm_news *news)
{
	if (news)
		close(news->fd);
	free(news);
}

int ks_vm_news_fd(const struct ks_vm_news *news)
{
	return news->fd;
}

/* "ACTION@DEVICE", then KEY=VALUE strings. */
static enum ks_vm_change parse(const char *message, size_t size, int32_t *tid)
{
	enum ks_vm_change change = KS_VM_NO_NEWS;
	bool has_tid = false;

	if (!ks_ends_with(message, "/misc/kvm"))
		return KS_VM_NO_NEWS;
	for (const char *at = message; at < message + size; at += strlen(at) + 1) {
		if (!strcmp(at, "EVENT=create"))
			change = KS_VM_CREATED;
		else if (!strcmp(at, "EVENT=destroy"))
			change = KS_VM_DESTROYED;
		else if (ks_starts_with(at, "PID="))
			has_tid = ks_parse_s32(at + strlen("PID="), tid);
	}
	return has_tid ? change : KS_VM_NO_NEWS;
}

enum ks_vm_change ks_vm_news_next(struct ks_vm_news *news, int32_t *tid)
{
	enum ks_vm_change change = KS_VM_NO_NEWS;

	*tid = -1;
	while (!change) {
		struct sockaddr_nl sender = { 0 };
		ssize_t size = recvfrom(news->fd, news->message, sizeof(news->message) - 1, 0,
					(struct sockaddr *)&sender, &(socklen_t){ sizeof(sender) });

		if (size < 0)
			return errno == ENOBUFS ? KS_VM_NEWS_LOST : KS_VM_NO_NEWS;
		news->message[size] = '\0';
		if (!sender.nl_pid)
			change = parse(news->message, (size_t)size, tid);
	}
	return change;
}
