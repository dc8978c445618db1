#include "capture/host/uevents.h"

#include <linux/netlink.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/host/process.h"

#define KERNEL_GROUP 1 /* group 2 is udev's */
#define QUEUE_BYTES (1 << 20)

int ks_uevents_open(void)
{
	struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = KERNEL_GROUP };

	if (!ks_is_in_host_user_namespace())
		return -1;

	int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK,
			NETLINK_KOBJECT_UEVENT);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address))) {
		ks_auto_close(&fd);
		return -1;
	}
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ QUEUE_BYTES }, sizeof(int));
	return fd;
}

int ks_uevents_next(int fd, struct ks_uevent *event)
{
	struct sockaddr_nl sender = { 0 };

	do {
		ssize_t size = recvfrom(fd, event->text, sizeof(event->text) - 1, 0,
					(struct sockaddr *)&sender, &(socklen_t){ sizeof(sender) });

		if (size < 0)
			return errno == ENOBUFS ? -ENOBUFS : 0;
		event->size = (size_t)size;
		event->text[size] = '\0';
	} while (sender.nl_pid); /* Only the kernel, which has pid 0, is trusted. */
	return 1;
}

const char *ks_uevent_value(const struct ks_uevent *event, const char *key)
{
	for (const char *at = event->text; at < event->text + event->size; at += strlen(at) + 1)
		if (ks_starts_with(at, key))
			return at + strlen(key);
	return NULL;
}
